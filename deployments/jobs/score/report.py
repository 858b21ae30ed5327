"""Puts a run's scores into the lines that `strictserve score` prints."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.score.judging import JudgedRun, Verdict, parse_scalar
from deployments.jobs.score.matching import Marks, is_same, total_marks
from deployments.jobs.score.statistics import (
    RatedValue,
    cross_validated_threshold,
    rows_needed,
    sign_test,
    wins_and_losses,
)
from deployments.jobs.tables import encode_json

MISSES_PER_FIELD = 3
MAX_VALUE_CHARS = 100
SIGNIFICANCE_LEVEL = 0.05
_YEAR_FIRST_DATE = re.compile(r"[0-9]{4}[-/.][0-9]{2}[-/.][0-9]{2}")


def accuracy_lines(run: JudgedRun) -> Iterator[str]:
    rows = list(run.verdicts.values())
    table = [["field", "right", "accuracy", ""]]
    for field in run.fields:
        verdicts = [row[field] for row in rows]
        items = total_marks(each.items for each in verdicts if each.items)
        wrong = items.given - items.right
        note = f"{items.right:,} of {items.expected:,} items found, and {wrong:,} wrong ones"
        table.append([field, *_accuracy(verdicts), note if items.given or items.expected else ""])
    table.append(["all values", *_accuracy([each for row in rows for each in row.values()]), ""])
    yield from _aligned(table)
    if failed := sum(any(each.has_failed for each in row.values()) for row in rows):
        yield f"Rows that failed, and whose values count as wrong: {failed:,}."
    if missing := run.unmatched_keys:
        example = printable_excerpt(missing[0])
        yield f"Expected rows that {run.path} lacks: {len(missing):,}, such as {example}."
    if names := printable_excerpt(", ".join(run.unlabelled_fields)):
        yield f"Fields with no expected values: {names}."


def date_warnings(run: JudgedRun) -> Iterator[str]:
    """Warns of expected dates that a spreadsheet has respelled, as 03/04/2025 is ambiguous."""
    for field in run.fields:
        verdicts = {key: row[field] for key, row in run.verdicts.items()}
        given = [str(each.given) for each in verdicts.values() if each.given is not None]
        if not given or not all(map(_YEAR_FIRST_DATE.fullmatch, given)):
            continue
        for key, verdict in verdicts.items():
            if verdict.expected and not _YEAR_FIRST_DATE.fullmatch(str(verdict.expected).strip()):
                warning = f"'{field}' holds dates, but {key} expects {_shown(verdict.expected)}"
                yield f"Warning: {printable_excerpt(warning)}. Write expected dates as YYYY-MM-DD."
                break


def miss_lines(run: JudgedRun) -> Iterator[str]:
    """Yields each field's wrong values with the highest confidence, as review would miss those."""
    table = []
    for field in run.fields:
        misses = [(key, row[field]) for key, row in run.verdicts.items() if not row[field].is_right]
        misses.sort(key=lambda miss: miss[1].confidence or 0, reverse=True)
        for key, verdict in misses[:MISSES_PER_FIELD]:
            confidence = "" if verdict.confidence is None else f"{verdict.confidence:.2f}"
            table.append([field, key[:MAX_VALUE_CHARS], confidence, _describe_miss(verdict)])
    if table:
        yield from _aligned([["worst misses", "row", "confidence", ""], *table])


def threshold_lines(run: JudgedRun, max_error: float) -> Iterator[str]:
    rows = [[_rated(each) for each in row.values()] for row in run.verdicts.values()]
    goal = f"at most {100 * max_error:g}% errors"
    if len(rows) < (needed := rows_needed(max_error)):
        yield f"There are too few rows to find a threshold for {goal}: it takes {needed:,}."
        return
    result, count = cross_validated_threshold(rows, max_error), sum(map(len, rows))
    if result.threshold is None or not result.passed:
        yield f"No confidence threshold gives {goal} on these {len(rows):,} rows."
        return
    yield f"For {goal} among unreviewed values, use --min-confidence {result.threshold:g}"
    yield (
        f"On rows that it was not fitted on, {result.passed / count:.1%} of the values pass "
        f"({result.passed:,} of {count:,}), and {result.passed_and_wrong / result.passed:.1%} "
        "of those are wrong."
    )


def comparison_lines(run: JudgedRun, other: JudgedRun) -> Iterator[str]:
    fields = [field for field in run.fields if field in other.fields]
    pairs = [
        (row, other.verdicts[key]) for key, row in run.verdicts.items() if key in other.verdicts
    ]
    if not fields or not pairs:
        raise JobError(f"{run.path} and {other.path} have no scored value in common")

    def compare(name: str, chosen_fields: list[str]) -> list[str]:
        wins, losses = wins_and_losses(
            _marks([ours[field] for field in chosen_fields]).right
            - _marks([theirs[field] for field in chosen_fields]).right
            for ours, theirs in pairs
        )
        p_value, verdict = sign_test(wins, losses), "could be chance"
        if p_value < SIGNIFICANCE_LEVEL:
            verdict = f"{run.path if wins > losses else other.path} is better"
        return [name, f"{wins:,}", f"{losses:,}", f"{p_value:.2g}", verdict]

    yield f"{run.path} against {other.path}, on {len(pairs):,} rows:"
    table = [compare(field, [field]) for field in fields]
    yield from _aligned(
        [["field", "wins", "losses", "p", ""], *table, compare("whole rows", fields)]
    )


def _rated(verdict: Verdict) -> RatedValue:
    """`extract` never marks a value that has no confidence, so it passes at any threshold."""
    is_unrated = verdict.confidence is None and not verdict.has_failed
    return RatedValue(1.0 if is_unrated else verdict.confidence, verdict.is_right)


def _marks(verdicts: Sequence[Verdict]) -> Marks:
    return Marks(sum(each.is_right for each in verdicts), len(verdicts), len(verdicts))


def _accuracy(verdicts: Sequence[Verdict]) -> tuple[str, str]:
    marks = _marks(verdicts)
    return f"{marks.right:,} of {marks.expected:,}", f"{marks.f1:.1%}"


def _describe_miss(verdict: Verdict) -> str:
    given, expected = verdict.given, verdict.expected
    if isinstance(given, list) and isinstance(expected, list):
        # Lists are long, so only the items that differ are shown.
        given = [item for item in given if not any(is_same(item, each) for each in expected)]
        expected = [
            item for item in expected if not any(is_same(item, each) for each in verdict.given)
        ]
    outcome = "the row failed" if verdict.has_failed else f"got {_shown(given or verdict.given)}"
    return f"{outcome}, expected {_shown(expected or verdict.expected)}"


def _shown(value: Any) -> str:
    return printable_excerpt(encode_json(parse_scalar(value)).decode(), MAX_VALUE_CHARS)


def _aligned(table: list[list[str]]) -> Iterator[str]:
    table = [[printable_excerpt(cell, 3 * MAX_VALUE_CHARS) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
