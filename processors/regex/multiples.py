"""A term for the multiples of a decimal, and a search for one that uses arithmetic.

A search by derivatives would meet one state for every remainder. This search goes through the
*layouts* of the rest of the number, such as "ddd" or "-dd.d", the shortest first. Within a layout
it alternates between the next multiple and the next digits that the other terms allow, until the
two agree. Take a multiple of 7 that is at least 100, in three digits. The first multiple is 000,
the bound allows 100, the next multiple is 105, and the bound allows that.
"""

from collections.abc import Iterable, Iterator
from math import gcd
from typing import NamedTuple

from processors.regex.terms import NOTHING, RegexTerm, intern

MAX_FUEL = 20_000  # derivatives that one search may take
MAX_NUMBER_CHARS = 400  # more than any double has before its point

_DIGITS = "0123456789"
_ANY_DIGIT = "d"  # stands for a digit in a layout's text
_MINUS, _POINT, _ZERO, _NINE = map(ord, "-.09")


def multiple_of(units: int, places: int) -> RegexTerm:
    """Returns the multiples of `units` / 10**`places`, among the numbers with no exponent."""
    return intern(MultipleTerm, units, places, 0, False)


class MultipleTerm(RegexTerm):
    """The texts that complete a multiple of `units` / 10**`places`.

    The digits so far, read as an integer, leave `remainder` when divided by `units`. After the
    point, `places` counts down with each digit. A regex for this language would be exponentially
    long, so a guard enforces it in place of the grammar.
    """

    is_classic: bool = False
    lowerable: bool = False

    def __init__(self, units: int, places: int, remainder: int, past_point: bool) -> None:
        self.units, self.places = units, places
        self.remainder, self.past_point = remainder, past_point
        self.nullable = remainder * 10**places % units == 0
        self.min_length = 0 if self.nullable else 1

    def _class_edges(self) -> Iterable[int]:
        return range(_MINUS, _NINE + 2)  # Each character from "-" to "9" is a class of its own.

    def _derive(self, code: int) -> RegexTerm:
        if code in (_MINUS, _POINT) and not self.past_point:
            return intern(MultipleTerm, self.units, self.places, self.remainder, code == _POINT)
        digit = code - _ZERO
        if not 0 <= digit <= 9:
            return NOTHING
        if self.past_point and not self.places:
            return self if digit == 0 and self.nullable else NOTHING
        remainder = (self.remainder * 10 + digit) % self.units
        places = self.places - 1 if self.past_point else self.places
        return intern(MultipleTerm, self.units, places, remainder, self.past_point)


class NumberLayout(NamedTuple):
    """The form of the rest of a number: its sign, and its digit counts around the point."""

    sign: str
    whole_digits: int
    point: str
    fraction_digits: int

    @property
    def text(self) -> str:
        whole, fraction = _ANY_DIGIT * self.whole_digits, _ANY_DIGIT * self.fraction_digits
        return self.sign + whole + self.point + fraction


class MultipleSearch:
    """Searches for a shortest text that is a member of both `multiple` and `others`."""

    def __init__(self, multiple: MultipleTerm, others: RegexTerm) -> None:
        self._multiple, self._others = multiple, others
        self._dead_ends: set[tuple[RegexTerm, str]] = set()  # no member has that layout
        self._can_start_cache: dict[tuple[RegexTerm, str], bool] = {}
        self.fuel_used = 0

    @property
    def gave_up(self) -> bool:
        return self.fuel_used > MAX_FUEL

    def run(self) -> str | None:
        """Returns the text, or None if there is none or the search `gave_up`."""
        longest = 0  # the length of the longest layout so far
        for length in range(MAX_NUMBER_CHARS):
            # A layout extends a shorter one by at most two characters, a point and a digit.
            if length > longest + 2 or self.gave_up:
                return None
            for layout in self._layouts(length):
                longest = length
                if (text := self._first_multiple(layout)) is not None:
                    return text
        self.fuel_used += MAX_FUEL  # A longer number may exist, so this counts as giving up.
        return None

    def _layouts(self, length: int) -> Iterator[NumberLayout]:
        """Yields the layouts of this length whose part up to the point `others` allows.

        None has more decimals than the step: those could only be zeros, which give no new value.
        """
        decimals = max(self._multiple.places, 1)
        if self._multiple.past_point:
            if length <= decimals:
                yield NumberLayout(sign="", whole_digits=0, point="", fraction_digits=length)
            return
        signs = ("", "-") if length else ("",)
        for sign in signs:
            room = length - len(sign)
            for fraction in range(min(decimals, max(room - 1, 0)) + 1):
                point = "." if fraction else ""
                whole = room - len(point) - fraction
                if self._can_start(self._others, sign + _ANY_DIGIT * whole + point):
                    yield NumberLayout(sign, whole, point, fraction)

    def _can_start(self, term: RegexTerm, start: str) -> bool:
        """Returns whether some text with the layout `start` has a derivative other than NOTHING."""
        if term is NOTHING or not start:
            return term is not NOTHING
        if (term, start) not in self._can_start_cache and not self.gave_up:
            choices = _DIGITS if start[0] == _ANY_DIGIT else start[0]
            self.fuel_used += len(choices)
            following = (term.derive(ord(char)) for char in choices)
            self._can_start_cache[term, start] = any(
                self._can_start(each, start[1:]) for each in following
            )
        return self._can_start_cache.get((term, start), False)

    def _first_multiple(self, layout: NumberLayout) -> str | None:
        """Returns the multiple with the smallest digits that has this layout and is in `others`.

        The digits are read as one integer, which must be `first` plus a multiple of `step`.
        """
        multiple, size = self._multiple, layout.whole_digits + layout.fraction_digits
        # The layout leaves this many of the step's decimals unwritten. If negative, it has more.
        missing = multiple.places - layout.fraction_digits
        scale, modulus = 10 ** max(missing, 0), multiple.units * 10 ** max(-missing, 0)
        step = modulus // gcd(modulus, scale)
        value = first = -multiple.remainder * 10**size % step
        while value < 10**size and not self.gave_up:
            text = self._smallest_member(
                self._others, layout.text, f"{value:0{size}}" if size else ""
            )
            if text is None:
                break
            allowed = int("0" + text.lstrip("-").replace(".", ""))
            if allowed == value:
                return text
            value = allowed + (first - allowed) % step
        return None

    def _smallest_member(self, term: RegexTerm, layout: str, floor: str) -> str | None:
        """Returns the smallest member with this layout whose digits are at least `floor`.

        An empty `floor` allows any digits.
        """
        if not layout:
            return "" if term.nullable else None
        if (
            not term.min_length <= len(layout) <= term.max_length
            or (term, layout) in self._dead_ends
        ):
            return None
        is_digit = layout[0] == _ANY_DIGIT
        choices = _DIGITS[int(floor[:1] or 0) :] if is_digit else layout[0]
        for char in choices:
            self.fuel_used += 1
            if self.gave_up:
                return None
            later_floor = floor
            if is_digit:  # After a digit above the floor's, the later digits are free.
                later_floor = floor[1:] if char == floor[:1] else ""
            rest = self._smallest_member(term.derive(ord(char)), layout[1:], later_floor)
            if rest is not None:
                return char + rest
        if not floor.strip("0"):
            self._dead_ends.add((term, layout))
        return None
