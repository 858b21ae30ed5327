"""Splits the JSON of calls, as it arrives, into names and the text of arguments."""

import json
import secrets
from collections.abc import Iterator

from deployments.protocol.events import Arguments, CallStart
from processors.tokens.quotes import StringTracker

_IN_CALL, _IN_ARGUMENTS = 1, 2  # depths of braces


class CallSplitter:
    """The masks guarantee the syntax: each call is `{"name": ..., KEY: {...}}`, maybe in a list."""

    def __init__(self, choice: int) -> None:
        self._choice = choice
        self._depth = 0  # counts braces, and not square brackets
        self._strings = StringTracker()
        self._head = ""  # the call's text before its arguments

    def feed(self, text: str) -> Iterator[CallStart | Arguments]:
        arguments_start = 0 if self._depth >= _IN_ARGUMENTS else None
        for index, char in enumerate(text):
            before = self._depth
            if not self._strings.advance(char) and char in "{}":
                self._depth += 1 if char == "{" else -1
            if self._depth == _IN_CALL and before <= _IN_CALL:
                self._head += char
            elif (before, self._depth) == (_IN_CALL, _IN_ARGUMENTS):
                # A dummy value and a brace make the head a whole object.
                name, self._head = json.loads(self._head + "0}")["name"], ""
                yield CallStart(self._choice, f"call_{secrets.token_hex(12)}", name)
                arguments_start = index
            elif (before, self._depth) == (_IN_ARGUMENTS, _IN_CALL):
                yield Arguments(self._choice, text[arguments_start : index + 1])
                arguments_start = None
            elif not self._depth:
                self._head = ""
        if arguments_start is not None:
            yield Arguments(self._choice, text[arguments_start:])
