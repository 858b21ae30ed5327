"""Writes JSON in a notation: the ending of a cut call, or a call of an earlier turn."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from processors.notation.rules import Content, Copy, Pair, Skip
from processors.notation.stacks import Stack
from processors.tokens.quotes import CONTENT, StringTracker


class _Progress(NamedTuple):
    stack: Stack
    offset: int  # in the JSON
    text: bytes


def write(stack: Stack, held: bytes, text: bytes, in_string: bool, to_the_end: bool) -> bytes:
    """What follows, if the JSON goes on with `text`. `held` is the start of an echoed key."""
    text = _without_blanks(text, in_string)
    start = _Progress(stack, 0, b"")
    ways, tried = [iter([start])], set()
    while ways:
        if (progress := next(ways[-1], None)) is None:
            ways.pop()
        elif progress.offset == len(text) and (progress.stack.step is None or not to_the_end):
            return progress.text
        elif progress[:2] not in tried:
            tried.add(progress[:2])
            ways.append(_onward(progress, text, held if progress is start else b""))
    raise ValueError("the notation cannot write this JSON")


def _onward(progress: _Progress, source: bytes, held: bytes) -> Iterator[_Progress]:
    stack, offset, text = progress
    match step := stack.step:
        case str():
            yield from (progress._replace(stack=branch) for branch in stack.branches)
        case Pair(native, meaning):
            meaning = meaning.replace(b" ", b"")
            if source.startswith(meaning, offset):
                yield _Progress(stack.below, offset + len(meaning), text + native)
            elif offset < len(source) and meaning.startswith(source[offset:]):
                yield _Progress(stack, len(source), text)
        case Copy(allowed, repeats):
            size = len(source) - offset - len(source[offset:].lstrip(allowed))
            size = size if repeats else min(size, 1)
            if size or repeats:
                yield _Progress(stack.below, offset + size, text + source[offset : offset + size])
        case Content():
            end, content = _content(step, source, offset)
            below = stack.below.echoing(held + content) if step.is_echoed else stack.below
            yield _Progress(below, end, text + content)
        case Skip(usual=usual):
            yield _Progress(stack.below, offset, text + usual)


def _content(step: Content, source: bytes, offset: int) -> tuple[int, bytes]:
    """Where it ends in `source`, and its text. A notation with escapes has rules for them."""
    pattern = (
        re.compile(b'[^"%b]*' % re.escape(step.barred + step.unwritten)) if step.barred else CONTENT
    )
    found = pattern.match(source, offset)
    assert found
    if step.barred:
        return found.end(), found[0]
    spelled = found[0].decode(errors="surrogateescape")  # it may start inside a character
    return found.end(), json.loads(f'"{spelled}"').encode(errors="surrogateescape")


def _without_blanks(text: bytes, in_string: bool) -> bytes:
    strings = StringTracker()
    if in_string:
        strings.advance('"')
    return bytes(byte for byte in text if strings.advance(chr(byte)) or not chr(byte).isspace())
