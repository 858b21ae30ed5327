"""Tells whether a token that the model did not get to write would have meant the same value."""

import json
import re
from typing import NamedTuple

from processors.reply.typography import with_plain_marks

_OPENING_PUNCTUATION = b' \t\r\n:,[{"'
_CONTINUES_AN_ATOM = re.compile(rb"[\w.+-]")


class ValueSuffix(NamedTuple):
    """The text of a written value, from the start of one of its tokens to the value's end."""

    # The text before the content, with a string's opening quote. None if we start in the content.
    lead: bytes | None
    content: bytes
    is_string: bool  # False for a number, a literal or raw text, which have no closing quote

    def is_spelled_by(self, token: bytes) -> bool:
        """Whether the token agrees with this text byte for byte, whatever follows the value."""
        text = (self.lead or b"") + self.content
        if len(token) <= len(text):
            return text.startswith(token) and bool(token or not text)
        return token.startswith(text) and self._ends_the_value(token[len(text) :])

    def is_meant_by(self, token: bytes) -> bool:
        """Like `is_spelled_by`, but ignores case, escapes, typography and opening punctuation."""
        content = self.content
        if self.lead is not None:
            if content == b"null" and not self.is_string and b'"' in token:
                return False
            if token and not token.lstrip(_OPENING_PUNCTUATION):
                return True
            token = token.lstrip(_OPENING_PUNCTUATION)
            content = content.lstrip(_OPENING_PUNCTUATION)
        spellings = (content, _escape_non_ascii(content)) if b"\\" in token else (content,)
        return any(
            ValueSuffix(None, _normalize(each), self.is_string).is_spelled_by(_normalize(token))
            for each in spellings
        )

    def _ends_the_value(self, text: bytes) -> bool:
        return text.startswith(b'"') if self.is_string else not _CONTINUES_AN_ATOM.match(text)


def _normalize(text: bytes) -> bytes:
    lowered = with_plain_marks(text).decode(errors="surrogateescape").lower()
    return lowered.encode(errors="surrogateescape")


def _escape_non_ascii(content: bytes) -> bytes:
    text = content.decode(errors="replace")
    return "".join(each if each.isascii() else json.dumps(each)[1:-1] for each in text).encode()


def suffix_at(text: bytes, start: int, end: int, offset: int, *, is_json: bool) -> ValueSuffix:
    """The suffix of the value `text[start:end]`, for the token that starts at `offset`."""
    is_string = is_json and text.startswith(b'"', start)
    content_start, content_end = (start + 1, end - 1) if is_string else (start, end)
    lead = text[offset:content_start] if offset <= content_start else None
    return ValueSuffix(lead, text[max(content_start, offset) : content_end], is_string)
