"""Finds the value that a conflict belongs to, in the JSON text of its document."""

from processors.document.incremental_parser import IncrementalParser
from processors.document.outline import Value, outline
from processors.schema.layout import MAX_DEPTH


def scalar_at(text: bytes, offset: int) -> Value | None:
    """The scalar that is in progress at the offset, or else the next one."""
    return next((value for value in outline(text) if value.is_scalar and value.end >= offset), None)


def open_array(parser: IncrementalParser, head: bytes) -> Value | None:
    """The innermost array that is still open at the end of `head`, the start of a document."""
    state = parser.parse(parser.start, head)
    # `outline` gives only values that end, and it lets a bracket close an object too.
    closed = head + (b'"' if state and state.in_string else b"") + b"]" * MAX_DEPTH
    still_open = (value for value in outline(closed) if value.end > len(head))
    return next((value for value in still_open if closed[value.start] == ord("[")), None)
