"""Chooses a confidence threshold, and tests whether one run's lead over another could be chance."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import NamedTuple

FOLDS = 5
Z_ONE_SIDED_95 = 1.645


class RatedValue(NamedTuple):
    confidence: float | None  # None in a failed row, which never passes without review.
    is_right: bool


class ThresholdResult(NamedTuple):
    threshold: float | None  # Fitted on all rows. None if no threshold meets the error rate.
    passed: int  # These two count each row under a threshold that was fitted without that row.
    passed_and_wrong: int


def rows_needed(max_error: float) -> int:
    """Returns the fewest rows that could show so low an error rate, in every fold.

    It counts rows and not values, because the values of one row often fail together.
    """
    fitted_rows = math.ceil(Z_ONE_SIDED_95**2 * (1 - max_error) / max_error)
    return max(math.ceil(fitted_rows * FOLDS / (FOLDS - 1)), FOLDS)


def cross_validated_threshold(
    rows: Sequence[Sequence[RatedValue]], max_error: float
) -> ThresholdResult:
    passed: list[RatedValue] = []
    for fold in range(FOLDS):
        other_rows = (row for index, row in enumerate(rows) if index % FOLDS != fold)
        if (threshold := _fit_threshold(chain.from_iterable(other_rows), max_error)) is not None:
            held_out = chain.from_iterable(rows[fold::FOLDS])
            passed += [
                each
                for each in held_out
                if each.confidence is not None and each.confidence >= threshold
            ]
    wrong = sum(not each.is_right for each in passed)
    return ThresholdResult(_fit_threshold(chain.from_iterable(rows), max_error), len(passed), wrong)


def _fit_threshold(values: Iterable[RatedValue], max_error: float) -> float | None:
    """Returns the lowest confidence from which the error rate is surely within `max_error`."""
    rated = sorted((each for each in values if each.confidence is not None), reverse=True)
    threshold, count, wrong = None, 0, 0
    for confidence, group in groupby(rated, key=lambda each: each.confidence):
        verdicts = [each.is_right for each in group]
        count += len(verdicts)
        wrong += verdicts.count(False)
        if _wilson_upper_bound(wrong, count) <= max_error:
            threshold = confidence
    return threshold


def _wilson_upper_bound(wrong: int, count: int) -> float:
    z = Z_ONE_SIDED_95
    margin = z * math.sqrt(wrong * (count - wrong) / count + z**2 / 4)
    return (wrong + z**2 / 2 + margin) / (count + z**2)


def wins_and_losses(gains: Iterable[float]) -> tuple[int, int]:
    """Counts the positive and the negative differences between two runs. Ties count for neither."""
    has_won = [gain > 0 for gain in gains if gain]
    return has_won.count(True), has_won.count(False)


def sign_test(wins: int, losses: int) -> float:
    """Returns the probability of a split at least this uneven, if both runs are equally good."""
    count = wins + losses
    ways, tail = 1, 1
    for fewer in range(min(wins, losses)):
        ways = ways * (count - fewer) // (fewer + 1)
        tail += ways
    return min(2 * tail / 2**count, 1)
