"""Splits the JSON of calls, as it arrives, into names and the text of arguments."""

import json
import secrets
from collections.abc import Iterator

from deployments.protocol.events import Arguments, CallStart
from processors.tokens.quotes import StringTracker


class CallSplitter:
    """The masks have seen to the syntax: a call is `{"name": ..., KEY: {...}}`, maybe in a list."""

    def __init__(self, choice: int) -> None:
        self._choice = choice
        self._depth = 0  # of braces alone
        self._strings = StringTracker()
        self._head = ""

    def feed(self, text: str) -> Iterator[CallStart | Arguments]:
        start = 0 if self._depth > 1 else None
        for index, char in enumerate(text):
            before = self._depth
            if not self._strings.advance(char):
                self._depth += (char == "{") - (char == "}")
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
