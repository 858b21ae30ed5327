"""Finds the points at which a document can be cut, and then be given another ending.

A document can be cut at its start, after an opening bracket, at the end of a value, or inside a
string that may close there. So a number, a key or an enum value is kept whole or not at all.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import (
    AFTER_VALUE,
    IN_ATOM,
    IN_RAW_TEXT,
    IN_STRING,
    OPENED,
    ParseState,
)
from processors.regex.terms import Words
from processors.tokens.quotes import QUOTE, SPACE

_BYTES_THAT_END_AN_ATOM = b",]} \t\r\n"


class CutPoint(NamedTuple):
    """A point in a document, with all that is needed to go on parsing or writing from there."""

    position: ParseState
    size: int  # the number of bytes of the document's JSON before this point
    readings: Any = None  # the state of `processors.notation`, for a call in a model's own syntax


def cut_points_in_token(
    parser: IncrementalParser, position: ParseState, token: bytes
) -> Iterator[tuple[int, ParseState]]:
    """Yields each offset in `token` at which the document can be cut, with the position there.

    `position` is the one before the token. A string is cut only at the end of a token.
    """
    if position.mode is IN_RAW_TEXT or (position.in_string and QUOTE not in token):
        after = parser.parse(position, token)
        if after and may_be_cut(after):
            yield len(token), after
        return
    for offset, byte in enumerate(token):
        ends_atom = position.mode is IN_ATOM and byte in _BYTES_THAT_END_AN_ATOM
        if ends_atom and (after_atom := parser.finish_scalar(position)):
            yield offset, after_atom
        if (after := parser.parse(position, token[offset : offset + 1])) is None:
            return
        position = after
        if byte > SPACE and (position.mode is AFTER_VALUE or position.mode is OPENED):
            yield offset + 1, position


def may_be_cut(position: ParseState) -> bool:
    """Whether the position is in a string or raw text that may end here, and is no enum value."""
    if position.pending or position.mode not in (IN_STRING, IN_RAW_TEXT):
        return False
    terminator = '"' if position.mode is IN_STRING else ""
    return any(
        not isinstance(rest, Words) and rest.matches(terminator) for rest in position.derivatives
    )
