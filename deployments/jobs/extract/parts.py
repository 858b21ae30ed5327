"""Makes the requests for a text, and cuts a text that is too long into overlapping parts.

Only the server knows how many tokens a prompt and its reply take. So a text is first sent whole,
and if it is refused as too long, its two halves are sent, and so on. The refusals are kept among
the replies, so every later run finds the same parts with no request.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Raw

from deployments.jobs.extract.inputs import InputRow
from deployments.jobs.extract.replies import BatchLine, ReplyIndex
from deployments.jobs.extract.schema import ExtractionSchema
from deployments.jobs.tables import encode_json

MAX_PART_CHARS = 1_000_000  # A longer text is cut unasked, to stay below the limit on a body.
MIN_CUT_CHARS = 500  # If so short a text does not fit, then cutting it will not help.
MARGIN_SHARE = 0.1  # A part reaches this share of its length into each of its neighbours.
MAX_MARGIN_CHARS = 1000
TEXT_MESSAGE_INDEX = 1  # The message before it holds the instructions.


class Span(NamedTuple):
    """A place in a row's whole text, in code points."""

    start: int
    end: int


class Part(NamedTuple):
    span: Span
    custom_id: str  # The hash of the request, so a changed request never finds an old reply.
    batch_row: bytes
    reply: BatchLine | None


@dataclass
class PartPlanner:
    schema: ExtractionSchema
    prompt: str
    model: str | None
    max_tokens: int | None
    replies: ReplyIndex

    def parts_of(self, row: InputRow) -> list[Part]:
        """Returns the parts that cover a row, as far as the replies so far tell."""
        if row.error:
            return []
        if row.image_url:
            content = [{"type": "image_url", "image_url": {"url": row.image_url}}]
            return [self._part(Span(0, 0), content, self.schema.for_image, options={})]
        return list(self._text_parts(row.text, Span(0, len(row.text))))

    def _text_parts(self, text: str, core: Span) -> Iterator[Part]:
        span = _with_margins(text, core)
        length = span.end - span.start
        if length <= MAX_PART_CHARS:
            schema = self.schema.for_whole_text if length == len(text) else self.schema.for_part
            # By default, the server would drop the schema from a prompt that nearly fits.
            options = {"sources": [TEXT_MESSAGE_INDEX], "schema_in_prompt": True}
            part = self._part(span, text[span.start : span.end], schema, options)
            if length < MIN_CUT_CHARS or not (part.reply and _says_too_long(part.reply)):
                yield part
                return
        middle = (core.start + core.end) // 2
        yield from self._text_parts(text, Span(core.start, middle))
        yield from self._text_parts(text, Span(middle, core.end))

    def _part(self, span: Span, content: Any, schema: str, options: dict[str, Any]) -> Part:
        named_schema = {"name": "extraction", "schema": Raw(schema.encode())}
        body = {
            "model": self.model,
            "messages": [
                {"role": "system", "content": self.prompt},
                {"role": "user", "content": content},
            ],
            "response_format": {"type": "json_schema", "json_schema": named_schema},
            "temperature": 0,
            "max_tokens": self.max_tokens,
            # The last two are the server's defaults, which a model's config could change.
            "json_options": options
            | {"confidence": True, "on_length": "error", "on_altered": "error"},
        }
        encoded = encode_json(body)
        custom_id = hashlib.sha256(encoded).hexdigest()
        row = {"custom_id": custom_id, "url": "/v1/chat/completions", "body": Raw(encoded)}
        return Part(span, custom_id, encode_json(row), self.replies.find(custom_id))


def _says_too_long(reply: BatchLine) -> bool:
    """Says whether a reply is an error that a shorter text would avoid."""
    code = reply["error"] and reply["error"]["code"]
    if code in ("json_validate_failed", "schema_too_complex"):
        details = reply["response"]["body"]["error"]
        # The second case is the server's limit on matching `x-verbatim` strings against a text.
        return details.get("reason") == "truncated" or details.get("param") == "messages"
    return code in ("context_length_exceeded", "request_too_large", "http_413")


def _with_margins(text: str, core: Span) -> Span:
    """Widens a span by a margin on each side, and then as far as a line's end if one is near."""
    margin = int(min(MARGIN_SHARE * (core.end - core.start), MAX_MARGIN_CHARS))
    start = _break_near(text, range(core.start - margin, core.start - 2 * margin, -1))
    end = _break_near(text, range(core.end + margin, core.end + 2 * margin))
    return Span(max(start, 0), min(end, len(text)))


def _break_near(text: str, offsets: range) -> int:
    """Returns the first of the offsets that follows a line, or else a sentence, or else a word."""
    for separator in ("\n", ". ", "。", " "):
        for offset in offsets:
            if 0 < offset <= len(text) and text.endswith(separator, 0, offset):
                return offset
    return offsets.start
