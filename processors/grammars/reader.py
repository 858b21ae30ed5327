"""Parses what GBNF and Lark share: choices, sequences, groups, repeats and strings."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container
from math import inf

from processors.errors import SchemaError, show
from processors.grammars.rules import Choice, Expression, Loop, Name, Sequence
from processors.regex.ranges import UNICODE_END

MAX_GROUP_DEPTH = 100
TOKEN_REFERENCE = r"!?<[^<>\s]+>"  # as in `<think>`, `<[1000]>` and `!</think>`

_REPEAT_OPERATORS = {"*": (0, inf), "+": (1, inf), "?": (0, 1)}
_REPEAT_BOUNDS = r"\{[ \t]*(?=,?[ \t]*\d)(\d{0,9})[ \t]*(,[ \t]*(\d{0,9})[ \t]*)?\}"
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "b": "\b", "v": "\v", "0": "\0"}
_HEX = "[0-9a-fA-F]"


class Reader(ABC):
    """A recursive-descent parser, whose errors have a line and a column.

    A definition runs until a line starts another, so it may be broken across lines anywhere.
    """

    COMMENT: str  # a regex for the start of a comment
    DEFINITION_START: str  # a regex for the start of a definition

    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0
        self._first_uses: dict[str, int] = {}  # the position at which each name is first used
        self._group_depth = 0
        self._next_definition = rf"[\r\n][ \t]*(?:{self.DEFINITION_START})"
        self._blanks = rf"(?:(?:{self.COMMENT})[^\r\n]*|(?!{self._next_definition})\s)*"

    @abstractmethod
    def _atom(self) -> Expression:
        """Reads a string, a name, a group, or another item that a repeat can apply to."""

    def _peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.DOTALL).match(self._text, self._position)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if match := self._peek(pattern):
            self._position = match.end()
        return match

    def _take_after_blanks(self, pattern: str) -> re.Match[str] | None:
        self._take(self._blanks)
        return self._take(pattern)

    def _error(self, detail: str, position: int | None = None) -> SchemaError:
        before = self._text[: self._position if position is None else position]
        return SchemaError("invalid_schema", f"{line_and_column(before)}: {detail}")

    def _unexpected(self, wanted: str) -> SchemaError:
        found = self._peek(r"\S{1,20}")
        return self._error(
            f"expected {wanted}" + (f", but found {show(found[0])}" if found else "")
        )

    def _has_another_definition(self) -> bool:
        self._take(rf"\ufeff?(?:(?:{self.COMMENT})[^\r\n]*|\s)*")
        return self._position < len(self._text)

    def _at_definition_end(self) -> bool:
        self._take(self._blanks)
        return bool(self._peek(rf"\Z|{self._next_definition}"))

    def _body(self) -> Expression:
        body = self._choice()
        if not self._at_definition_end():
            raise self._error("this bracket closes nothing")
        return body

    def _choice(self) -> Expression:
        options = [self._sequence()]
        while self._take_after_blanks(r"\|"):
            options.append(self._sequence())
        return Choice(tuple(options)) if len(options) > 1 else options[0]

    def _sequence(self) -> Expression:
        parts: list[Expression] = []
        while not (self._at_definition_end() or self._peek(r"[|)\]]")):
            part = self._atom()
            while bounds := self._repeat_bounds():
                low, high = bounds
                if low > high:
                    raise self._error("this count runs backwards")
                part = Loop(part, low, high)
            parts.append(part)
        return parts[0] if len(parts) == 1 else Sequence(tuple(parts))

    def _repeat_bounds(self) -> tuple[int, float] | None:
        if mark := self._take_after_blanks(r"[*+?]"):
            return _REPEAT_OPERATORS[mark[0]]
        if not (match := self._take(_REPEAT_BOUNDS)):
            return None
        low_digits, comma, high_digits = match.groups()
        low = int(low_digits or 0)
        if not comma:
            return low, low
        return low, int(high_digits) if high_digits else inf

    def _group(self, closer: str) -> Expression:
        """Reads a group, starting just after its opening bracket."""
        opened_at = self._position - 1
        self._group_depth += 1
        if self._group_depth > MAX_GROUP_DEPTH:
            raise self._error(f"groups are nested more than {MAX_GROUP_DEPTH} deep")
        body = self._choice()
        self._group_depth -= 1
        if not self._take_after_blanks(re.escape(closer)):
            raise self._error("this bracket is never closed", opened_at)
        return body

    def _reference(self, name: re.Match[str]) -> Name:
        self._first_uses.setdefault(name[0], name.start())
        return Name(name[0])

    def _check_names(self, start: str, defined: Container[str]) -> None:
        for name, position in self._first_uses.items():
            if name not in defined:
                raise self._error(f"{show(name)} is not defined", position)
        if start not in defined:
            raise self._error(f"the grammar needs a rule named {show(start)}", 0)

    def _string(self, quote: str) -> str:
        """Reads a string, starting just after its opening quote."""
        opened_at, characters = self._position - 1, []
        while not self._take(quote):
            characters.append(self._character(opened_at, escapable=r"""[\\"'/\[\]^-]"""))
        try:  # Two escapes may be a surrogate pair, which is one character.
            return "".join(characters).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._error("this string has half of a surrogate pair", opened_at) from None

    def _character(self, opened_at: int, escapable: str) -> str:
        """Reads one character of a string or a class. Those may span lines, but not definitions."""
        if self._peek(rf"\Z|{self._next_definition}"):
            raise self._error(f"this {self._text[opened_at]} is never closed", opened_at)
        if plain := self._take(r"[^\\]"):
            return plain[0]
        if escape := self._take(rf"\\([nrtfbv0]|{escapable})"):
            return _CONTROL_ESCAPES.get(escape[1], escape[1])
        code = self._take(rf"\\(?:x{_HEX}{{2}}|u{_HEX}{{4}}|U{_HEX}{{8}})")
        if not code or int(code[0][2:], 16) >= UNICODE_END:
            raise self._error("this escape is not known", code.start() if code else None)
        return chr(int(code[0][2:], 16))


def line_and_column(text: str) -> str:
    """Describes the position just after `text`."""
    line, column = text.count("\n") + 1, len(text) - text.rfind("\n")
    return f"line {line}, column {column}"
