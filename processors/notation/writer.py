"""Converts JSON to a notation's text. It is the inverse of `transcriber.py`.

It writes the ending of a call that the budget cut short, and the calls of earlier turns in a
prompt. The method is a depth-first search for a path through the rules that emits the given JSON.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from processors.notation.rules import FixedText, IgnoredBytes, SameBytes, StringContent
from processors.notation.stacks import StepStack
from processors.tokens.quotes import STRING_CONTENT, StringTracker


class _SearchState(NamedTuple):
    stack: StepStack
    offset: int  # how many bytes of the JSON have been converted
    output: bytes  # their text in the notation


def write(
    stack: StepStack, key_prefix: bytes, json_text: bytes, in_string: bool, to_the_end: bool
) -> bytes:
    """Returns the notation's text for `json_text`, continuing from the steps on `stack`.

    `key_prefix` is what the model has already written of a captured key, and `in_string` says
    whether `json_text` starts inside a string. With `to_the_end`, the calls must be complete after
    it. Raises ValueError if the notation has no text for this JSON.
    """
    json_text = _without_whitespace(json_text, in_string)
    start = _SearchState(stack, 0, b"")
    pending, visited = [iter([start])], set()
    while pending:
        if (state := next(pending[-1], None)) is None:
            pending.pop()
        elif state.offset == len(json_text) and (state.stack.step is None or not to_the_end):
            return state.output
        elif (state.stack, state.offset) not in visited:
            visited.add((state.stack, state.offset))
            pending.append(_successors(state, json_text, key_prefix if state is start else b""))
    raise ValueError("the notation cannot write this JSON")


def _successors(state: _SearchState, json_text: bytes, key_prefix: bytes) -> Iterator[_SearchState]:
    """Yields each way in which the step on top of the stack can emit the next part of the JSON."""
    stack, offset, output = state
    match step := stack.step:
        case str():
            yield from (state._replace(stack=expanded) for expanded in stack.expansions)
        case FixedText(native, emitted):
            emitted = emitted.replace(b" ", b"")
            if json_text.startswith(emitted, offset):
                yield _SearchState(stack.below, offset + len(emitted), output + native)
            elif offset < len(json_text) and emitted.startswith(json_text[offset:]):
                # The JSON stops partway through this step's, so none of the step's text is written.
                yield _SearchState(stack, len(json_text), output)
        case SameBytes(allowed, repeats):
            run_length = len(json_text) - offset - len(json_text[offset:].lstrip(allowed))
            end = offset + (run_length if repeats else min(run_length, 1))
            if end > offset or repeats:
                yield _SearchState(stack.below, end, output + json_text[offset:end])
        case StringContent():
            end, content = _take_content(step, json_text, offset)
            below = stack.below
            if step.is_captured:
                below = below.with_backreference(key_prefix + content)
            yield _SearchState(below, end, output + content)
        case IgnoredBytes(default=default):
            yield _SearchState(stack.below, offset, output + default)


def _take_content(step: StringContent, json_text: bytes, offset: int) -> tuple[int, bytes]:
    """Returns the offset at which the step's content ends in the JSON, and that content's text."""
    if step.forbidden:
        # The string is quoted. Its escapes have steps of their own, so stop at the first one.
        unescaped = re.compile(b'[^"%b]*' % re.escape(step.forbidden + step.escaped_on_write))
        found = unescaped.match(json_text, offset)
        assert found
        return found.end(), found[0]
    found = STRING_CONTENT.match(json_text, offset)
    assert found
    escaped_text = found[0].decode(errors="surrogateescape")  # It may start inside a character.
    return found.end(), json.loads(f'"{escaped_text}"').encode(errors="surrogateescape")


def _without_whitespace(json_text: bytes, in_string: bool) -> bytes:
    """Removes the whitespace outside strings."""
    strings = StringTracker()
    if in_string:
        strings.advance('"')
    return bytes(b for b in json_text if strings.advance(chr(b)) or not chr(b).isspace())
