"""What GBNF and Lark share: choices, sequences, groups, repeats, strings, and errors by line."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container
from math import inf

from processors.errors import SchemaError, show
from processors.grammars.rules import Choice, Expression, Loop, Name, Sequence
from processors.regex.terms import UNICODE_END

MAX_GROUP_DEPTH = 100

_SHORTHANDS = {"*": (0, inf), "+": (1, inf), "?": (0, 1)}
_COUNT = r"\{[ \t]*(?=,?[ \t]*\d)(\d{0,9})[ \t]*(,[ \t]*(\d{0,9})[ \t]*)?\}"
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "b": "\b", "v": "\v", "0": "\0"}
_HEX = "[0-9a-fA-F]"


class Reader(ABC):
    """A definition runs until a line starts another, so it may be broken across lines anywhere."""

    COMMENT: str  # each is a pattern
    HEAD: str  # the start of a definition

    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0
        self._uses: dict[str, int] = {}  # where each name is first used
        self._depth = 0
        self._at_next_head = rf"[\r\n][ \t]*(?:{self.HEAD})"
        self._blanks = rf"(?:(?:{self.COMMENT})[^\r\n]*|(?!{self._at_next_head})\s)*"

    @abstractmethod
    def _atom(self) -> Expression:
        """A string, a name, a group, and whatever else the notation has."""

    def _peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.DOTALL).match(self._text, self._position)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if match := self._peek(pattern):
            self._position = match.end()
        return match

    def _take_next(self, pattern: str) -> re.Match[str] | None:
        """After any blanks and comments."""
        self._take(self._blanks)
        return self._take(pattern)

    def _error(self, detail: str, position: int | None = None) -> SchemaError:
        before = self._text[: self._position if position is None else position]
        return SchemaError("invalid_schema", f"{place_after(before)}: {detail}")

    def _unexpected(self, wanted: str) -> SchemaError:
        found = self._peek(r"\S{1,20}")
        return self._error(
            f"expected {wanted}" + (f", but found {show(found[0])}" if found else "")
        )

    def _has_another_definition(self) -> bool:
        self._take(rf"\ufeff?(?:(?:{self.COMMENT})[^\r\n]*|\s)*")
        return self._position < len(self._text)

    def _is_at_the_end_of_a_definition(self) -> bool:
        self._take(self._blanks)
        return bool(self._peek(rf"\Z|{self._at_next_head}"))

    def _body(self) -> Expression:
        body = self._choice()
        if not self._is_at_the_end_of_a_definition():
            raise self._error("this bracket closes nothing")
        return body

    def _choice(self) -> Expression:
        options = [self._sequence()]
        while self._take_next(r"\|"):
            options.append(self._sequence())
        return Choice(tuple(options)) if len(options) > 1 else options[0]

    def _sequence(self) -> Expression:
        parts: list[Expression] = []
        while not (self._is_at_the_end_of_a_definition() or self._peek(r"[|)\]]")):
            part = self._atom()
            while count := self._count():
                if count[0] > count[1]:
                    raise self._error("this count runs backwards")
                part = Loop(part, *count)
            parts.append(part)
        return parts[0] if len(parts) == 1 else Sequence(tuple(parts))

    def _count(self) -> tuple[int, float] | None:
        if mark := self._take_next(r"[*+?]"):
            return _SHORTHANDS[mark[0]]
        if match := self._take(_COUNT):
            low = int(match[1] or 0)
            return low, int(match[3]) if match[3] else inf if match[2] else low
        return None

    def _group(self, closer: str) -> Expression:
        """From just after its opening bracket."""
        opened = self._position - 1
        self._depth += 1
        if self._depth > MAX_GROUP_DEPTH:
            raise self._error(f"groups are nested more than {MAX_GROUP_DEPTH} deep")
        body = self._choice()
        self._depth -= 1
        if not self._take_next(re.escape(closer)):
            raise self._error("this bracket is never closed", opened)
        return body

    def _use(self, name: re.Match[str]) -> Name:
        self._uses.setdefault(name[0], name.start())
        return Name(name[0])

    def _check_names(self, start: str, defined: Container[str]) -> None:
        for name, position in self._uses.items():
            if name not in defined:
                raise self._error(f"{show(name)} is not defined", position)
        if start not in defined:
            raise self._error(f"the grammar needs a rule named {show(start)}", 0)

    def _string(self, quote: str) -> str:
        """From just after its opening quote."""
        opened, characters = self._position - 1, []
        while not self._take(quote):
            characters.append(self._character(opened, escapable=r"""[\\"'/\[\]^-]"""))
        try:  # two escapes may be the halves of one character
            return "".join(characters).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._error("this string has half of a surrogate pair", opened) from None

    def _character(self, opened: int, escapable: str) -> str:
        """One of a string or a class, which may span lines but not definitions."""
        if self._peek(rf"\Z|{self._at_next_head}"):
            raise self._error(f"this {self._text[opened]} is never closed", opened)
        if plain := self._take(r"[^\\]"):
            return plain[0]
        if escape := self._take(rf"\\([nrtfbv0]|{escapable})"):
            return _CONTROLS.get(escape[1], escape[1])
        code = self._take(rf"\\(?:x{_HEX}{{2}}|u{_HEX}{{4}}|U{_HEX}{{8}})")
        if not code or int(code[0][2:], 16) >= UNICODE_END:
            raise self._error("this escape is not known", code.start() if code else None)
        return chr(int(code[0][2:], 16))

    def _refuse_token(self) -> None:
        if self._peek(r"!?<[^<>\s]+>"):
            raise self._error("a grammar describes text, and cannot name a token of the model")


def place_after(text: str) -> str:
    line, column = text.count("\n") + 1, len(text) - text.rfind("\n")
    return f"line {line}, column {column}"
