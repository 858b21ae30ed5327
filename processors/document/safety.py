"""The positions that are known to have an ending, with no search. See docs/follower.md."""

from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import (
    in_one_spelling,
    is_endless,
    is_free,
    scalar_variety,
    variety,
)
from processors.document.parse_state import (
    AFTER_VALUE,
    BEFORE_MEMBER,
    IN_ATOM,
    IN_KEY,
    IN_STRING,
    OPENED,
    Frame,
    ParseState,
)
from processors.regex.terms import NOTHING, Words

FEW = 8  # earlier values that a search gets past more cheaply than a term's values are counted


def is_safe(walker: IncrementalParser, position: ParseState) -> bool:
    """False only means that it takes a search to tell."""
    frame, mode = position.frame, position.mode
    if frame.entangled:
        return False
    if mode is AFTER_VALUE or mode is OPENED:
        return not frame.may_repeat
    if mode is IN_STRING or mode is IN_ATOM:
        return _scalar_can_be_new(walker, position)
    if mode is IN_KEY or (frame.is_object and mode is BEFORE_MEMBER):
        return _has_key(walker, position)
    taken = frame.earlier_values().count(b"")
    if not taken and not frame.histories:
        return bool(frame.slots)
    nodes = walker.grammar.graph.nodes
    return any(scalar_variety(nodes[slot.node].scalars) > taken for slot in frame.slots)


def _scalar_can_be_new(walker: IncrementalParser, position: ParseState) -> bool:
    """With more ways to end it than there are earlier values that start like it, one is new."""
    frame, rests, text = position.frame, position.rests, position.text
    if any(map(is_free, rests)):
        return True
    if position.pending:
        return False
    if position.mode is IN_ATOM and not frame.histories and any(rest.nullable for rest in rests):
        return True
    taken = position.earlier().count(text) if frame.histories else 0
    if position.mode is IN_ATOM and frame.histories:  # `1.0` and `10e-1` may yet repeat `1`
        countable = (rest for rest in rests if rest.lowerable or taken > FEW)
        return any(variety(in_one_spelling(rest, text)) > taken for rest in countable)
    if not taken and not frame.diverged and _grammar_is_exact(walker, frame):
        return any(rest is not NOTHING for rest in rests)  # the grammar vouches for it
    is_long = any(history.facts.size > FEW for history in frame.histories)
    countable = (rest for rest in rests if is_long or isinstance(rest, Words))
    return any(variety(rest) > taken for rest in countable)


def _grammar_is_exact(walker: IncrementalParser, frame: Frame) -> bool:
    return all(walker.grammar.graph.nodes[slot.node].scalars.lowerable for slot in frame.slots)


def _has_key(walker: IncrementalParser, position: ParseState) -> bool:
    if position.mode is not IN_KEY:
        in_key = walker.walk(position, b'"')
        return in_key is not None and _has_key(walker, in_key)
    if any(map(is_free, position.rests)):
        return True
    if not position.pending and any(map(is_endless, position.rests)):
        return True
    if position.frame.keys.size > FEW and not position.pending:
        taken = walker.known(position).count(position.text)
        if any(variety(rest) > taken for rest in position.rests):
            return True
    if position.frame.may_repeat or position.is_respelled:
        return False
    start = position.text + position.pending
    return any(any(walker.automata.listed_edges(each, start)) for each in position.frame.readings)
