"""Keeps the digits of a schema's number that a double would round, from request to masks."""

import json
from decimal import Decimal
from math import isfinite
from typing import Any, Self

_SAFE_LENGTH = 15  # a double keeps any number of so many characters, if it has no exponent


class LongFloat(float):
    """A float that remembers its text. A request's other fields take it as any other float."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def parse_float(text: str) -> float:
    """For `json.loads`. C prints the double 0.1 as 0.10000000000000001, which stays a float."""
    number = float(text)
    if (len(text) <= _SAFE_LENGTH and "e" not in text.lower()) or repr(number) == text:
        return number
    if not number:
        return LongFloat(text) if text.lower().partition("e")[0].strip("-0.") else number
    if not isfinite(number) or Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}")):
        return number
    return LongFloat(text)


def parse_exact(text: str) -> float | Decimal:
    """Like `parse_float`, for a schema that is to be compiled. Raises OverflowError."""
    number = parse_float(text)
    if not isfinite(number) or (isinstance(number, LongFloat) and not number):
        raise OverflowError(f"{text} is beyond the range of a double")
    return Decimal(text) if isinstance(number, LongFloat) else number


def dumps(value: Any) -> str:
    """Like `json.dumps`, with the digits of each `LongFloat`."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)  # it refuses what is not JSON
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
