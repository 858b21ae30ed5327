"""A parser for patterns as JavaScript, Python, Go, Rust and .NET write them.

ECMA-262 with its `u` flag comes first. What has no meaning there takes the one that it has in the
other dialects, which is noted as a *liberty*.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import inf

from processors.regex import charsets
from processors.regex.charsets import spans
from processors.regex.classes import cased, read_class, read_escape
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
from processors.regex.scanner import Scanner, UnsupportedPatternError
from processors.regex.terms import chars, repeat

__all__ = ["TEXT", "Parsed", "UnsupportedPatternError", "parse"]

TEXT = repeat(chars(charsets.EVERYTHING))
MAX_GROUP_DEPTH = 128

_SHORTHANDS = {"*": (0, inf), "+": (1, inf), "?": (0, 1)}
_QUANTIFIER = r"([*+?])|\{(?=,?\d)(\d{0,12})(,(\d{0,12}))?\}"
_NAME = r"([^\s<>'()=!?\\-]+)"
_FLAGS = r"\?([imsxuanU]*)(?:-([imsxunU]+))?"


@dataclass(frozen=True)
class Parsed:
    tree: Choice
    liberties: tuple[str, ...]
    is_portable: bool  # whether the final check's engine reads the pattern's own text as we do
    referenced: frozenset[int]  # the groups that a backreference repeats


@lru_cache(1024)
def parse(pattern: str) -> Parsed:
    """Raises UnsupportedPatternError where the meaning is not plain."""
    return _Parser(pattern).parse()


class _Parser(Scanner):
    def __init__(self, pattern: str) -> None:
        super().__init__(pattern)
        self._groups = self._depth = 0
        self._numbers: dict[str, int] = {}  # of the named groups
        self._referenced: set[int] = set()

    def parse(self) -> Parsed:
        tree = self._choice()
        if self.position < len(self.pattern):
            raise self.unexpected()
        if max(self._referenced, default=0) > self._groups:
            raise self.unexpected("a reference to a missing group")
        return Parsed(tree, tuple(self.liberties), self.is_portable, frozenset(self._referenced))

    def _choice(self) -> Choice:
        options = [self._sequence()]
        while self.take(r"\|"):
            options.append(self._sequence())
        return Choice(tuple(options))

    def _sequence(self) -> tuple[Piece, ...]:
        pieces: list[Piece] = []
        while True:
            self._skip_comments()
            if self.peek(r"[|)]|\Z"):
                return tuple(pieces)
            if flags := self.take(rf"\((?!\?\)){_FLAGS}\)"):
                self._set_flags(flags[1], flags[2])
            elif quoted := self.take(r"\\Q(.*?)(?:\\E|\Z)"):
                self.note(r"\Q quotes what follows")
                pieces += map(self._literal, quoted[1])
                pieces[-1:] = map(self._quantified, pieces[-1:])
            else:
                pieces.append(self._quantified(self._atom()))
                self._join_surrogates(pieces)

    def _skip_comments(self) -> None:
        while True:
            if self.take(r"\(\?#[^)]*\)"):
                self.note("(?#...) is a comment")
            elif "x" not in self.flags or not self.take(r"\s+|#[^\n]*"):
                return

    def _set_flags(self, on: str, off: str | None) -> None:
        self.note(f"(?{on}{f'-{off}' if off else ''}) sets flags")
        self.flags = self.flags.union(on).difference(off or "")

    def _join_surrogates(self, pieces: list[Piece]) -> None:
        match pieces[-2:]:
            case [CharSet(high), CharSet(low)] if joined := charsets.paired(high, low):
                self.note("a pair of surrogates is one character")
                pieces[-2:] = [CharSet(joined)]

    def _quantified(self, piece: Piece) -> Piece:
        self._skip_comments()
        is_repeated = False
        while match := self.take(_QUANTIFIER):
            if match[1]:
                low, high = _SHORTHANDS[match[1]]
            else:
                low = int(match[2] or 0)
                high = int(match[4]) if match[4] else inf if match[3] else low
                if not match[2]:
                    self.note(f"{match[0]} is {{0,{high}}}")
            if low > high:
                raise self.unexpected("a count that runs backwards")
            if is_repeated:
                self.note("a repeat may be repeated")
            self.is_portable &= not is_zero_width(piece)
            suffix = self.expect(r"[?+]?")
            piece = Loop(piece, low, high, is_lazy=(suffix == "?") != ("U" in self.flags))
            if suffix == "+":
                self.note(f"{match[0]}+ is possessive")
                piece = Atomic(piece)
            is_repeated = True
            self._skip_comments()
        return piece

    def _atom(self) -> Piece:
        match char := self.expect(r"[^*+?]"):
            case "^" | "$" if "m" in self.flags:
                return Look(behind=char == "^", wanted=False, body=CharSet(charsets.NOT_NEWLINE))
            case "^" | "$":
                return Anchor(at_start=char == "^")
            case ".":
                return CharSet(charsets.EVERYTHING if "s" in self.flags else charsets.DOT)
            case "(":
                return self._group()
            case "[":
                return CharSet(read_class(self))
            case "\\":
                return self._escaped_atom()
            case "{" if self.peek(r"\d+(,\d*)?\}"):
                raise self.unexpected("a count with nothing to repeat")
            case "{" | "}" | "]":
                self.note(f"a lone {char} stands for itself")
        return self._literal(char)

    def _literal(self, char: str) -> Piece:
        return CharSet(cased(self, spans(char)))

    def _group(self) -> Piece:
        """From just after its opening parenthesis."""
        if look := self.take(r"\?(<?)([=!])"):
            return Look(behind=bool(look[1]), wanted=look[2] == "=", body=self._body())
        if self.take(r"\?:"):
            return self._body()
        if self.take(r"\?>"):
            self.note("(?>...) is an atomic group")
            return Atomic(self._body())
        if flags := self.take(rf"{_FLAGS}:"):
            outer = self.flags
            self._set_flags(flags[1], flags[2])
            body, self.flags = self._body(), outer
            return body
        if name := self.take(rf"\?P={_NAME}\)"):
            self.note("(?P=name) is a backreference")
            return self._backreference(name[1])
        name = self.take(rf"\?P?<{_NAME}>") or self.take(rf"\?'{_NAME}'")
        if not name and "n" in self.flags:
            return self._body()
        number = self._groups = self._groups + 1
        if name:
            if not name[0].startswith("?<"):
                self.note(f"({name[0]}...) is a named group")
            self._numbers[name[1]] = number
            self.is_portable = False  # engines differ in the names that they take
        return Capture(number, self._body())

    def _body(self) -> Choice:
        """Flags that are set inside a group end with it."""
        outer = self.flags
        self._depth += 1
        if self._depth > MAX_GROUP_DEPTH:
            raise self.unexpected("too many nested groups")
        body = self._choice()
        self.expect(r"\)")
        self.flags, self._depth = outer, self._depth - 1
        return body

    def _escaped_atom(self) -> Piece:
        if match := self.take(r"[bB](?!\{[a-z-]+\})"):
            self.is_portable = False  # the final check's engine takes any letter for a word's
            return Boundary(match[0] == "b", charsets.shorthand("w", self.flags))
        if match := self.take(r"b\{(start|end)\}"):
            self.note(rf"\{match[0]} is the {match[1]} of a word")
            letters = charsets.shorthand("w", self.flags)
            beyond = Look(behind=False, wanted=match[1] == "start", body=CharSet(letters))
            return Choice(((Boundary(True, letters), beyond),))
        if self.peek(r"[bB]"):
            raise self.unexpected()
        if match := self.take(r"[AzZ]"):
            self.note(rf"\{match[0]} is the {'start' if match[0] == 'A' else 'end'} of the string")
            return Anchor(at_start=match[0] == "A")
        if match := self.take(rf"([1-9]\d?)(?!\d)|k<{_NAME}>|k'{_NAME}'"):
            return self._backreference(match[1] or match[2] or match[3])
        return CharSet(cased(self, read_escape(self)))

    def _backreference(self, name: str) -> Piece:
        number = int(name) if name.isdecimal() else self._numbers.get(name)
        if not number:
            raise self.unexpected("a reference to a missing group")
        self._referenced.add(number)
        return Backreference(number, ignores_case="i" in self.flags)
