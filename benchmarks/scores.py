"""Judges replies against labelled cases: slots by F1, and the other tasks by accuracy.

Values are compared and counted by the code of `strictserve score`.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

from deployments.jobs.score.matching import Marks, is_same, total_marks

Case = dict[str, Any]


def marks(case: Case, answer: Any) -> Marks:
    """`answer` is the document, or the calls as pairs of a name and arguments. None if neither."""
    if case["task"] == "slots":
        given, expected = pairs(answer), pairs(case["expected"])
        return Marks(len(given & expected), len(given), len(expected))
    if case["task"] == "labels":
        return Marks(answer == case["expected"], 1, 1)
    if case["task"] == "receipts":
        fields = len(case["expected"])
        return Marks(sum(field_verdicts(case, answer or {}).values()), fields, fields)
    return Marks(_calls_match(answer or [], case["expected"]), 1, 1)


def score(all_marks: Sequence[Marks]) -> float:
    return 100 * total_marks(all_marks).f1


def pairs(document: Any) -> set[tuple[str, str]]:
    members = document.items() if isinstance(document, dict) else ()
    texts = ((key, str(value).strip().casefold()) for key, value in members if value is not None)
    return {(key, text) for key, text in texts if text}


def field_verdicts(case: Case, answer: Any) -> dict[str, bool]:
    """Whether each of an answer's top-level values is right, by its pointer."""
    if case["task"] == "receipts":
        return {f"/{key}": is_same(answer[key], case["expected"].get(key)) for key in answer}
    if case["task"] != "calls":
        expected, given = dict(pairs(case["expected"])), dict(pairs(answer))
        return {f"/{key}": given.get(key) == expected.get(key) for key in answer}
    return {
        f"{index}#/{key}": any(
            wanted["name"] == name and _is_among(value, wanted["arguments"].get(key, []))
            for wanted in case["expected"]
        )
        for index, (name, arguments) in enumerate(answer)
        for key, value in arguments.items()
    }


def auroc(right: Sequence[float], wrong: Sequence[float]) -> float:
    """The chance that a right field is rated above a wrong one."""
    wins = sum((a > b) + (a == b) / 2 for a in right for b in wrong)
    return wins / max(len(right) * len(wrong), 1)


def _calls_match(calls: list[Any], expected: list[Case]) -> bool:
    return len(calls) == len(expected) and any(
        all(
            name == wanted["name"] and _members_match(arguments, wanted["arguments"])
            for (name, arguments), wanted in zip(calls, order, strict=True)
        )
        for order in permutations(expected)
    )


def _members_match(given: Any, allowed: dict[str, Any]) -> bool:
    """Each key lists the values that it may have, and `""` if it may be left out."""
    if not isinstance(given, dict) or not given.keys() <= allowed.keys():
        return False
    return all(
        _is_among(given[key], values) if key in given else "" in values
        for key, values in allowed.items()
    )


def _is_among(value: Any, allowed: Any) -> bool:
    return any(
        _argument_matches(value, each)
        for each in (allowed if isinstance(allowed, list) else [allowed])
    )


def _argument_matches(value: Any, wanted: Any) -> bool:
    """In the leaderboard's labels, an object lists allowed values, and a list's order counts."""
    if isinstance(wanted, dict):
        return _members_match(value, wanted)
    if isinstance(wanted, list):
        is_list = isinstance(value, list) and len(value) == len(wanted)
        return is_list and all(map(_argument_matches, value, wanted))
    return is_same(value, wanted)
