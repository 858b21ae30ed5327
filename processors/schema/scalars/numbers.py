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
from processors.schema.scalars.intervals import Bound as Bound
from processors.schema.scalars.intervals import Interval

MAX_DIGITS = 40

_DIGIT = exactly(r"\d")
_MINUS = word("-")
_FRACTION = exactly(r"(\.\d+)?")
_ZEROS = exactly(r"(\.0+)?")
_MAGNITUDE = exactly(r"(0|[1-9]\d*)(\.\d+)?")
_NOT_ZERO = exactly(r"[0.]*[1-9][\d.]*")
PLAIN = seq(optional(_MINUS), _MAGNITUDE)
WHOLE = exactly(r"-?\d+(\.0+)?")


@lru_cache(64)
def number(digits: int = MAX_DIGITS) -> RegexTerm:
    """Any number of so many digits. No exponent takes it to a double's infinity, or to its zero."""

    def mantissa(most: int) -> str:
        return rf"-?(?=(\.?\d){{1,{most}}}([eE][\d+-]*)?$)(0|[1-9]\d*)(\.\d+)?"

    exponent = r"[eE](-([01]?\d?\d|2[0-7]\d)|\+?\d\d?)"
    huge = r"-?\d(\.\d{1,16})?[eE]\+?([12]\d\d|30[0-7])"
    tiny = r"-?([1-9](\.\d{1,16})?[eE]-(2[89]\d|3[01]\d|32[0-3])|[3-9](\.\d{1,16})?[eE]-324)"
    longer = f"|(?!.*[eE]){mantissa(digits)}" if digits > MAX_DIGITS else ""
    return exactly(rf"{mantissa(min(digits, MAX_DIGITS))}({exponent})?|{huge}|{tiny}{longer}")


@lru_cache(64)
def integer(digits: int = MAX_DIGITS) -> RegexTerm:
    return exactly(rf"0|-?[1-9]\d{{0,{digits - 1}}}")


def decimal(value: int | float | Decimal) -> Decimal:
    """The number as its author wrote it: 0.1, not the double nearest to that."""
    return Decimal(str(value))


def _parts(value: Decimal) -> tuple[str, str]:
    whole, _, fraction = f"{value.copy_abs():f}".partition(".")
    return whole, fraction.rstrip("0")


def plain(value: Decimal) -> str:
    whole, fraction = _parts(value)
    return "-" * (value < 0) + whole + "." * bool(fraction) + fraction


def every_spelling(values: Iterable[Decimal]) -> RegexTerm:
    """`values` with any trailing zeros, but without exponents."""
    zeros = repeat(word("0"))
    return either(
        *(
            seq(words({text, "-0"} if text == "0" else {text}), zeros if "." in text else _ZEROS)
            for text in map(plain, values)
        )
    )


def interval(bounds: Sequence[tuple[Bound, bool]]) -> Interval:
    """What all the bounds leave. Each comes with whether values lie above it."""
    lows = [bound for bound, above in bounds if above]
    highs = [bound for bound, above in bounds if not above]
    return Interval(
        max(lows, key=lambda bound: (bound.value, not bound.inclusive), default=None),
        min(highs, default=None),
    )


@lru_cache(1024)
def within(values: Interval, exponents: bool) -> RegexTerm:
    """Of JSON's numbers, those whose value is in the interval.

    Under a lower bound, zero has no sign. Otherwise `-0` would be what the bound leaves of `-12`.
    """
    low, high = values
    sides = [_plain_beyond(bound, up) for bound, up in ((low, True), (high, False)) if bound]
    if not sides:
        return ANYTHING
    return either(both(*sides), exponents_within(values)) if exponents else both(*sides)


def _plain_beyond(bound: Bound, upward: bool) -> RegexTerm:
    toward, away = (EMPTY, _MINUS) if upward else (_MINUS, EMPTY)
    limit = bound.value if upward else bound.value.copy_negate()
    if limit >= 0:
        strictly = seq(toward, _magnitudes(limit, larger=True))
    else:
        smaller = _magnitudes(limit, larger=False)
        smaller = both(smaller, _NOT_ZERO) if upward else smaller
        strictly = either(seq(toward, _MAGNITUDE), seq(away, smaller))
    if upward and bound.inclusive and not bound.value:
        return either(strictly, seq(word("0"), _ZEROS))
    return either(strictly, every_spelling([bound.value] if bound.inclusive else []))


def _magnitudes(limit: Decimal, larger: bool) -> RegexTerm:
    """The unsigned numbers strictly larger or smaller than `limit` without its sign."""

    def past(digit: str) -> RegexTerm:
        return chars([(ord(digit) + 1, 58) if larger else (48, ord(digit))])

    whole, fraction = _parts(limit)
    size, digits = len(whole), repeat(_DIGIT)
    other_sizes = repeat(_DIGIT, size + 1) if larger else repeat(_DIGIT, 1, size - 1)
    options = [seq(other_sizes, _FRACTION)]
    for i, digit in enumerate(whole):
        rest = repeat(_DIGIT, size - i - 1, size - i - 1)
        options.append(seq(word(whole[:i]), past(digit), rest, _FRACTION))
    for i, digit in enumerate(fraction):
        head = f"{whole}.{fraction[:i]}"
        options.append(seq(word(head), past(digit), digits))
        if not larger:
            options.append(word(head.removesuffix(".")))
    if larger:
        options.append(seq(word(f"{whole}.{fraction}"), exactly(r"0*[1-9]\d*")))
    return either(*options)


def divides(step: Decimal, value: Decimal) -> bool:
    return Fraction(value) % Fraction(step) == 0


def least_common_multiple(first: Decimal, second: Decimal) -> Decimal:
    places = max(len(_parts(value)[1]) for value in (first, second))
    units = lcm(*(int(Fraction(value) * 10**places) for value in (first, second)))
    return Decimal(f"{units}e-{places}")


def multiples(step: Decimal) -> RegexTerm:
    places = len(_parts(step)[1])
    units = int(Fraction(step) * 10**places)
    if units == 1:
        return exactly(rf"-?\d+(\.(\d{{1,{places}}}0*))?") if places else WHOLE
    return both(PLAIN, multiple_of(units, places))  # PLAIN is the part that a grammar can say


def non_multiples(step: Decimal) -> RegexTerm:
    return both(PLAIN, other_than(multiples(step)))
