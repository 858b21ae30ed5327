"""JSON numbers as terms over their text."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from math import lcm

from processors.regex.multiples import multiple_of
from processors.regex.patterns import exactly
from processors.regex.terms import (
    ANYTHING,
    EMPTY,
    RegexTerm,
    both,
    chars,
    either,
    optional,
    other_than,
    repeat,
    seq,
    word,
    words,
)
from processors.schema.scalars.exponents import exponents_within
from processors.schema.scalars.intervals import Bound, Interval

MAX_DIGITS = 40  # in a number that the model writes, unless its bounds need more

_DIGIT = exactly(r"\d")
_MINUS = word("-")
_FRACTION = exactly(r"(\.\d+)?")
_ZERO_FRACTION = exactly(r"(\.0+)?")
_MAGNITUDE = exactly(r"(0|[1-9]\d*)(\.\d+)?")
_NOT_ZERO = exactly(r"[0.]*[1-9][\d.]*")
WITHOUT_EXPONENT = seq(optional(_MINUS), _MAGNITUDE)
_WHOLE = exactly(r"-?\d+(\.0+)?")


@lru_cache(64)
def number(digits: int = MAX_DIGITS) -> RegexTerm:
    """Returns the numbers of up to so many digits that a double does not round to infinity or 0."""

    def mantissa(max_digits: int) -> str:
        return rf"-?(?=(\.?\d){{1,{max_digits}}}([eE][\d+-]*)?$)(0|[1-9]\d*)(\.\d+)?"

    exponent = r"[eE](-([01]?\d?\d|2[0-7]\d)|\+?\d\d?)"
    huge = r"-?\d(\.\d{1,16})?[eE]\+?([12]\d\d|30[0-7])"
    tiny = r"-?([1-9](\.\d{1,16})?[eE]-(2[89]\d|3[01]\d|32[0-3])|[3-9](\.\d{1,16})?[eE]-324)"
    longer = f"|(?!.*[eE]){mantissa(digits)}" if digits > MAX_DIGITS else ""
    return exactly(rf"{mantissa(min(digits, MAX_DIGITS))}({exponent})?|{huge}|{tiny}{longer}")


@lru_cache(64)
def integer(digits: int = MAX_DIGITS) -> RegexTerm:
    return exactly(rf"0|-?[1-9]\d{{0,{digits - 1}}}")


def decimal(value: int | float | Decimal) -> Decimal:
    """Returns the number as its author wrote it: 0.1, and not the double nearest to that."""
    return Decimal(str(value))


def _whole_and_fraction(value: Decimal) -> tuple[str, str]:
    whole, _, fraction = f"{value.copy_abs():f}".partition(".")
    return whole, fraction.rstrip("0")


def plain_text(value: Decimal) -> str:
    """Writes a number without an exponent, and without trailing zeros after its point."""
    whole, fraction = _whole_and_fraction(value)
    sign = "-" if value < 0 else ""
    return f"{sign}{whole}.{fraction}" if fraction else sign + whole


def every_spelling(values: Iterable[Decimal]) -> RegexTerm:
    """Returns the texts of `values` with any trailing zeros, but without exponents."""
    zeros = repeat(word("0"))
    return either(
        *(
            seq(
                words({text, "-0"} if text == "0" else {text}),
                zeros if "." in text else _ZERO_FRACTION,
            )
            for text in map(plain_text, values)
        )
    )


def interval(bounds: Sequence[tuple[Bound, bool]]) -> Interval:
    """Returns the interval that all the bounds leave. Each comes with whether it is a lower one."""
    lows = [bound for bound, is_lower in bounds if is_lower]
    highs = [bound for bound, is_lower in bounds if not is_lower]
    return Interval(
        max(lows, key=lambda bound: (bound.value, not bound.inclusive), default=None),
        min(highs, default=None),
    )


@lru_cache(1024)
def within(values: Interval, exponents: bool) -> RegexTerm:
    """Returns a term that, intersected with JSON's numbers, leaves those in the interval.

    Under a lower bound, zero has no sign. Otherwise a model that meant `-12` would write `-0`.
    """
    low, high = values
    sides = [
        _meeting_bound(bound, is_lower) for bound, is_lower in ((low, True), (high, False)) if bound
    ]
    if not sides:
        return ANYTHING
    return either(both(*sides), exponents_within(values)) if exponents else both(*sides)


def _meeting_bound(bound: Bound, is_lower: bool) -> RegexTerm:
    """Returns the numbers without an exponent that meet one bound."""
    # An upper bound is the mirror image of a lower one, so it swaps the two signs.
    toward, away = (EMPTY, _MINUS) if is_lower else (_MINUS, EMPTY)
    limit = bound.value if is_lower else bound.value.copy_negate()
    if limit >= 0:
        strictly = seq(toward, _magnitudes(limit, larger=True))
    else:
        smaller = _magnitudes(limit, larger=False)
        smaller = both(smaller, _NOT_ZERO) if is_lower else smaller
        strictly = either(seq(toward, _MAGNITUDE), seq(away, smaller))
    if is_lower and bound.inclusive and not bound.value:
        return either(strictly, seq(word("0"), _ZERO_FRACTION))
    return either(strictly, every_spelling([bound.value] if bound.inclusive else []))


def _magnitudes(limit: Decimal, larger: bool) -> RegexTerm:
    """Returns the unsigned numbers strictly larger, or smaller, than `limit` without its sign."""

    def digits_past(digit: str) -> RegexTerm:
        return chars([(ord(digit) + 1, ord("9") + 1) if larger else (ord("0"), ord(digit))])

    whole, fraction = _whole_and_fraction(limit)
    size, digits = len(whole), repeat(_DIGIT)
    other_sizes = repeat(_DIGIT, size + 1) if larger else repeat(_DIGIT, 1, size - 1)
    options = [seq(other_sizes, _FRACTION)]
    for i, digit in enumerate(whole):
        rest = repeat(_DIGIT, size - i - 1, size - i - 1)
        options.append(seq(word(whole[:i]), digits_past(digit), rest, _FRACTION))
    for i, digit in enumerate(fraction):
        head = f"{whole}.{fraction[:i]}"
        options.append(seq(word(head), digits_past(digit), digits))
        if not larger:
            options.append(word(head.removesuffix(".")))
    if larger:
        options.append(seq(word(f"{whole}.{fraction}"), exactly(r"0*[1-9]\d*")))
    return either(*options)


def divides(step: Decimal, value: Decimal) -> bool:
    return Fraction(value) % Fraction(step) == 0


def least_common_multiple(first: Decimal, second: Decimal) -> Decimal:
    places = max(len(_whole_and_fraction(value)[1]) for value in (first, second))
    units = lcm(*(int(Fraction(value) * 10**places) for value in (first, second)))
    return Decimal(f"{units}e-{places}")


def multiples(step: Decimal) -> RegexTerm:
    places = len(_whole_and_fraction(step)[1])
    units = int(Fraction(step) * 10**places)
    if units == 1:
        return exactly(rf"-?\d+(\.(\d{{1,{places}}}0*))?") if places else _WHOLE
    # The grammar enforces the first part, and a guard the second.
    return both(WITHOUT_EXPONENT, multiple_of(units, places))


def non_multiples(step: Decimal) -> RegexTerm:
    return both(WITHOUT_EXPONENT, other_than(multiples(step)))
