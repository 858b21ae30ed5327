"""Recognizes *safe* positions, which are known to have an ending without a search.

docs/follower.md gives the argument.
"""

from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import (
    in_one_spelling,
    is_free,
    min_cardinality,
    min_scalar_cardinality,
    stays_infinite,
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

# With at most this many earlier values, a search is cheaper than counting a regex's members.
FEW_SEEN_VALUES = 8


def is_safe(parser: IncrementalParser, position: ParseState) -> bool:
    """True means that the position has an ending. False means that only a search can tell."""
    frame, mode = position.frame, position.mode
    if frame.has_coupled_slots:
        return False
    if mode is AFTER_VALUE or mode is OPENED:
        return not frame.may_repeat
    if mode is IN_STRING or mode is IN_ATOM:
        return _scalar_can_be_new(parser, position)
    if mode is IN_KEY or (frame.is_object and mode is BEFORE_MEMBER):
        return _key_can_be_new(parser, position)
    seen = frame.earlier_values().count(b"")
    if not seen and not frame.histories:
        return bool(frame.slots)
    nodes = parser.grammar.graph.nodes
    return any(min_scalar_cardinality(nodes[slot.node].scalars) > seen for slot in frame.slots)


def _scalar_can_be_new(parser: IncrementalParser, position: ParseState) -> bool:
    """A scalar can be new if it has more ways to end than earlier values that start like it."""
    frame, derivatives, text = position.frame, position.derivatives, position.text
    if any(map(is_free, derivatives)):
        return True
    if position.pending:
        return False
    is_atom = position.mode is IN_ATOM
    if is_atom and not frame.histories and any(each.nullable for each in derivatives):
        return True
    seen = position.earlier().count(text) if frame.histories else 0
    if is_atom and frame.histories:  # `1.0` and `10e-1` repeat `1`, so count one spelling.
        countable = (each for each in derivatives if each.lowerable or seen > FEW_SEEN_VALUES)
        return any(min_cardinality(in_one_spelling(each, text)) > seen for each in countable)
    if not seen and not frame.diverged and _grammar_is_exact(parser, frame):
        return any(each is not NOTHING for each in derivatives)  # The grammar allows no dead end.
    has_many_items = any(history.facts.size > FEW_SEEN_VALUES for history in frame.histories)
    countable = (each for each in derivatives if has_many_items or isinstance(each, Words))
    return any(min_cardinality(each) > seen for each in countable)


def _grammar_is_exact(parser: IncrementalParser, frame: Frame) -> bool:
    return all(parser.grammar.graph.nodes[slot.node].scalars.lowerable for slot in frame.slots)


def _key_can_be_new(parser: IncrementalParser, position: ParseState) -> bool:
    if position.mode is not IN_KEY:
        in_key = parser.parse(position, b'"')
        return in_key is not None and _key_can_be_new(parser, in_key)
    if any(map(is_free, position.derivatives)):
        return True
    if not position.pending and any(map(stays_infinite, position.derivatives)):
        return True
    if position.frame.unlisted_keys.size > FEW_SEEN_VALUES and not position.pending:
        seen = parser.known_strings(position).count(position.text)
        if any(min_cardinality(each) > seen for each in position.derivatives):
            return True
    if position.frame.may_repeat or position.is_respelled:
        return False
    start = position.text + position.pending
    listed_edges = parser.automata.listed_edges
    return any(any(listed_edges(each, start)) for each in position.frame.alternatives)
