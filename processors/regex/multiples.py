"""The multiples of a decimal as a term, and a search for one by arithmetic.

A search by derivatives would meet a state for every remainder. This one takes the ways to lay out
the rest of a number, the shortest first. In each it leaps from the next digits that the other terms
allow to the next multiple, and back, until both agree. For a multiple of 7 from 100 up, and three
digits: 000 is a multiple, the bound allows 100, the next multiple is 105, and the bound allows it.
"""

from collections.abc import Iterable, Iterator
from math import gcd
from typing import NamedTuple

from processors.regex.terms import NOTHING, RegexTerm, intern

MAX_WORK = 20_000  # derivatives that one search may take
MAX_LENGTH = 400  # characters: more than any double has before its point

_DIGITS = "0123456789"
_ANY_DIGIT = "d"  # in a layout, such as "-dd.d"
_MINUS, _POINT, _ZERO = map(ord, "-.0")


def multiple_of(units: int, places: int) -> RegexTerm:
    """Of the numbers with no exponent, the multiples of `units` / 10**`places`."""
    return intern(Multiple, units, places, 0, False)


class Multiple(RegexTerm):
    """What ends a multiple of `units` / 10**`places`, after digits that left `remainder`.

    `places` counts down past the point. A regex for this would be exponentially long, so a guard
    enforces it in place of the grammar.
    """

    plain = lowerable = False

    def __init__(self, units: int, places: int, remainder: int, past_point: bool) -> None:
        self.units, self.places = units, places
        self.remainder, self.past_point = remainder, past_point
        self.nullable = remainder * 10**places % units == 0
        self.least = 0 if self.nullable else 1

    def _cuts(self) -> Iterable[int]:
        return range(_MINUS, _ZERO + 11)

    def _derive(self, code: int) -> RegexTerm:
        if code in (_MINUS, _POINT) and not self.past_point:
            return intern(Multiple, self.units, self.places, self.remainder, code == _POINT)
        digit = code - _ZERO
        if not 0 <= digit <= 9:
            return NOTHING
        if self.past_point and not self.places:
            return self if digit == 0 and self.nullable else NOTHING
        remainder = (self.remainder * 10 + digit) % self.units
        places = self.places - self.past_point
        return intern(Multiple, self.units, places, remainder, self.past_point)


class Layout(NamedTuple):
    """The rest of a number: its sign, and how many digits come before and after the point."""

    sign: str
    whole: int
    point: str
    fraction: int

    @property
    def text(self) -> str:
        return self.sign + _ANY_DIGIT * self.whole + self.point + _ANY_DIGIT * self.fraction


class MultipleSearch:
    """For a shortest text in both `multiple` and `others`."""

    def __init__(self, multiple: Multiple, others: RegexTerm) -> None:
        self._multiple, self._others = multiple, others
        self._dead: set[tuple[RegexTerm, str]] = set()  # terms with no member of that layout
        self._starts: dict[tuple[RegexTerm, str], bool] = {}
        self.work = 0

    @property
    def gave_up(self) -> bool:
        return self.work > MAX_WORK

    def run(self) -> str | None:
        longest = 0  # of the layouts so far; a point and a digit add two to one of them
        for length in range(MAX_LENGTH):
            if length > longest + 2 or self.gave_up:
                return None
            for layout in self._layouts(length):
                longest = length
                if (text := self._first(layout)) is not None:
                    return text
        self.work += MAX_WORK
        return None

    def _layouts(self, length: int) -> Iterator[Layout]:
        """Those that can start. Any more decimals could only be zeros, which make no new value."""
        decimals = max(self._multiple.places, 1)
        if self._multiple.past_point:
            if length <= decimals:
                yield Layout("", 0, "", length)
            return
        for sign in ("", "-")[: length + 1]:
            room = length - len(sign)
            for fraction in range(min(decimals, max(room - 1, 0)) + 1):
                point = "." if fraction else ""
                whole = room - len(point) - fraction
                if self._can_start(self._others, sign + _ANY_DIGIT * whole + point):
                    yield Layout(sign, whole, point, fraction)

    def _can_start(self, term: RegexTerm, start: str) -> bool:
        """Whether some text of that layout leaves anything of `term`."""
        if term is NOTHING or not start:
            return term is not NOTHING
        if (term, start) not in self._starts and not self.gave_up:
            choices = _DIGITS if start[0] == _ANY_DIGIT else start[0]
            self.work += len(choices)
            following = (term.derive(ord(char)) for char in choices)
            self._starts[term, start] = any(self._can_start(each, start[1:]) for each in following)
        return self._starts.get((term, start), False)

    def _first(self, layout: Layout) -> str | None:
        """The digits are read as one integer, which must be `first` plus a multiple of `step`."""
        multiple, size = self._multiple, layout.whole + layout.fraction
        missing = multiple.places - layout.fraction  # decimals left unwritten, or in excess
        scale, modulus = 10 ** max(missing, 0), multiple.units * 10 ** max(-missing, 0)
        step = modulus // gcd(modulus, scale)
        value = first = -multiple.remainder * 10**size % step
        while value < 10**size and not self.gave_up:
            text = self._from(self._others, layout.text, f"{value:0{size}}" if size else "")
            if text is None:
                break
            allowed = int("0" + text.lstrip("-").replace(".", ""))
            if allowed == value:
                return text
            value = allowed + (first - allowed) % step
        return None

    def _from(self, term: RegexTerm, layout: str, floor: str) -> str | None:
        """The least member of that layout whose digits are `floor` or more. "" is no floor."""
        if not layout:
            return "" if term.nullable else None
        if not term.least <= len(layout) <= term.most or (term, layout) in self._dead:
            return None
        is_digit = layout[0] == _ANY_DIGIT
        choices = _DIGITS[int(floor[:1] or 0) :] if is_digit else layout[0]
        for char in choices:
            self.work += 1
            if self.gave_up:
                return None
            later = floor if not is_digit else floor[1:] if char == floor[:1] else ""
            rest = self._from(term.derive(ord(char)), layout[1:], later)
            if rest is not None:
                return char + rest
        if not floor.strip("0"):
            self._dead.add((term, layout))
        return None
