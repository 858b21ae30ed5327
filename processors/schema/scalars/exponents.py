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
        _positive(values),
        seq(word("-"), _positive(values.negated())),
        seq(sign_of_zero, _ZERO) if values.holds(Decimal(0)) else NOTHING,
    )


def _positive(values: Interval) -> RegexTerm:
    low, high = values
    if values.is_empty or (high and high.value <= 0):
        return NOTHING
    low = low if low and low.value > 0 else None
    if not low and not high:
        return _POSITIVE
    least = low.value.adjusted() if low else -inf
    most = high.value.adjusted() if high else inf
    from_low = _significand_beyond(low, larger=True) if low else ANYTHING
    to_high = _significand_beyond(high, larger=False) if high else ANYTHING
    if least == most:
        return both(_of_orders(least, most), from_low, to_high)
    options = []
    if from_low is not ANYTHING:
        options.append(both(_of_orders(least, least), from_low))
        least += 1
    if to_high is not ANYTHING:
        options.append(both(_of_orders(most, most), to_high))
        most -= 1
    return either(*options, _of_orders(least, most))


@lru_cache(256)
def _of_orders(least: float, most: float) -> RegexTerm:
    """Nested by shift, so that each digit of a mantissa leads to one derivative."""
    after_digit = after_zero = NOTHING
    for size in range(MAX_SHIFT, -1, -1):
        large = seq(_FRACTION, _exponents(least - size, most - size))
        after_digit = either(large, seq(_DIGIT, after_digit))
        small = seq(_NONZERO, _DIGITS, _exponents(least + size + 1, most + size + 1))
        after_zero = either(small, seq(word("0"), after_zero))
    return either(seq(_NONZERO, after_digit), seq(word("0."), after_zero))


@lru_cache(4096)
def _exponents(least: float, most: float) -> RegexTerm:
    positive = seq(optional(word("+")), _ZEROS, _naturals(max(least, 0), most))
    negative = seq(word("-"), _ZEROS, _naturals(max(-most, 0), -least))
    return seq(_E, either(positive, negative))


def _naturals(least: float, most: float) -> RegexTerm:
    if least > most:
        return NOTHING
    low = str(int(least))
    if most == inf:
        longer = seq(_NONZERO, repeat(_DIGIT, len(low)))
        return either(_same_size(low, "9" * len(low)), longer)
    high = str(int(most))
    if len(low) == len(high):
        return _same_size(low, high)
    return either(_same_size(low, "9" * len(low)), _naturals(10 ** len(low), most))


def _same_size(low: str, high: str) -> RegexTerm:
    """The strings of as many digits, from `low` to `high`."""
    if not low.strip("0") and not high.strip("9"):
        return repeat(_DIGIT, len(low), len(low))
    if low[0] == high[0]:
        return seq(word(low[0]), _same_size(low[1:], high[1:]))
    rest = len(low) - 1
    if not rest:
        return _digits(int(low), int(high))
    return either(
        seq(word(low[0]), _same_size(low[1:], "9" * rest)),
        seq(_digits(int(low[0]) + 1, int(high[0]) - 1), repeat(_DIGIT, rest, rest)),
        seq(word(high[0]), _same_size("0" * rest, high[1:])),
    )


def _digits(least: int, most: int) -> RegexTerm:
    return chars([(ord("0") + least, ord("0") + most + 1)])


def _significand_beyond(bound: Bound, larger: bool) -> RegexTerm:
    """Compares significant digits alone, wherever the point is and whatever the exponent."""
    digits = "".join(map(str, bound.value.as_tuple().digits)).rstrip("0")
    if digits == "1" and larger == bound.inclusive:  # all of its order are in, or none is
        return ANYTHING if larger else NOTHING
    options = []
    equal = EMPTY
    for index, digit in enumerate(map(int, digits)):
        past = _digits(digit + 1, 9) if larger else _digits(0 if index else 1, digit - 1)
        options.append(seq(equal, past, _ANY_DIGITS))
        if index and not larger:
            options.append(equal)
        equal = seq(equal, word(str(digit)), _POINT)
    if larger:
        options.append(seq(equal, _TRAILING_ZEROS, _NONZERO, _ANY_DIGITS))
    if bound.inclusive:
        options.append(seq(equal, _TRAILING_ZEROS))
    return seq(_LEADING_ZEROS, either(*options), _EXPONENT)
