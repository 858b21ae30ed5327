"""Splits the JSON of calls, as it arrives, into names and the text of arguments."""

import json
import secrets
from collections.abc import Iterator

from deployments.protocol.events import Arguments, CallStart


class CallSplitter:
    """The masks have seen to the syntax: a call is `{"name": ..., KEY: {...}}`, maybe in a list."""

    def __init__(self, choice: int) -> None:
        self._choice = choice
        self._depth = 0  # of braces alone
        self._in_string = self._in_escape = False
        self._head = ""

    def feed(self, text: str) -> Iterator[CallStart | Arguments]:
        start = 0 if self._depth > 1 else None
        for index, char in enumerate(text):
            before = self._depth
            self._step(char)
            if self._depth == 1 and before <= 1:
                self._head += char
            elif (before, self._depth) == (1, 2):
                name, self._head = json.loads(self._head + "0}")["name"], ""
                yield CallStart(self._choice, f"call_{secrets.token_hex(12)}", name)
                start = index
            elif (before, self._depth) == (2, 1):
                yield Arguments(self._choice, text[start : index + 1])
                start = None
            elif not self._depth:
                self._head = ""
        if start is not None:
            yield Arguments(self._choice, text[start:])

    def _step(self, char: str) -> None:
        if self._in_escape:
            self._in_escape = False
        elif char == '"':
            self._in_string = not self._in_string
        elif self._in_string:
            self._in_escape = char == "\\"
        else:
            self._depth += (char == "{") - (char == "}")
