"""Finds the numbers in a request's text, which `x-verbatim` copies whole or not at all."""

import re
from collections.abc import Iterator
from decimal import Decimal

# A sign or a leading point counts only at the start of a word, so `3-5` holds no negative number.
_DIGIT_RUN = re.compile(
    r"(?P<lead>(?<![\w.)\]%+/−-])[-−]?\.?)?"  # noqa: RUF001
    r"(?P<digits>[0-9]+(?:[.,][0-9]+)*)"
    r"(?P<exponent>(?:(?<=\b[0-9])|(?<=\.[0-9])|(?<=\.[0-9]{2})|(?=.[+-]))[eE][+-]?[0-9]{1,3}\b)?"
)
_WITH_DECIMAL_POINT = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(,[0-9]{2})*(,[0-9]{3})+)(\.[0-9]+)?")
_WITH_DECIMAL_COMMA = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?")
_NUMBER_IN_RUN = re.compile(r"(?<![0-9.])[0-9]+\.[0-9]+(?![0-9.])|[0-9]+")
_WITH_SPACED_THOUSANDS = re.compile(
    r"(?<![\w.,])-?[1-9][0-9]{0,2}(?:[ \xa0\u202f'][0-9]{3})+(?:[.,][0-9]+)?\b"
)
_NEXT_CSV_FIELD = re.compile(r",\S")


def _find_numbers(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yields each number's start, end and readings. `1,234` may be 1234 or 1.234."""
    for run in _DIGIT_RUN.finditer(text):
        lead, digits = (run["lead"] or "").replace("\u2212", "-"), run["digits"]
        is_in_csv_row = text.endswith(",", 0, run.start()) or _NEXT_CSV_FIELD.match(text, run.end())
        has_csv_comma = is_in_csv_row and "," in digits
        has_two_points = "." in lead and not digits.isdigit()
        readings = []
        if _WITH_DECIMAL_POINT.fullmatch(digits):
            readings.append(digits.replace(",", ""))
        if _WITH_DECIMAL_COMMA.fullmatch(digits):
            readings.append(digits.replace(".", "").replace(",", "."))
        if readings and not has_csv_comma and not has_two_points:
            yield *run.span(), [lead + each + (run["exponent"] or "") for each in readings]
            continue
        # The run is several numbers, as in a date, a version or a row of CSV.
        for part in _NUMBER_IN_RUN.finditer(text, *run.span("digits")):
            sign = lead if lead == "-" and part.start() == run.start("digits") else ""
            yield part.start() - len(sign), part.end(), [sign + part[0]]


def number_boundaries(text: str) -> bytearray:
    """Returns a byte for each offset in the text, and its end: 0 inside a number, and else 1."""
    flags = bytearray(b"\x01") * (len(text) + 1)
    for start, end, _ in _find_numbers(text):
        flags[start + 1 : end] = bytes(end - start - 1)
    return flags


def number_spans(text: str) -> Iterator[tuple[int, int, Decimal]]:
    """Yields every reading of each number, with its own decimals. `1 234` is one number or two."""
    for start, end, readings in _find_numbers(text):
        yield from ((start, end, Decimal(reading)) for reading in readings)
    for spaced in _WITH_SPACED_THOUSANDS.finditer(text):
        yield *spaced.span(), Decimal(re.sub(r"[^0-9.-]", "", spaced[0].replace(",", ".")))


def numbers_in(text: str) -> Iterator[Decimal]:
    return (number for _, _, number in number_spans(text))
