"""Parses a line of OpenAI's batch input format into a row.

A request's body is kept as bytes and never re-encoded, so none of its numbers is rounded.
"""

import hashlib
from typing import NamedTuple

import msgspec
from msgspec import Raw

from deployments.jobs.batch.errors import RowError, printable_excerpt
from deployments.jobs.batch.line_reader import MAX_LINE_BYTES, InputLine

ROUTES = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/systemone",
)
# The request fields that can hold a constraint, in any dialect.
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
JSON_DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class RequestRow(NamedTuple):
    """An input row that can be sent to the server."""

    custom_id: str
    route: str
    body: bytes
    model: str  # Empty if the body names no model.
    group_key: int  # Equal for rows that have the same model and the same constraint.
    size_bytes: int  # The size of the row's line in the input.
    request_sha256: str  # The hash of the route and the body, by which a changed row is detected.


class InvalidRow(NamedTuple):
    """An input row that cannot be sent, and gets an error line in the output."""

    custom_id: str | None
    error: RowError
    request_sha256: str | None = None  # The hash of the whole line, if the row has a `custom_id`.


def parse_row(line: InputLine) -> RequestRow | InvalidRow:
    def invalid(code: str, reason: str, custom_id: str | None = None) -> InvalidRow:
        error = RowError(code, f"Line {line.number}: {reason}.")
        line_sha256 = hashlib.sha256(line.text).hexdigest() if custom_id else None
        return InvalidRow(custom_id, error, line_sha256)

    if line.is_too_long:
        return invalid("request_too_large", f"it is longer than {MAX_LINE_BYTES >> 20} MiB")
    try:
        members = _decode_members(line.text.decode())
    except UnicodeError as error:
        return invalid("invalid_json_line", f"it is not UTF-8: {error}")
    except JSON_DECODE_ERRORS as error:
        return invalid("invalid_json_line", f"it is not a JSON object: {error}")
    if not (custom_id := _string_member(members, "custom_id")):
        return invalid("invalid_custom_id", "'custom_id' must be a string, and not empty")
    if "method" in members and _string_member(members, "method") != "POST":
        return invalid("invalid_method", "'method' must be POST", custom_id)
    url = _string_member(members, "url")
    route = url if url in ROUTES else "/v1" + url  # Azure's batch files leave the prefix out.
    if route not in ROUTES:
        return invalid("invalid_url", f"'url' must be one of {', '.join(ROUTES)}", custom_id)
    body = bytes(members.get("body", b""))
    try:
        fields = _decode_members(body)
        compact_body = msgspec.json.format(body, indent=-1)
    except JSON_DECODE_ERRORS:
        return invalid("invalid_body", "'body' must be a JSON object", custom_id)
    if fields.get("stream") == Raw(b"true"):
        return invalid(
            "unsupported_parameter", "a batch cannot stream, so leave 'stream' out", custom_id
        )
    model = _string_member(fields, "model")
    constraints = (bytes(fields[name]) for name in SCHEMA_FIELDS if name in fields)
    return RequestRow(
        custom_id=custom_id,
        route=route,
        body=body,
        model=model,
        group_key=hash((model, *constraints)),
        size_bytes=line.size_bytes,
        request_sha256=hashlib.sha256(route.encode() + b" " + compact_body).hexdigest(),
    )


def duplicate_id_row(line: InputLine, custom_id: str) -> InvalidRow:
    """Returns the error for a row that repeats an earlier row's `custom_id`.

    The error line gets no `custom_id`, so that each one appears only once in the output.
    """
    shown_id = printable_excerpt(custom_id)
    message = f"Line {line.number}: an earlier row has the custom_id '{shown_id}'."
    return InvalidRow(None, RowError("duplicate_custom_id", message))


def _string_member(members: dict[str, Raw], name: str) -> str:
    """Returns the member's value, or an empty string if it is absent or is not a string."""
    try:
        return msgspec.json.decode(members.get(name, b'""'), type=str)
    except JSON_DECODE_ERRORS:
        return ""
