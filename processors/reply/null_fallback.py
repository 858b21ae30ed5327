"""Replaces an `x-verbatim` value that the model did not mean with null, where null is allowed.

A model that finds nothing to copy still opens a string, in order to write `"unknown"`. The masks
then leave it only pieces of the request's text, and whichever it takes is wrong. The same happens
with a number that the model has worked out, and that the text does not hold.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from processors.base_constraint import BaseConstraint
from processors.budget.backtrack import Backtrack
from processors.document.cut_points import CutPoint
from processors.document.parse_state import IN_ATOM, IN_STRING
from processors.regex.terms import NOTHING
from processors.reply.segments import DocumentSegmentMatcher
from processors.reply.tokens import SampledToken
from processors.reply.typography import is_whole_utf8
from processors.reply.value_suffix import ValueSuffix
from processors.tokens.quotes import closing_quote

_NUMBER_START = re.compile(rb"-?[0-9]*\Z")
_AFTER_A_NUMBER = re.compile(rb"[^\w.+-]")


class _MaskedChoice(NamedTuple):
    """A first choice of the model that was masked inside a value."""

    offset: int  # in the value's content
    text: bytes
    removed_probability: float  # of all the tokens that were masked at that step


@dataclass
class _OpenValue:
    """An `x-verbatim` value that is in progress, and that could be null instead."""

    first_token: int  # the index in the reply of the token that opens it
    prefix: bytes  # the part of that token that comes before the value
    json_start: int  # the value's offset in the document's JSON
    content: bytes  # the text since the opening quote, or since the start of a number
    is_string: bool
    # These are not judged yet, because the content is still shorter than they are.
    masked_choices: list[_MaskedChoice] = field(default_factory=list)


class VerbatimNullFallback:
    """Watches one reply for `x-verbatim` values in which the masks overrule the model."""

    def __init__(self) -> None:
        self._value: _OpenValue | None = None

    @property
    def held_from(self) -> int | None:
        """The index of the first token that may still be taken back, if there is one."""
        return self._value.first_token if self._value else None

    def reset(self) -> None:
        """Forgets the value in progress, after a backtrack."""
        self._value = None

    def check(
        self, document: DocumentSegmentMatcher, sampled: SampledToken, index: int
    ) -> Backtrack | None:
        """Returns a backtrack to null if the token shows that the model meant another value.

        Call it before `document` takes the token, which is at `index` in the reply.
        """
        matcher, effect = document.matcher, sampled.mask_effect
        texts = matcher.constraint.vocabulary.tokens
        text = texts[sampled.token]
        masked = None
        if effect and effect.is_first_choice_masked:
            masked = _MaskedChoice(0, texts[effect.first_choice], effect.removed_probability)
        if value := self._value:
            if masked is not None:
                value.masked_choices.append(masked._replace(offset=len(value.content)))
            value.content += text
            end = _content_end(value, text)
            if overruled := _overruled_choice(value, end):
                return Backtrack(
                    kept_tokens=value.first_token,
                    text=value.prefix + b"null",
                    document_start=document.start,
                    model_json_end=value.json_start,
                    edit_ends=[value.json_start + len(b"null")],
                    kept_bytes=len(value.prefix),
                    probability=overruled.removed_probability,
                )
            if end is None:
                return None
        self._value = value = _value_opened_by(matcher.constraint, matcher.point, text, index)
        if value and not value.is_string and masked is not None:
            value.masked_choices.append(masked)  # A number has no opening quote.
        return None


def _content_end(value: _OpenValue, token: bytes) -> int | None:
    """Where the value's content ends, or None if the value goes on after `token`."""
    if value.is_string:
        return closing_quote(value.content) if b'"' in token else None
    after = _AFTER_A_NUMBER.search(value.content)
    return after.start() if after else None


def _overruled_choice(value: _OpenValue, end: int | None) -> _MaskedChoice | None:
    """Returns a masked first choice that meant something else than the content in its place.

    A choice is judged, and then dropped, once the content covers its length or has ended.
    """
    content = value.content[:end]
    if end is None and not is_whole_utf8(content):
        return None
    due = [
        choice
        for choice in value.masked_choices
        if end is not None or choice.offset + len(choice.text) <= len(content)
    ]
    value.masked_choices = [choice for choice in value.masked_choices if choice not in due]
    for choice in due:
        suffix = ValueSuffix(
            None if choice.offset else b"", content[choice.offset :], value.is_string
        )
        if not suffix.is_meant_by(choice.text):
            return choice
    return None


def _value_opened_by(
    constraint: BaseConstraint, point: CutPoint, token: bytes, index: int
) -> _OpenValue | None:
    """The value that the token opens at `point`, if that value must be either a copy or null."""
    prefix, first_byte, content = token.rpartition(b'"')
    is_string = bool(first_byte)
    if not is_string:
        number = _NUMBER_START.search(token)
        assert number
        prefix, first_byte, content = token[: number.start()], number[0][:1], number[0]
    before = constraint.point_after(point, prefix) if first_byte else None
    if before is None or before.position.in_string or before.position.mode is IN_ATOM:
        return None
    after, frame = constraint.point_after(before, first_byte), before.position.frame
    if not after or after.position.mode is not (IN_STRING if is_string else IN_ATOM):
        return None
    if after.size != before.size + 1:
        return None  # In a model's own call syntax, a quote may be part of the content.
    if frame.histories:
        return None  # In an array of unique items, null could repeat an earlier item.
    for slot in frame.slots:
        node = constraint.grammar.verbatim.get(slot.node)
        if not node or not node.others.matches("null"):
            return None
        if not is_string and node.numbers is NOTHING:
            return None
    if not constraint.point_after(before, b"null"):
        return None
    return _OpenValue(index, prefix, before.size, content, is_string)
