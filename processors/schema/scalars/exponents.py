"""The numbers of an interval that are written with an exponent, as a term over their text.

A number's *order* is the power of ten of its first significant digit. It is the exponent plus the
mantissa's own order, its *shift*: 602e21 has a shift of 2, and 0.5e-3 one of -1. Between 2.5e3 and
7e9, a number of order 4 to 8 may have any digits. One of order 3 needs significant digits from 25
up, and one of order 9 from 7 down. A regular language cannot add, so each shift up to MAX_SHIFT is
spelled out with its own range of exponents.
"""

from decimal import Decimal
from functools import lru_cache
from math import inf

from processors.regex.patterns import exactly
from processors.regex.terms import (
    ANYTHING,
    EMPTY,
    NOTHING,
    RegexTerm,
    both,
    chars,
    either,
    optional,
    repeat,
    seq,
    word,
)
from processors.schema.scalars.intervals import Bound, Interval

MAX_SHIFT = 20  # places between a mantissa's first significant digit and the one beside its point

_DIGIT, _NONZERO = exactly(r"\d"), exactly("[1-9]")
_DIGITS, _ZEROS = repeat(_DIGIT), repeat(word("0"))
_FRACTION = exactly(r"(\.\d+)?")
_E = exactly("[eE]")
_EXPONENT = exactly(r"[eE][+-]?\d+")
_ZERO = seq(exactly(r"0(\.0+)?"), _EXPONENT)
_POSITIVE = seq(exactly(r"[1-9]\d*(\.\d+)?|0\.0*[1-9]\d*"), _EXPONENT)
_POINT = optional(word("."))
_LEADING_ZEROS, _TRAILING_ZEROS = exactly(r"(0\.0*)?"), exactly(r"[0.]*")
_ANY_DIGITS = exactly(r"[\d.]*")


def exponents_within(values: Interval) -> RegexTerm:
    sign_of_zero = EMPTY if values.low else optional(word("-"))
    return either(
        _positive_within(values),
        seq(word("-"), _positive_within(values.negated())),
        seq(sign_of_zero, _ZERO) if values.holds(Decimal(0)) else NOTHING,
    )


def _positive_within(values: Interval) -> RegexTerm:
    lower, upper = values
    if values.is_empty or (upper and upper.value <= 0):
        return NOTHING
    lower = lower if lower and lower.value > 0 else None
    if not lower and not upper:
        return _POSITIVE
    # These are orders. Only in the bounds' own orders do the significant digits matter.
    low = lower.value.adjusted() if lower else -inf
    high = upper.value.adjusted() if upper else inf
    from_low = _significand_beyond(lower, is_lower=True) if lower else ANYTHING
    to_high = _significand_beyond(upper, is_lower=False) if upper else ANYTHING
    if low == high:
        return both(_of_orders(low, high), from_low, to_high)
    options = []
    if from_low is not ANYTHING:
        options.append(both(_of_orders(low, low), from_low))
        low += 1
    if to_high is not ANYTHING:
        options.append(both(_of_orders(high, high), to_high))
        high -= 1
    return either(*options, _of_orders(low, high))


@lru_cache(256)
def _of_orders(low: float, high: float) -> RegexTerm:
    """Returns the positive numbers whose order is from `low` to `high`.

    The term is nested by shift, so that each digit of a mantissa leads to a single derivative.
    """
    after_digit = after_zero = NOTHING
    for shift in range(MAX_SHIFT, -1, -1):
        large = seq(_FRACTION, _exponents(low - shift, high - shift))
        after_digit = either(large, seq(_DIGIT, after_digit))
        small = seq(_NONZERO, _DIGITS, _exponents(low + shift + 1, high + shift + 1))
        after_zero = either(small, seq(word("0"), after_zero))
    return either(seq(_NONZERO, after_digit), seq(word("0."), after_zero))


@lru_cache(4096)
def _exponents(low: float, high: float) -> RegexTerm:
    positive = seq(optional(word("+")), _ZEROS, _naturals(max(low, 0), high))
    negative = seq(word("-"), _ZEROS, _naturals(max(-high, 0), -low))
    return seq(_E, either(positive, negative))


def _naturals(low: float, high: float) -> RegexTerm:
    if low > high:
        return NOTHING
    first = str(int(low))
    if high == inf:
        longer = seq(_NONZERO, repeat(_DIGIT, len(first)))
        return either(_digit_strings(first, "9" * len(first)), longer)
    last = str(int(high))
    if len(first) == len(last):
        return _digit_strings(first, last)
    return either(_digit_strings(first, "9" * len(first)), _naturals(10 ** len(first), high))


def _digit_strings(low: str, high: str) -> RegexTerm:
    """Returns the strings of digits from `low` to `high`, which must be equally long."""
    if not low.strip("0") and not high.strip("9"):
        return repeat(_DIGIT, len(low), len(low))
    if low[0] == high[0]:
        return seq(word(low[0]), _digit_strings(low[1:], high[1:]))
    rest = len(low) - 1
    if not rest:
        return _digit_between(int(low), int(high))
    return either(
        seq(word(low[0]), _digit_strings(low[1:], "9" * rest)),
        seq(_digit_between(int(low[0]) + 1, int(high[0]) - 1), repeat(_DIGIT, rest, rest)),
        seq(word(high[0]), _digit_strings("0" * rest, high[1:])),
    )


def _digit_between(low: int, high: int) -> RegexTerm:
    return chars([(ord("0") + low, ord("0") + high + 1)])


def _significand_beyond(bound: Bound, is_lower: bool) -> RegexTerm:
    """Returns the numbers whose significant digits meet a bound's, whatever their order."""
    digits = "".join(map(str, bound.value.as_tuple().digits)).rstrip("0")
    if digits == "1" and is_lower == bound.inclusive:  # It allows all of its order, or none.
        return ANYTHING if is_lower else NOTHING
    options = []
    equal = EMPTY  # the bound's own digits so far
    for index, digit in enumerate(map(int, digits)):
        past = (
            _digit_between(digit + 1, 9)
            if is_lower
            else _digit_between(0 if index else 1, digit - 1)
        )
        options.append(seq(equal, past, _ANY_DIGITS))
        if index and not is_lower:
            options.append(equal)
        equal = seq(equal, word(str(digit)), _POINT)
    if is_lower:
        options.append(seq(equal, _TRAILING_ZEROS, _NONZERO, _ANY_DIGITS))
    if bound.inclusive:
        options.append(seq(equal, _TRAILING_ZEROS))
    return seq(_LEADING_ZEROS, either(*options), _EXPONENT)
