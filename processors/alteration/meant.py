"""Reads the value that a model writes with no mask. That text need not be JSON."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

# What may come before a value in its first token: the end of a key or of an item, and a bracket.
_BEFORE_VALUE = re.compile(r"""(?:\w*["']?\s*[:,=])?[\s\[]*""")
# In these two, the first group is the value, and the second is what ends it, if it has ended. A
# value may also end as it does in XML or Python, which models use for calls.
_STRING_CONTENT = re.compile(r"""((?:(?!</|'[,)\]}])[^"\\\n\0]|\\.)*)(["\n\0]|</|'.)?""")
_UNQUOTED_VALUE = re.compile(r"((?:[^,\]})\n<\0]|,(?=\d{3}(?!\d))|,$)*)(.)?", re.DOTALL)
# Its groups are a string's content, an unquoted word, and the `:` or `=` that makes it a key.
_SCALAR_OR_KEY = re.compile(r"""(?:"((?:[^"\\]|\\.)*)"|([\w.+-]+))(\s*[:=])?""")

CONTROL = b"\0"  # In the model's text, this stands for a control token.


class MeantValue(NamedTuple):
    """A scalar as the model wrote it with no mask."""

    text: str  # without quotes or escapes
    is_string: bool
    span: tuple[int, int]  # the range of its characters in the model's text
    is_complete: bool


def read_scalar(text: str, is_in_string: bool) -> MeantValue:
    """Reads the first value. `text` starts at or just before the token with its first byte."""
    start = 0
    if not is_in_string and not text[:1].isdigit():  # `1,500` and `12:30` do not start with a key.
        before_value = _BEFORE_VALUE.match(text)
        assert before_value
        start = before_value.end()
        if text.startswith(('"', "'"), start):
            is_in_string, start = True, start + 1
    match = (_STRING_CONTENT if is_in_string else _UNQUOTED_VALUE).match(text, start)
    assert match
    value = _unescaped(match[1]) if is_in_string else match[1].strip()
    return MeantValue(value, is_in_string, match.span(1), is_complete=match[2] is not None)


def _unescaped(content: str) -> str:
    with suppress(ValueError):
        return json.loads(f'"{content}"', strict=False).encode(errors="replace").decode()
    return content


def array_end(text: str) -> int | None:
    """The offset after the array that `text` starts with, or None if that array is still open."""
    depth = 0
    for match in re.finditer(r'"(?:[^"\\]|\\.)*"?|[\[\]]', text):
        depth += {"[": 1, "]": -1}.get(match[0], 0)
        if depth == 0:
            return match.end()
    return None


def scalars_in(text: str) -> list[MeantValue]:
    """The strings and numbers in part of an array, without their keys."""
    values = []
    for match in _SCALAR_OR_KEY.finditer(text):
        content, word, key_separator = match.groups()
        if not key_separator and word not in ("true", "false", "null"):
            value, is_string = _unescaped(content or word or ""), word is None
            values.append(MeantValue(value, is_string, match.span(), is_complete=True))
    return values
