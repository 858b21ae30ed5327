"""Estimates what an ending would do to a document's values, so that cut points can be compared."""

from typing import NamedTuple

from processors.document.endings import Ending
from processors.document.incremental_parser import IncrementalParser
from processors.document.moves import OTHER_RESERVE_TOKENS
from processors.document.parse_state import IN_RAW_TEXT, IN_STRING, OPENED, Frame, ParseState


class RepairEstimate(NamedTuple):
    """What an ending fills in and cuts short.

    A *missing value* is one that the ending has to fill in, and that the model could write instead.
    """

    json_before_value: bytes  # the ending's JSON up to its first missing value, or else all of it
    reserve_tokens: int  # how many tokens the model may need for the missing values
    cost: int  # 1 for each missing value, each unfinished item and a container that is just opened
    edit_ends: list[int]  # the offset in the ending after each value that it cuts short or fills in


def estimate_repair(parser: IncrementalParser, ending: Ending) -> RepairEstimate:
    cost = _count_unfinished_items(ending.start)
    if ending.start.mode is OPENED:
        cost += 1
    json, json_before_value, reserve_tokens, edit_ends = b"", None, 0, []
    for step in ending.steps():
        start, move = step.start, step.move
        tokens_for_value = OTHER_RESERVE_TOKENS if move.endswith(b"[") else step.own_reserve
        if tokens_for_value:
            reserve_tokens += tokens_for_value
            cost += 1
            if json_before_value is None:
                json_before_value = json + b":" if move.startswith(b":") else json
        json += move
        cuts_text = start.mode is IN_STRING or start.mode is IN_RAW_TEXT
        cuts_container = move in (b"]", b"}") and not cuts_text and _can_grow(parser, start.frame)
        if step.own_reserve or cuts_text or cuts_container:
            edit_ends.append(len(json))
    if json_before_value is None:
        json_before_value = json
    return RepairEstimate(json_before_value, reserve_tokens, cost, edit_ends)


def _count_unfinished_items(position: ParseState) -> int:
    """Counts the arrays around the position that are in the middle of an item."""
    frame = position.frame if position.mode is IN_STRING else position.frame.parent
    count = 0
    while frame and frame.parent:
        if not frame.is_object:
            count += 1
        frame = frame.parent
    return count


def _can_grow(parser: IncrementalParser, frame: Frame) -> bool:
    """Whether the schema would allow the open container another member or item."""
    automata = parser.automata
    return any(
        automata.other_slots(alternative) or any(automata.listed_edges(alternative, b""))
        for alternative in frame.alternatives
    )
