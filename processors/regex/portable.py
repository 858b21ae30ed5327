"""Writes a pattern of any dialect in syntax that every engine reads alike, for the final check."""

from math import inf

from processors.regex.charsets import EVERYTHING, common
from processors.regex.pieces import (
    Anchor,
    Atomic,
    Backreference,
    Boundary,
    Capture,
    CharSet,
    Choice,
    Look,
    Loop,
    Piece,
    is_zero_width,
)
from processors.regex.syntax import Parsed
from processors.regex.terms import Ranges, invert

_NO_SURROGATES = invert([(0xD800, 0xE000)])


def portable(parsed: Parsed) -> str:
    writer = _Writer(parsed.referenced)
    return writer.options(parsed.tree)


class _Writer:
    def __init__(self, referenced: frozenset[int]) -> None:
        self._referenced = referenced
        self._groups = 0  # the capturing groups written so far
        self._numbers: dict[int, int] = {}  # a group's number here, by its number in the original

    def options(self, choice: Choice) -> str:
        return "|".join("".join(map(self._piece, option)) for option in choice.options)

    def _piece(self, piece: Piece) -> str:
        match piece:
            case CharSet():
                return _class(piece.ranges)
            case Anchor():
                return "^" if piece.at_start else "$"
            case Choice():
                return f"(?:{self.options(piece)})"
            case Look():
                opener = "(?" + "<" * piece.behind + ("=" if piece.wanted else "!")
                return f"{opener}{self._bare(piece.body)})"
            case Boundary():
                letter = _class(piece.letters)
                inside, outside = f"(?={letter})", f"(?!{letter})"
                after_word, after_other = (outside, inside) if piece.wanted else (inside, outside)
                return f"(?:(?<={letter}){after_word}|(?<!{letter}){after_other})"
            case Loop():
                return self._loop(piece)
            case Capture() if piece.number in self._referenced:
                self._numbers[piece.number] = self._groups = self._groups + 1
                return f"({self._bare(piece.body)})"
            case Capture():
                return self._piece(piece.body)
            case Atomic():  # a lookahead is never tried a second way
                number = self._groups = self._groups + 1
                return rf"(?:(?=({self._bare(piece.body)}))\{number})"
            case Backreference() if piece.number in self._numbers:
                return rf"(?{'i' * piece.ignores_case}:\{self._numbers[piece.number]})"
            case Backreference():  # to a later group, which has matched nothing yet
                return "(?:x{0})"
        raise TypeError(piece)

    def _bare(self, piece: Piece) -> str:
        return self.options(piece) if isinstance(piece, Choice) else self._piece(piece)

    def _loop(self, loop: Loop) -> str:
        body = self._piece(loop.body)
        if is_zero_width(loop.body):  # not every engine repeats an assertion, and once is enough
            return body if loop.low else f"(?:{body}|)"
        if isinstance(loop.body, Loop):
            body = f"(?:{body})"
        high = "" if loop.high == inf else int(loop.high)
        return f"{body}{{{loop.low},{high}}}{'?' * loop.is_lazy}"


def _class(ranges: Ranges) -> str:
    ranges = common(ranges, _NO_SURROGATES)
    if not ranges:
        return f"[^{_class(EVERYTHING)[1:]}"
    members = (
        _char(start) if end == start + 1 else f"{_char(start)}-{_char(end - 1)}"
        for start, end in ranges
    )
    return f"[{''.join(members)}]"


def _char(code: int) -> str:
    char = chr(code)
    return char if char.isalnum() or not char.isascii() else rf"\x{code:02x}"
