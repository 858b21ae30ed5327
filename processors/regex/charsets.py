"""Named sets of code points: shorthands, POSIX classes, Unicode properties and letter case."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

import regex

from processors.regex.ranges import UNICODE_END, Ranges, common, invert, merge, spans

_ASCII_END = 0x80
_HIGH_SURROGATES = range(0xD800, 0xDC00)
_LOW_SURROGATES = range(0xDC00, 0xE000)
_FIRST_ASTRAL = 0x10000
_CASED_END = 0x20000  # No code point from here on has letter case.

DOT = invert(spans(*"\n\r\u2028\u2029"))  # what `.` matches in ECMA-262
NOT_NEWLINE = invert(spans("\n"))
_WORD_CHARS = spans("az", "AZ", "09", "_")
_SHORTHANDS = {
    "d": spans("09"),
    "w": _WORD_CHARS,
    "s": spans("\t\r", *" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff", "\u2000\u200a"),
}
POSIX_CLASSES = {
    "alnum": spans("az", "AZ", "09"),
    "alpha": spans("az", "AZ"),
    "ascii": spans("\x00\x7f"),
    "blank": spans(" ", "\t"),
    "cntrl": spans("\x00\x1f", "\x7f"),
    "digit": spans("09"),
    "graph": spans("!~"),
    "lower": spans("az"),
    "print": spans(" ~"),
    "punct": spans("!/", ":@", "[`", "{~"),
    "space": spans("\t\r", " "),
    "upper": spans("AZ"),
    "word": _WORD_CHARS,
    "xdigit": spans("09", "af", "AF"),
}


def shorthand_class(letter: str, flags: frozenset[str]) -> Ranges:
    r"""Returns `\d`, `\w` or `\s` as in ECMA-262, unless a flag asks for Unicode or for ASCII."""
    if "u" in flags and letter != "s":
        names = ["Nd"] if letter == "d" else ["L", "N"]
        found = (span for name in names for span in unicode_property(name) or ())
        return merge([*_SHORTHANDS[letter], *found])
    return POSIX_CLASSES["space"] if "a" in flags and letter == "s" else _SHORTHANDS[letter]


@lru_cache(64)
def unicode_property(name: str) -> Ranges | None:
    """Returns the code points that have a Unicode property, or None if the name is unknown.

    As in .NET, a name such as `IsGreek` means a block if there is one of that name.
    """
    candidates = [f"Block={name[2:]}", name] if name.startswith("Is") else [name]
    for candidate in candidates:
        try:
            runs = regex.compile(rf"\p{{{candidate}}}+")
        except regex.error:
            continue
        return tuple(run.span() for run in runs.finditer(_every_character()))
    return None


@cache
def _every_character() -> str:
    return "".join(map(chr, range(UNICODE_END)))


def in_any_case(ranges: Ranges) -> Ranges:
    """Returns `ranges` together with the other letter cases of its characters.

    ASCII letters pair only with each other, so `k` does not bring in the Kelvin sign.
    """
    ascii_codes = (code for start, end in ranges for code in range(start, min(end, _ASCII_END)))
    others = [chr(code).swapcase() for code in ascii_codes]
    if ranges and ranges[-1][1] > _ASCII_END:
        cased = _cased_codes(ranges)
        others += [other for code in cased for other in _case_variants().get(code, ())]
    return merge([*ranges, *spans(*others)])


def _cased_codes(ranges: Ranges) -> Iterable[int]:
    return (code for span in common(ranges, _cased_ranges()) for code in range(*span))


@cache
def _cased_ranges() -> Ranges:
    return merge((code, code + 1) for code in _case_variants())


@cache
def _case_variants() -> dict[int, list[str]]:
    """Maps each cased code point beyond ASCII to the characters that have its case folding."""
    by_fold: defaultdict[str, list[str]] = defaultdict(list)
    for char in map(chr, range(_ASCII_END, _CASED_END)):
        if char.lower() != char.upper():
            by_fold[char.casefold()].append(char)
    return {ord(char): variants for variants in by_fold.values() for char in variants}


def join_surrogates(high: Ranges, low: Ranges) -> Ranges | None:
    """Returns the code points that UTF-16 writes as one of `high` followed by one of `low`.

    Returns None unless those sets consist of high and of low surrogates.
    """
    if not (_lies_in(high, _HIGH_SURROGATES) and _lies_in(low, _LOW_SURROGATES)):
        return None
    base = _FIRST_ASTRAL - _LOW_SURROGATES.start
    offsets = (
        base + (code - _HIGH_SURROGATES.start) * len(_LOW_SURROGATES)
        for span in high
        for code in range(*span)
    )
    return merge((offset + start, offset + end) for offset in offsets for start, end in low)


def _lies_in(ranges: Ranges, codes: range) -> bool:
    return bool(ranges) and codes.start <= ranges[0][0] and ranges[-1][1] <= codes.stop


def is_surrogate(code: int) -> bool:
    return code in _HIGH_SURROGATES or code in _LOW_SURROGATES
