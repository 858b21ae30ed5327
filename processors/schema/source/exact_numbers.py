"""Keeps the digits of a schema's number that a double would round, from request to masks."""

import json
from decimal import Decimal
from math import isfinite
from typing import Any, Self

_EXACT_CHARS = 15  # A double keeps any number of so many characters, if it has no exponent.


class LongFloat(float):
    """A float that remembers its text. A request's other fields take it as any other float."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def parse_float(text: str) -> float:
    """Parses a number for `json.loads`, as a `LongFloat` if a double would lose some of its digits.

    A double's own 17-digit spelling, such as C's 0.10000000000000001 for 0.1, stays a plain float.
    """
    number = float(text)
    if (len(text) <= _EXACT_CHARS and "e" not in text.lower()) or repr(number) == text:
        return number
    if not number:
        has_underflowed = bool(text.lower().partition("e")[0].strip("-0."))
        return LongFloat(text) if has_underflowed else number
    if not isfinite(number) or Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}")):
        return number
    return LongFloat(text)


def parse_exact(text: str) -> float | Decimal:
    """Does the same with a Decimal, for compiling. Raises OverflowError beyond a double's range."""
    number = parse_float(text)
    if not isfinite(number) or (isinstance(number, LongFloat) and not number):
        raise OverflowError(f"{text} is beyond the range of a double")
    return Decimal(text) if isinstance(number, LongFloat) else number


def dumps(value: Any) -> str:
    """Does what `json.dumps` does, but writes each `LongFloat` with all its digits."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)  # This refuses what is not JSON.
    return _with_digits(value) if _has_long_float(value) else text


def _has_long_float(value: Any) -> bool:
    pending = [value]
    for each in pending:
        if type(each) is dict:
            pending += each.values()
        elif type(each) is list:
            pending += each
        elif type(each) is LongFloat:
            return True
    return False


def _with_digits(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{_with_digits(key)}: {_with_digits(each)}" for key, each in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_with_digits, value)) + "]"
    return value.text if isinstance(value, LongFloat) else json.dumps(value, ensure_ascii=False)
