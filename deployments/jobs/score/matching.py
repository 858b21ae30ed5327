"""Says whether a value is the expected one, and counts the right ones."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import regex

SameScalar = Callable[[Any, Any], bool]


class Marks(NamedTuple):
    right: int
    given: int
    expected: int

    @property
    def f1(self) -> float:
        """The F1 score. If as many values are given as expected, this is the accuracy."""
        return 2 * self.right / max(self.given + self.expected, 1)


def total_marks(all_marks: Iterable[Marks]) -> Marks:
    return Marks(*map(sum, zip(Marks(0, 0, 0), *all_marks, strict=True)))


def letters_and_digits(text: str) -> str:
    """Returns a text in lower case, with no spaces and no punctuation."""
    return regex.sub(r"[^\p{L}\p{M}\p{N}]", "", text.lower())


def is_same_scalar(value: Any, expected: Any) -> bool:
    if isinstance(value, str) and isinstance(expected, str):
        return letters_and_digits(value) == letters_and_digits(expected)
    return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)


def is_same(value: Any, expected: Any, same_scalar: SameScalar = is_same_scalar) -> bool:
    """Compares two JSON values. A list's order does not count, and a missing key is null."""
    if isinstance(value, dict) and isinstance(expected, dict):
        keys = value.keys() | expected.keys()
        return all(is_same(value.get(key), expected.get(key), same_scalar) for key in keys)
    if isinstance(value, list) and isinstance(expected, list):
        return len(value) == len(expected) == item_marks(value, expected, same_scalar).right
    return same_scalar(value, expected)


def item_marks(items: list[Any], expected: list[Any], same_scalar: SameScalar) -> Marks:
    """Counts the right items of a list. Each expected item makes only one of them right."""
    missing = list(expected)
    for item in items:
        for index, candidate in enumerate(missing):
            if is_same(item, candidate, same_scalar):
                del missing[index]
                break
    return Marks(len(expected) - len(missing), len(items), len(expected))
