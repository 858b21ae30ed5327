"""Finds the numbers in a request's text, which `x-verbatim` copies whole or not at all."""

import re
from collections.abc import Iterator
from decimal import Decimal

# A sign or a leading point counts only at the start of a word, so `3-5` holds no negative number.
_RUN = re.compile(
    r"(?P<lead>(?<![\w.)\]%+/−-])[-−]?\.?)?"  # noqa: RUF001
    r"(?P<digits>[0-9]+(?:[.,][0-9]+)*)"
    r"(?P<exponent>(?:(?<=\b[0-9])|(?<=\.[0-9])|(?<=\.[0-9]{2})|(?=.[+-]))[eE][+-]?[0-9]{1,3}\b)?"
)
_WITH_POINT = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(,[0-9]{2})*(,[0-9]{3})+)(\.[0-9]+)?")
_WITH_COMMA = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?")
_BETWEEN_COMMAS = re.compile(r"(?<![0-9.])[0-9]+\.[0-9]+(?![0-9.])|[0-9]+")
_SPACED = re.compile(r"(?<![\w.,])-?[1-9][0-9]{0,2}(?:[ \xa0\u202f'][0-9]{3})+(?:[.,][0-9]+)?\b")
_NEXT_FIELD = re.compile(r",\S")


def _numbers(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """The start and end of each number, and its readings: `1,234` is 1234 or 1.234."""
    for run in _RUN.finditer(text):
        lead, digits = (run["lead"] or "").replace("\u2212", "-"), run["digits"]
        is_in_row = text.endswith(",", 0, run.start()) or _NEXT_FIELD.match(text, run.end())
        readings = []
        if _WITH_POINT.fullmatch(digits) and not (is_in_row and "," in digits):
            readings.append(digits.replace(",", ""))
        if _WITH_COMMA.fullmatch(digits) and not (is_in_row and "," in digits):
            readings.append(digits.replace(".", "").replace(",", "."))
        if readings and not ("." in lead and not digits.isdigit()):
            yield *run.span(), [lead + each + (run["exponent"] or "") for each in readings]
            continue
        # The run is several numbers, as in a date, a version or a row of CSV.
        for part in _BETWEEN_COMMAS.finditer(text, *run.span("digits")):
            sign = lead if lead == "-" and part.start() == run.start("digits") else ""
            yield part.start() - len(sign), part.end(), [sign + part[0]]


def boundaries(text: str) -> bytearray:
    """For each place in the text, its end included: 0 if that is inside a number, and else 1."""
    flags = bytearray(b"\x01") * (len(text) + 1)
    for start, end, _ in _numbers(text):
        flags[start + 1 : end] = bytes(end - start - 1)
    return flags


def numbers_in(text: str) -> Iterator[Decimal]:
    """With the decimals that the text gives them. `1 234` may be one number or two."""
    for _, _, readings in _numbers(text):
        yield from map(Decimal, readings)
    for spaced in _SPACED.findall(text):
        yield Decimal(re.sub(r"[^0-9.-]", "", spaced.replace(",", ".")))
