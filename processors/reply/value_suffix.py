"""Whether a token that the model wished for would have meant the value that was written."""

import json
import re
from typing import NamedTuple

from processors.reply.typography import with_plain_marks

_PUNCTUATION = b' \t\r\n:,[{"'
_GOES_ON = re.compile(rb"[\w.+-]")  # with a number or a literal


class ValueSuffix(NamedTuple):
    """A value, from the start of one of its tokens on."""

    lead: bytes | None  # what comes before the content, up to a string's quote. None within it
    content: bytes
    closer: bytes | None  # a string's quote. None for an atom or raw text

    def is_spelled_by(self, token: bytes) -> bool:
        """Letter for letter, whatever follows the value."""
        text = (self.lead or b"") + self.content
        if len(token) <= len(text):
            return text.startswith(token) and bool(token or not text)
        return token.startswith(text) and self._ends(token[len(text) :])

    def is_meant_by(self, token: bytes) -> bool:
        """But for case, escapes, typography, and the blanks and punctuation that open it."""
        content = self.content
        if self.lead is not None:
            if content == b"null" and self.closer is None and b'"' in token:
                return False
            if token and not token.lstrip(_PUNCTUATION):
                return True
            token, content = token.lstrip(_PUNCTUATION), content.lstrip(_PUNCTUATION)
        spellings = (content, _escaped(content)) if b"\\" in token else (content,)
        return any(
            ValueSuffix(None, _folded(each), self.closer).is_spelled_by(_folded(token))
            for each in spellings
        )

    def _ends(self, text: bytes) -> bool:
        return text.startswith(self.closer) if self.closer else not _GOES_ON.match(text)


def _folded(text: bytes) -> bytes:
    lowered = with_plain_marks(text).decode(errors="surrogateescape").lower()
    return lowered.encode(errors="surrogateescape")


def _escaped(content: bytes) -> bytes:
    """With each character beyond ASCII as its escape."""
    text = content.decode(errors="replace")
    return "".join(each if each.isascii() else json.dumps(each)[1:-1] for each in text).encode()


def remainder(text: bytes, start: int, end: int, offset: int, is_json: bool = True) -> ValueSuffix:
    """Of the value `text[start:end]`, for the token at `offset`."""
    is_string = is_json and text.startswith(b'"', start)
    first, last = start + is_string, end - is_string
    lead = text[offset:first] if offset <= first else None
    return ValueSuffix(lead, text[max(first, offset) : last], b'"' if is_string else None)
