"""Whether two spellings are the same data, and whether a request's text holds a value."""

import calendar
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

TEMPORAL_FORMATS = ("date", "date-time", "time")
SHORT_TEXT = 4  # letters and digits. A shorter value is in a text only as a word of its own

_NUMBER = r"\d{1,3}(?:[,_ ]\d{3})+(?:\.\d+)?(?!\d)|\d+(?:\.\d+)?"
_ONE_NUMBER = re.compile(
    rf"[^\w-]*(-?)[^\w]*?({_NUMBER})([eE][+-]?\d{{1,3}})?(\W*[^\W\d]*)", re.ASCII
)
_NO_UNIT = re.compile(r"[A-Zk]|\W*(?i:hundred|thousand|[mb]illion|[mb]n)s?")  # as in 12B and 5k
_RUN = re.compile(r"\d+|[^\W\d_]+")  # of digits, or of letters
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}


def number_in(text: str) -> Decimal | None:
    """The number that `text` spells, perhaps with leading zeros, separators or a unit."""
    match = _ONE_NUMBER.fullmatch(text)
    if not match or _NO_UNIT.fullmatch(match[4]):
        return None
    return Decimal(match[1] + re.sub("[,_ ]", "", match[2]) + (match[3] or ""))


def squeezed(text: str) -> str:
    """Its letters and digits, in one case."""
    return re.sub(r"[\W_]+", "", text.casefold())


def is_same_text(meant: str, written: str, is_temporal: bool) -> bool:
    """But for case and separators, or for the order and the spelling of a date's parts.

    A sign or a decimal point is no separator, so two numbers must be equal.
    """
    if is_temporal:
        return squeezed(meant) == squeezed(written) or _accounts_for(meant, written)
    first, second = number_in(meant), number_in(written)
    if first is not None and second is not None and first != second:
        return False
    return squeezed(meant) == squeezed(written) or _is_only_padded(meant, written)


def _is_only_padded(meant: str, written: str) -> bool:
    """As `9.5` is the same as `9.50`. Leading zeros are left alone, for in a code they count."""
    plain = re.compile(r"[1-9]\d*(\.\d+)?|0\.\d+")
    return bool(plain.fullmatch(written)) and number_in(meant) == Decimal(written)


def _accounts_for(meant: str, written: str) -> bool:
    """Whether each part of the written date or time, unless it is zero, is one of the meant's."""
    lowered = meant.lower()
    parts = Counter(int(digits) for digits in re.findall(r"[0-9]{1,9}", lowered))
    parts.update(_MONTHS[word[:3]] for word in re.findall("[a-z]+", lowered) if word[:3] in _MONTHS)
    is_afternoon = re.search(r"(?<![a-z])p\.?m", lowered)
    for digits in re.findall("[0-9]+", written):
        number = int(digits)
        spellings = [number, number % 100] if 1900 <= number < 2100 else [number]
        if len(digits) == 4 and len(spellings) == 1 and digits not in meant:
            return False
        spellings += [number - 12] if is_afternoon else []
        found = next((each for each in spellings if parts[each]), None)
        if found is not None:
            parts[found] -= 1
        elif number:
            return False
    return True


class RequestText:
    """The user's and the tools' text, indexed for looking values up."""

    def __init__(self, texts: Sequence[str]) -> None:
        text = "\n".join(texts)
        self._squeezed = squeezed(text)
        self._words = set(re.findall(r"[^\W_]+", text.casefold()))
        self._words.update(squeezed(each) for each in set(text.split()))
        self._runs = set(_RUN.findall(text.casefold()))
        spellings = {*re.findall(_NUMBER, text, re.ASCII), *re.findall(r"[0-9]+", text)}
        self._numbers = {Decimal(re.sub("[,_ ]", "", each)) for each in spellings}

    def holds(self, value: str) -> bool:
        if (number := number_in(value)) is not None and abs(number) in self._numbers:
            return True
        letters = squeezed(value)
        if number is not None or len(letters) < SHORT_TEXT:
            return letters in self._words
        return letters in self._squeezed

    def holds_most_of(self, value: str) -> bool:
        """As when a model has put a date's parts in another order, or added a time of day."""
        runs = _RUN.findall(value.casefold())
        held = [run for run in runs if run in self._runs]
        return len(held) > 1 and 3 * len("".join(held)) >= 2 * len("".join(runs))
