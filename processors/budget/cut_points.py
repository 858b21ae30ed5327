"""The places at which a document can be broken off, and what ending it there would take.

A place is the document's start, the end of a value, or the inside of a string that may close there.
So a number, a key or a listed word is kept whole or not at all.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from processors.document.endings import Ending
from processors.document.incremental_parser import IncrementalParser
from processors.document.moves import OTHER_RESERVE
from processors.document.parse_state import (
    AFTER_VALUE,
    IN_ATOM,
    IN_RAW_TEXT,
    IN_STRING,
    OPENED,
    Frame,
    ParseState,
)
from processors.regex.terms import Words
from processors.tokens.quotes import QUOTE, SPACE

_AFTER_AN_ATOM = b",]} \t\r\n"


class CutPoint(NamedTuple):
    position: ParseState
    size: int  # of the document's JSON before it, in bytes
    readings: Any = None  # of a notation, if the document is written in one


class RepairEstimate(NamedTuple):
    """What an ending means for the document's values."""

    lead: bytes  # its text before the first value that the model might write
    reserve: int  # tokens that such values may need
    harm: int  # those values, and the items that it breaks off
    edits: list[int]  # where in its text each value ends that it cuts short or fills in


def places_in(
    walker: IncrementalParser, position: ParseState, token: bytes
) -> Iterator[tuple[int, ParseState]]:
    """Each with how many of the token's bytes come before it."""
    if position.mode is IN_RAW_TEXT or (position.in_string and QUOTE not in token):
        after = walker.walk(position, token)
        if after and may_be_cut(after):
            yield len(token), after
        return
    for index, byte in enumerate(token):
        is_atom_over = position.mode is IN_ATOM and byte in _AFTER_AN_ATOM
        if is_atom_over and (settled := walker.settle(position)):
            yield index, settled
        if (after := walker.walk(position, token[index : index + 1])) is None:
            return
        position = after
        if byte > SPACE and (position.mode is AFTER_VALUE or position.mode is OPENED):
            yield index + 1, position


def may_be_cut(position: ParseState) -> bool:
    if position.pending or position.mode not in (IN_STRING, IN_RAW_TEXT):
        return False
    closer = '"' if position.mode is IN_STRING else ""
    return any(not isinstance(rest, Words) and rest.matches(closer) for rest in position.rests)


def outlook(walker: IncrementalParser, ending: Ending) -> RepairEstimate:
    text, lead, reserve, edits = b"", None, 0, []
    harm = _broken_items(ending.start) + (ending.start.mode is OPENED)
    for step in ending.steps():
        start, move = step.start, step.move
        wanted = OTHER_RESERVE if move.endswith(b"[") else step.own_reserve
        if wanted and lead is None:
            lead = text + b":" * move.startswith(b":")
        text += move
        reserve, harm = reserve + wanted, harm + bool(wanted)
        is_cut_text = start.mode is IN_STRING or start.mode is IN_RAW_TEXT
        closes_early = move in (b"]", b"}") and not is_cut_text and _can_grow(walker, start.frame)
        if step.own_reserve or is_cut_text or closes_early:
            edits.append(len(text))
    return RepairEstimate(text if lead is None else lead, reserve, harm, edits)


def _broken_items(position: ParseState) -> int:
    """How many of the arrays around here are in the middle of an item."""
    frame = position.frame if position.mode is IN_STRING else position.frame.parent
    count = 0
    while frame and frame.parent:
        count += not frame.is_object
        frame = frame.parent
    return count


def _can_grow(walker: IncrementalParser, frame: Frame) -> bool:
    automata = walker.automata
    return any(
        automata.other_slots(reading) or any(automata.listed_edges(reading, b""))
        for reading in frame.readings
    )
