"""A cursor over a pattern's text, shared by the parts of the parser.

It also keeps the flags in force, and the *liberties* taken: the places where the pattern was given
a meaning that ECMA-262 does not give it.
"""

import re
from functools import cache

from processors.regex.errors import UnsupportedPatternError


@cache
def _compiled(expected: str) -> re.Pattern[str]:
    return re.compile(expected, re.DOTALL | re.ASCII)


class Scanner:
    """In each method, `expected` is a Python regex for the text at the cursor."""

    def __init__(self, pattern: str) -> None:
        self.pattern, self.position = pattern, 0
        self.flags: frozenset[str] = frozenset()
        self.liberties: dict[str, None] = {}  # an ordered set
        self.is_portable = True  # whether the final check's engine reads the text as we do

    def peek(self, expected: str) -> re.Match[str] | None:
        return _compiled(expected).match(self.pattern, self.position)

    def take(self, expected: str) -> re.Match[str] | None:
        """Advances past `expected` if it comes next, and returns its match."""
        if match := self.peek(expected):
            self.position = match.end()
        return match

    def expect(self, expected: str) -> str:
        """Advances past `expected` and returns its text. Raises if something else comes next."""
        if match := self.take(expected):
            return match[0]
        raise self.error()

    def error(self, what: str = "unsupported syntax") -> UnsupportedPatternError:
        return UnsupportedPatternError(f"{what} at character {self.position}")

    def note_liberty(self, liberty: str) -> None:
        """Records an interpretation that ECMA-262, with its `u` flag, does not give."""
        self.liberties[liberty] = None
        self.is_portable = False
