"""Reads the value that a model writes with no mask. That text need not be JSON."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

# What may come before a value in its first token: the end of a key or of an item, and a bracket.
_LEAD = re.compile(r"""(?:\w*["']?\s*[:,=])?[\s\[]*""")
_STRING = re.compile(r"""((?:(?!</|'[,)\]}])[^"\\\n\0]|\\.)*)(["\n\0]|</|'.)?""")
_BARE = re.compile(r"((?:[^,\]})\n<\0]|,(?=\d{3}(?!\d))|,$)*)(.)?", re.DOTALL)
_SCALARS = re.compile(r"""(?:"((?:[^"\\]|\\.)*)"|([\w.+-]+))(\s*[:=])?""")

CONTROL = b"\0"  # stands for a control token


class Meant(NamedTuple):
    text: str  # without quotes or escapes
    is_string: bool
    span: tuple[int, int]  # of its characters in the model's text
    is_complete: bool


def read_scalar(text: str, is_in_string: bool) -> Meant:
    """`text` starts at the token with the value's first character, or just before it."""
    start = 0
    if not is_in_string:
        lead = _LEAD.match(text)
        assert lead
        is_number_first = text[:1].isdigit()  # as in `1,500` and `12:30`
        start = 0 if is_number_first else lead.end()
        if is_in_string := text[start : start + 1] in ('"', "'"):
            start += 1
    match = (_STRING if is_in_string else _BARE).match(text, start)
    assert match
    value = _unescaped(match[1]) if is_in_string else match[1].strip()
    return Meant(value, is_in_string, match.span(1), match[2] is not None)


def _unescaped(content: str) -> str:
    with suppress(ValueError):
        return json.loads(f'"{content}"', strict=False).encode(errors="replace").decode()
    return content


def array_end(text: str) -> int | None:
    """Where the array ends that `text` starts with."""
    depth = 0
    for match in re.finditer(r'"(?:[^"\\]|\\.)*"?|[\[\]]', text):
        depth += {"[": 1, "]": -1}.get(match[0], 0)
        if depth == 0:
            return match.end()
    return None


def scalars_in(text: str) -> list[Meant]:
    """The strings and numbers in part of an array, without their keys."""
    return [
        Meant(_unescaped(match[1] or match[2] or ""), match[2] is None, match.span(), True)
        for match in _SCALARS.finditer(text)
        if not match[3] and match[2] not in ("true", "false", "null")
    ]
