"""Where a JSON string ends, in text that arrives a token at a time."""

import re

_REST_OF_STRING = re.compile(rb'[^"\\]*(?:\\.[^"\\]*)*"')


def ends_in_backslash(text: bytes) -> bool:
    """One that is not itself escaped."""
    return (len(text) - len(text.rstrip(b"\\"))) % 2 == 1


def closing_quote(text: bytes, data: bytes) -> int | None:
    """Where in `data` the string that starts with `text` ends."""
    match = _REST_OF_STRING.match(data, text[-1] == 92 and ends_in_backslash(text))
    return match and match.end() - 1
