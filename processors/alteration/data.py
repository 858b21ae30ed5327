"""Tells whether two spellings are the same data, and whether a request's text holds a value."""

import calendar
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from processors.schema.text_numbers import numbers_in

TEMPORAL_FORMATS = ("date", "date-time", "time")
# A value with fewer letters and digits than this is in a text only if it is a whole word there.
MIN_SUBSTRING_CHARS = 4

# Digits, perhaps in groups of three, and a fraction.
_NUMBER = r"\d{1,3}(?:[,_ ]\d{3})+(?:\.\d+)?(?!\d)|\d+(?:\.\d+)?"
# Its groups are the sign, the digits, the exponent and the unit. A currency symbol may come first.
_NUMBER_WITH_UNIT = re.compile(
    rf"[^\w-]*(-?)[^\w]*?({_NUMBER})([eE][+-]?\d{{1,3}})?(\W*[^\W\d]*)", re.ASCII
)
# These suffixes change what the digits mean, as in `12B` and `5k`.
_NOT_A_UNIT = re.compile(r"[A-Zk]|\W*(?i:hundred|thousand|[mb]illion|[mb]n)s?")
_DIGITS_OR_LETTERS = re.compile(r"\d+|[^\W\d_]+")
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}


def parse_number(text: str) -> Decimal | None:
    """The number that `text` spells, perhaps with leading zeros, separators or a unit."""
    match = _NUMBER_WITH_UNIT.fullmatch(text)
    if not match:
        return None
    sign, digits, exponent, unit = match.groups("")
    if _NOT_A_UNIT.fullmatch(unit):
        return None
    return Decimal(sign + re.sub("[,_ ]", "", digits) + exponent)


def letters_and_digits(text: str) -> str:
    """Returns only the text's letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", text.casefold())


def is_same_text(meant: str, written: str, is_temporal: bool) -> bool:
    """Whether two strings hold the same data, apart from case and separators.

    The parts of a date or a time may also differ in order and spelling. A sign or a decimal point
    is not a separator, so two numbers must be equal.
    """
    if is_temporal:
        return letters_and_digits(meant) == letters_and_digits(written) or _has_same_date_parts(
            meant, written
        )
    first, second = parse_number(meant), parse_number(written)
    if first is not None and second is not None and first != second:
        return False
    return letters_and_digits(meant) == letters_and_digits(written) or _is_same_plain_number(
        meant, written
    )


def _is_same_plain_number(meant: str, written: str) -> bool:
    """`9.50` is the same as `9.5`. But `007` is not `7`, because in a code such zeros count."""
    plain = re.compile(r"[1-9]\d*(\.\d+)?|0\.\d+")
    return bool(plain.fullmatch(written)) and parse_number(meant) == Decimal(written)


def _has_same_date_parts(meant: str, written: str) -> bool:
    """Whether each part of the written date or time is zero, or is a part of the meant one."""
    lowered = meant.lower()
    parts = Counter(int(digits) for digits in re.findall(r"[0-9]{1,9}", lowered))
    parts.update(_MONTHS[word[:3]] for word in re.findall("[a-z]+", lowered) if word[:3] in _MONTHS)
    is_afternoon = re.search(r"(?<![a-z])p\.?m", lowered)
    for digits in re.findall("[0-9]+", written):
        number = int(digits)
        spellings = [number]
        if 1900 <= number < 2100:
            spellings.append(number % 100)  # The meant year may have two digits.
        elif len(digits) == 4 and digits not in meant:
            return False  # The year is unlikely, as in `0003`, and the model did not write it.
        if is_afternoon:
            spellings.append(number - 12)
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
        self._squeezed = letters_and_digits(text)
        self._words = set(re.findall(r"[^\W_]+", text.casefold()))
        self._words.update(letters_and_digits(each) for each in set(text.split()))
        self._runs = set(_DIGITS_OR_LETTERS.findall(text.casefold()))
        spellings = {*re.findall(_NUMBER, text, re.ASCII), *re.findall(r"[0-9]+", text)}
        self._numbers = {Decimal(re.sub("[,_ ]", "", each)) for each in spellings}
        self._exact_numbers = set(numbers_in(text))

    def holds_exactly(self, number: str) -> bool:
        """Whether the text has that number, with its sign and not as a part of another."""
        return parse_number(number) in self._exact_numbers

    def holds(self, value: str) -> bool:
        """Whether the text has that value, apart from case, separators and a number's sign."""
        if (number := parse_number(value)) is not None and abs(number) in self._numbers:
            return True
        letters = letters_and_digits(value)
        if number is not None or len(letters) < MIN_SUBSTRING_CHARS:
            return letters in self._words
        return letters in self._squeezed

    def holds_most_of(self, value: str) -> bool:
        """Whether the text has two thirds of the value's characters, in two or more of its parts.

        That is so if a model has put a date's parts in another order, or added a time of day.
        """
        runs = _DIGITS_OR_LETTERS.findall(value.casefold())
        held = [run for run in runs if run in self._runs]
        return len(held) > 1 and 3 * len("".join(held)) >= 2 * len("".join(runs))
