"""A parser for ECMA-262 patterns. Whatever holds no assertion becomes a term at once."""

import re
from dataclasses import dataclass
from functools import lru_cache
from math import inf

import regex

from processors.regex import terms
from processors.regex.terms import UNICODE_END, Ranges, Term, chars, either, invert, merge, seq


@dataclass(frozen=True)
class Anchor:
    at_start: bool


@dataclass(frozen=True)
class Look:
    behind: bool
    wanted: bool
    body: "Piece"


@dataclass(frozen=True)
class Boundary:
    wanted: bool


@dataclass(frozen=True)
class Choice:
    options: tuple[tuple["Piece", ...], ...]


@dataclass(frozen=True)
class Loop:
    body: "Piece"
    low: int
    high: float


Piece = Term | Anchor | Look | Boundary | Choice | Loop


class UnsupportedPatternError(ValueError):
    pass


def _spans(*texts: str) -> Ranges:
    return merge((ord(text[0]), ord(text[-1]) + 1) for text in texts)


CHAR = chars([(0, UNICODE_END)])
TEXT = terms.repeat(CHAR)
WORD = _spans("az", "AZ", "09", "_")
_CLASSES = {
    "d": _spans("09"),
    "w": WORD,
    "s": _spans("\t\r", *" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff", "\u2000\u200a"),
}
_DOT = chars(invert(_spans(*"\n\r\u2028\u2029")))
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8, "a": 7, "0": 0}
_SHORTHANDS = {"*": (0, inf), "+": (1, inf), "?": (0, 1)}


@lru_cache(64)
def _unicode_property(name: str) -> Ranges:
    try:
        runs = regex.finditer(rf"\p{{{name}}}+", "".join(map(chr, range(UNICODE_END))))
    except regex.error as error:
        raise UnsupportedPatternError(f"unknown Unicode property {name}") from error
    return tuple(run.span() for run in runs)


class Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern, self._position = pattern, 0
        self._ignore_case = bool(self._take(r"\(\?i\)"))
        self._groups: list[Piece] = []
        self.exact = True  # false once a backreference has been widened to its group

    def parse(self) -> Piece:
        piece = self._choice()
        if self._position < len(self._pattern):
            raise self._unexpected()
        return piece

    def _take(self, expected: str) -> re.Match[str] | None:
        match = re.compile(expected, re.DOTALL).match(self._pattern, self._position)
        if match:
            self._position = match.end()
        return match

    def _expect(self, expected: str) -> str:
        if match := self._take(expected):
            return match[0]
        raise self._unexpected()

    def _unexpected(self) -> UnsupportedPatternError:
        return UnsupportedPatternError(f"unsupported syntax at character {self._position}")

    def _choice(self) -> Piece:
        options = [self._sequence()]
        while self._take(r"\|"):
            options.append(self._sequence())
        pure = [option[0] for option in options if len(option) == 1 and isinstance(option[0], Term)]
        return either(*pure) if len(pure) == len(options) else Choice(tuple(options))

    def _sequence(self) -> tuple[Piece, ...]:
        pieces: list[Piece] = []
        run: list[Term] = []
        while self._pattern[self._position : self._position + 1] not in "|)":
            piece = self._quantified(self._atom())
            if isinstance(piece, Term):
                run.append(piece)
            else:
                pieces += [seq(*run), piece] if run else [piece]
                run = []
        return (*pieces, seq(*run)) if run or not pieces else tuple(pieces)

    def _quantified(self, piece: Piece) -> Piece:
        while match := self._take(r"(?:([*+?])|\{(\d+)(,(\d*))?\})\??"):
            if match[1]:
                low, high = _SHORTHANDS[match[1]]
            else:
                low = int(match[2])
                high = int(match[4]) if match[4] else inf if match[3] else low
            if isinstance(piece, Term):
                piece = terms.repeat(piece, low, high)
            else:
                piece = Loop(piece, low, high)
        return piece

    def _atom(self) -> Piece:
        match char := self._expect(r"[^*+?]"):
            case "^" | "$":
                return Anchor(at_start=char == "^")
            case ".":
                return _DOT
            case "(":
                return self._group()
            case "[":
                return self._class()
            case "\\":
                return self._escaped_atom()
        return chars(self._cased(_spans(char)))

    def _group(self) -> Piece:
        look = self._take(r"\?(<?)([=!])")
        captures = not look and not self._take(r"\?:")
        number = len(self._groups)
        if captures:
            self._take(r"\?P?<\w+>")
            self._groups.append(TEXT)
        body = self._choice()
        self._expect(r"\)")
        if captures:
            self._groups[number] = body
        return Look(bool(look[1]), look[2] == "=", body) if look else body

    def _escaped_atom(self) -> Piece:
        if match := self._take(r"[bB]"):
            return Boundary(match[0] == "b")
        if match := self._take(r"[AzZ]"):
            return Anchor(at_start=match[0] == "A")
        if match := self._take(r"([1-9]\d*)|k<\w+>"):
            self.exact = False
            number = int(match[1] or 0)
            group = self._groups[number - 1] if 0 < number <= len(self._groups) else TEXT
            return terms.optional(group) if isinstance(group, Term) else TEXT
        return chars(self._cased(self._escape()))

    def _class(self) -> Term:
        negated = self._take(r"\^")
        ranges: list[tuple[int, int]] = []
        while not self._take(r"\]"):
            first = self._class_member()
            if _is_single(first) and self._take(r"-(?!\]|\\[dDwWsSpP])"):
                first = ((first[0][0], self._class_member()[0][1]),)
            ranges += first
        cased = self._cased(merge(ranges))
        return chars(invert(cased) if negated else cased)

    def _class_member(self) -> Ranges:
        char = self._expect(".")
        return self._escape() if char == "\\" else _spans(char)

    def _escape(self) -> Ranges:
        if match := self._take(r"([dDwWsS])|[pP]\{([\w=\- ]+)\}"):
            ranges = _CLASSES[match[1].lower()] if match[1] else _unicode_property(match[2])
            return invert(ranges) if match[0][0].isupper() else ranges
        if match := self._take(r"(?i)u(d[89ab][\da-f]{2})\\u(d[c-f][\da-f]{2})"):
            code = ord(bytes.fromhex(match[1] + match[2]).decode("utf-16-be"))
        elif match := self._take(r"x[\da-fA-F]{2}|u[\da-fA-F]{4}|[ux]\{[\da-fA-F]{1,6}\}"):
            code = int(match[0].strip("ux{}"), 16)
        elif match := self._take(r"c[a-zA-Z]"):
            code = ord(match[0][1]) % 32
        else:
            char = self._expect(r"[^a-zA-Z0-9]|[tnvfrba0]")
            code = _CONTROLS.get(char, ord(char))
        return ((code, code + 1),)

    def _cased(self, ranges: Ranges) -> Ranges:
        if not self._ignore_case:
            return ranges
        letters = (chr(code) for start, end in ranges for code in range(start, min(end, 128)))
        return merge([*ranges, *_spans(*(letter.swapcase() for letter in letters))])


def _is_single(ranges: Ranges) -> bool:
    return len(ranges) == 1 and ranges[0][1] - ranges[0][0] == 1
