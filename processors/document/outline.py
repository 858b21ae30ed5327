"""Locates each value in a document's text: its JSON pointer, and its span in bytes."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from processors.schema.source.pointers import escape_step

_LEXEME = re.compile(rb'"(?:[^"\\]++|\\.)*+(")?|[\[\]{},]|[\w.+-]+', re.DOTALL)


class Value(NamedTuple):
    pointer: str
    start: int
    end: int
    is_scalar: bool


@dataclass
class _Container:
    pointer: str
    start: int
    index: int | None  # the current item's index, or None in an object
    key: str | None = None  # the current member's key

    def next_pointer(self) -> str:
        return f"{self.pointer}/{escape_step(self.key if self.index is None else self.index)}"


def outline(text: bytes) -> Iterator[Value]:
    """Yields the values in the order in which they end. `text` is JSON, or a prefix of JSON."""
    stack: list[_Container] = []
    for match in _LEXEME.finditer(text):
        lexeme, inner = match[0], stack[-1] if stack else None
        if lexeme.startswith(b'"') and not match[1]:
            return  # The text ends inside this string.
        if lexeme in (b"[", b"{"):
            pointer = inner.next_pointer() if inner else ""
            stack.append(_Container(pointer, match.start(), 0 if lexeme == b"[" else None))
        elif inner is None:
            yield Value("", match.start(), match.end(), is_scalar=True)
        elif lexeme in (b"]", b"}"):
            yield Value(stack.pop().pointer, inner.start, match.end(), is_scalar=False)
        elif lexeme == b",":
            inner.key = None
            if inner.index is not None:
                inner.index += 1
        elif inner.index is None and inner.key is None:
            inner.key = json.loads(lexeme)
        else:
            yield Value(inner.next_pointer(), match.start(), match.end(), is_scalar=True)
