"""Reads a line of OpenAI's batch input. Its body stays bytes, so no number is ever rounded."""

import hashlib
from typing import NamedTuple

import msgspec
from msgspec import Raw

from deployments.jobs.batch.errors import RowError, excerpt
from deployments.jobs.batch.lines import MAX_LINE, Line

ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")
SCHEMA_FIELDS = (
    "response_format",
    "tools",
    "text",
    "output_config",
    "output_format",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
)
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)

_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Row(NamedTuple):
    custom_id: str
    route: str
    body: bytes
    model: str  # empty if it names none
    group: int  # the same for rows with one model and one schema
    size: int  # of its line
    request_sha256: str  # of what it asks


class BadRow(NamedTuple):
    custom_id: str | None
    error: RowError
    request_sha256: str | None = None  # of its line, if it has a `custom_id`


def parse(line: Line) -> Row | BadRow:
    def bad(code: str, rule: str, custom_id: str | None = None) -> BadRow:
        error = RowError(code, f"Line {line.number}: {rule}.")
        return BadRow(custom_id, error, custom_id and hashlib.sha256(line.text).hexdigest())

    if line.is_too_long:
        return bad("request_too_large", f"it is longer than {MAX_LINE >> 20} MiB")
    try:
        members = _members(line.text.decode())
    except UnicodeError as error:
        return bad("invalid_json_line", f"it is not UTF-8: {error}")
    except UNREADABLE as error:
        return bad("invalid_json_line", f"it is not a JSON object: {error}")
    if not (custom_id := _string(members, "custom_id")):
        return bad("invalid_custom_id", "'custom_id' must be a string, and not empty")
    if "method" in members and _string(members, "method") != "POST":
        return bad("invalid_method", "'method' must be POST", custom_id)
    if (route := _string(members, "url")) not in ROUTES:
        return bad("invalid_url", f"'url' must be one of {', '.join(ROUTES)}", custom_id)
    body = bytes(members.get("body", b""))
    try:
        fields = _members(body)
        request = route.encode() + b" " + msgspec.json.format(body, indent=-1)
    except UNREADABLE:
        return bad("invalid_body", "'body' must be a JSON object", custom_id)
    if fields.get("stream") == Raw(b"true"):
        return bad(
            "unsupported_parameter", "a batch cannot stream, so leave 'stream' out", custom_id
        )
    model = _string(fields, "model")
    group = hash((model, *(bytes(fields[name]) for name in SCHEMA_FIELDS if name in fields)))
    return Row(custom_id, route, body, model, group, line.size, hashlib.sha256(request).hexdigest())


def duplicate(line: Line, custom_id: str) -> BadRow:
    """Its line has no `custom_id`, which belongs to the first row's line."""
    message = f"Line {line.number}: an earlier row has the custom_id '{excerpt(custom_id)}'."
    return BadRow(None, RowError("duplicate_custom_id", message))


def _string(members: dict[str, Raw], name: str) -> str:
    """Empty if the member is absent, or no string."""
    try:
        return msgspec.json.decode(members.get(name, b'""'), type=str)
    except UNREADABLE:
        return ""
