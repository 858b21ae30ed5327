"""JSON's punctuation as bytes, and where a string ends in text that arrives a token at a time."""

import re

QUOTE, BACKSLASH, COMMA, COLON, SPACE = b'"\\,: '
OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET = b"{}[]"

# Matches a string's content, up to its closing quote or to an unfinished escape.
STRING_CONTENT = re.compile(
    rb'(?:[^"\\]+|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*', re.DOTALL
)


def closing_quote(data: bytes) -> int | None:
    """The offset in `data` of the quote that closes the current string, or None if it stays open.

    `data` must start inside a string, and not in the middle of an escape.
    """
    content = STRING_CONTENT.match(data)
    assert content
    return content.end() if data[content.end() : content.end() + 1] == b'"' else None


class StringTracker:
    """Tells structure from strings, in JSON text that arrives a character at a time."""

    def __init__(self) -> None:
        self._in_string = self._in_escape = False

    def advance(self, character: str) -> bool:
        """Consumes a character and returns whether it belongs to a string, quotes included."""
        if self._in_escape:
            self._in_escape = False
        elif character == '"':
            self._in_string = not self._in_string
        elif self._in_string:
            self._in_escape = character == "\\"
        else:
            return False
        return True
