"""Named sets of code points: shorthands, POSIX classes, Unicode properties and letter case."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

import regex

from processors.regex.terms import UNICODE_END, Ranges, invert, merge

ASCII_END = 0x80
HIGH_SURROGATES = range(0xD800, 0xDC00)
LOW_SURROGATES = range(0xDC00, 0xE000)
_FIRST_ASTRAL = 0x10000
_CASED_END = 0x20000  # no later plane has letter case


def spans(*texts: str) -> Ranges:
    """Each text is one character, or the first and the last of a range."""
    return merge((ord(text[0]), ord(text[-1]) + 1) for text in texts)


def common(first: Ranges, second: Ranges) -> Ranges:
    return invert([*invert(first), *invert(second)])


def is_single(ranges: Ranges) -> bool:
    return len(ranges) == 1 and ranges[0][1] - ranges[0][0] == 1


EVERYTHING: Ranges = ((0, UNICODE_END),)
DOT = invert(spans(*"\n\r\u2028\u2029"))
NOT_NEWLINE = invert(spans("\n"))
_WORD = spans("az", "AZ", "09", "_")
_SHORTHANDS = {
    "d": spans("09"),
    "w": _WORD,
    "s": spans("\t\r", *" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff", "\u2000\u200a"),
}
POSIX = {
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
    "word": _WORD,
    "xdigit": spans("09", "af", "AF"),
}


def shorthand(letter: str, flags: frozenset[str]) -> Ranges:
    r"""`\d`, `\w` or `\s`: as ECMA-262 has them, unless a flag asks for Unicode or for ASCII."""
    if "u" in flags and letter != "s":
        names = ["Nd"] if letter == "d" else ["L", "N"]
        found = (span for name in names for span in unicode_property(name) or ())
        return merge([*_SHORTHANDS[letter], *found])
    return POSIX["space"] if "a" in flags and letter == "s" else _SHORTHANDS[letter]


@lru_cache(64)
def unicode_property(name: str) -> Ranges | None:
    """None for an unknown name. As in .NET, `IsGreek` names a block where there is one."""
    readings = [f"Block={name[2:]}", name] if name.startswith("Is") else [name]
    for reading in readings:
        try:
            runs = regex.compile(rf"\p{{{reading}}}+")
        except regex.error:
            continue
        return tuple(run.span() for run in runs.finditer(_every_character()))
    return None


@cache
def _every_character() -> str:
    return "".join(map(chr, range(UNICODE_END)))


def in_any_case(ranges: Ranges) -> Ranges:
    """ASCII letters pair only with each other, so `k` does not bring the Kelvin sign."""
    ascii_codes = (code for start, end in ranges for code in range(start, min(end, ASCII_END)))
    others = [chr(code).swapcase() for code in ascii_codes]
    if ranges and ranges[-1][1] > ASCII_END:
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
    by_fold: defaultdict[str, list[str]] = defaultdict(list)
    for char in map(chr, range(ASCII_END, _CASED_END)):
        if char.lower() != char.upper():
            by_fold[char.casefold()].append(char)
    return {ord(char): variants for variants in by_fold.values() for char in variants}


def paired(high: Ranges, low: Ranges) -> Ranges | None:
    """The code points that UTF-16 writes as one of `high`, then one of `low`, if they are such."""
    if not (_lies_in(high, HIGH_SURROGATES) and _lies_in(low, LOW_SURROGATES)):
        return None
    offsets = (
        _FIRST_ASTRAL + (code - HIGH_SURROGATES.start) * len(LOW_SURROGATES) - LOW_SURROGATES.start
        for span in high
        for code in range(*span)
    )
    return merge((offset + start, offset + end) for offset in offsets for start, end in low)


def _lies_in(ranges: Ranges, codes: range) -> bool:
    return bool(ranges) and codes.start <= ranges[0][0] and ranges[-1][1] <= codes.stop


def is_surrogate(code: int) -> bool:
    return code in HIGH_SURROGATES or code in LOW_SURROGATES
