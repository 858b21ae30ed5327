"""A cursor over a pattern's text, which keeps the flags in force and the liberties taken."""

import re
from functools import cache


class UnsupportedPatternError(ValueError):
    pass


@cache
def _compiled(expected: str) -> re.Pattern[str]:
    return re.compile(expected, re.DOTALL | re.ASCII)


class Scanner:
    def __init__(self, pattern: str) -> None:
        self.pattern, self.position = pattern, 0
        self.flags: frozenset[str] = frozenset()
        self.liberties: dict[str, None] = {}  # an ordered set
        self.is_portable = True  # whether the final check's engine reads the text as we do

    def peek(self, expected: str) -> re.Match[str] | None:
        return _compiled(expected).match(self.pattern, self.position)

    def take(self, expected: str) -> re.Match[str] | None:
        if match := self.peek(expected):
            self.position = match.end()
        return match

    def expect(self, expected: str) -> str:
        if match := self.take(expected):
            return match[0]
        raise self.unexpected()

    def unexpected(self, what: str = "unsupported syntax") -> UnsupportedPatternError:
        return UnsupportedPatternError(f"{what} at character {self.position}")

    def note(self, liberty: str) -> None:
        """Records a reading that ECMA-262, with its `u` flag, does not give."""
        self.liberties[liberty] = None
        self.is_portable = False
