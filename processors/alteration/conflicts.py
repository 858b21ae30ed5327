"""Where in a document a rule applies, and whether it is what masked a token."""

from math import inf
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from processors.base_constraint import BaseConstraint
from processors.budget.cut_points import CutPoint
from processors.document.languages import can_be_number
from processors.document.parse_state import (
    AFTER_VALUE,
    BEFORE_MEMBER,
    IN_ATOM,
    IN_KEY,
    IN_STRING,
    OPENED,
    ParseState,
)
from processors.document_matcher import Matcher
from processors.notation.lexicon import token_bytes
from processors.regex.terms import NOTHING, Words
from processors.schema.grammar import Grammar
from processors.schema.graph.lark_lowering import Embedded, alternatives
from processors.schema.graph.nodes import AGAIN
from processors.schema.scalars import numbers
from processors.schema.scalars.strings import STRING
from processors.tokens.quotes import CLOSE_BRACKET

ConflictKind = Literal["value", "more_items", "fewer_items"]  # the last two: what the model wanted

MAX_REMEMBERED = 16  # masked first choices, for each state


class StateRules(NamedTuple):
    """What the rules mean for one state of the table. All rows share it."""

    is_in_scalar: bool
    is_in_ruled_scalar: bool
    hides_conflict: bool  # its forced token must take a step, as the model may want another
    kinds: dict[int, ConflictKind | None]  # by the masked first choice


class RuledNodes(NamedTuple):
    scalars: frozenset[int]
    numbers: frozenset[int]  # those of them that may be a number
    has_any_rule: bool


_ruled_nodes: WeakKeyDictionary[Grammar, RuledNodes] = WeakKeyDictionary()


def ruled_nodes(grammar: Grammar) -> RuledNodes:
    """A list of values is no rule, for the model chooses among them. Nor is `x-verbatim`."""
    if grammar not in _ruled_nodes:
        nodes, any_number = grammar.graph.nodes, alternatives(numbers.number())
        scalars = frozenset(
            index
            for index, node in enumerate(nodes)
            if grammar.is_json and index not in grammar.verbatim
            for part in alternatives(node.scalars)
            if not (isinstance(part, Words | Embedded) or part is STRING or part in any_number)
        )
        ruled_numbers = frozenset(index for index in scalars if can_be_number(nodes[index].scalars))
        _ruled_nodes[grammar] = RuledNodes(
            scalars, ruled_numbers, bool(scalars) or _counts(grammar)
        )
    return _ruled_nodes[grammar]


def _counts(grammar: Grammar) -> bool:
    """Whether an array has a count of items. A list of calls is not the client's array."""
    list_of_calls = grammar.graph.nodes[0].containers if grammar.most_calls else ()
    return any(
        state.low > 1 or state.high < inf or any(edge.next != AGAIN for edge in state.edges)
        for index, state in enumerate(grammar.graph.states)
        if not state.is_object and index not in list_of_calls
    )


def state_rules(matcher: Matcher) -> StateRules:
    state = matcher.state
    if state.rules is None:
        position, constraint = matcher.position, matcher.constraint
        is_ruled = _is_in_ruled_scalar(constraint, position)
        hides = bool(state.forced) and (
            is_ruled or _hides(constraint, matcher.place, state.forced[0])
        )
        state.rules = StateRules(_is_in_scalar(position), is_ruled, hides, {})
    return state.rules


def conflict_kind(matcher: Matcher, masked_token: int) -> ConflictKind | None:
    """None if the token is masked for another reason, such as its layout or its key."""
    kinds = state_rules(matcher).kinds
    if masked_token not in kinds:
        if len(kinds) >= MAX_REMEMBERED:
            kinds.clear()
        kinds[masked_token] = _kind(matcher.constraint, matcher.place, masked_token)
    return kinds[masked_token]


def _is_in_scalar(position: ParseState) -> bool:
    return position.mode is IN_STRING or position.mode is IN_ATOM


def _has_slot(position: ParseState, nodes: frozenset[int]) -> bool:
    """Whether the value that is due, or in progress, may belong to one of the nodes."""
    is_at_key = position.mode is IN_KEY or (
        position.frame.is_object and position.mode in (OPENED, BEFORE_MEMBER)
    )
    return not is_at_key and any(slot.node in nodes for slot in position.frame.slots)


def _is_in_ruled_scalar(constraint: BaseConstraint, position: ParseState) -> bool:
    return _is_in_scalar(position) and _has_slot(position, ruled_nodes(constraint.grammar).scalars)


def _hides(constraint: BaseConstraint, place: CutPoint, forced: int) -> bool:
    """A forced blank or digit rules out a sign. A forced `,` or `]` settles an array's length."""
    text = token_bytes(constraint.vocabulary, forced)
    for byte in text:
        before, following = place.position, constraint.place_after(place, bytes([byte]))
        if following is None:
            return False
        place, frame = following, following.position.frame
        is_next_item = place.position.mode is BEFORE_MEMBER and before.mode is not BEFORE_MEMBER
        is_end = byte == CLOSE_BRACKET and frame.depth < before.frame.depth
        if (is_next_item and not frame.is_object) or is_end:
            return True
    ruled_numbers = ruled_nodes(constraint.grammar).numbers
    starts_number = text.endswith(b" ") or place.position.mode is IN_ATOM
    return starts_number and _has_slot(place.position, ruled_numbers)


def _kind(constraint: BaseConstraint, place: CutPoint, token: int) -> ConflictKind | None:
    """Reads the token a byte at a time, up to the first that the schema has no room for."""
    ruled = ruled_nodes(constraint.grammar).scalars
    if token in constraint.vocabulary.end_tokens:
        return "value" if _is_in_ruled_scalar(constraint, place.position) else None
    for byte in token_bytes(constraint.vocabulary, token):
        before = place.position
        following = _place_after(constraint, place, byte)
        if following is None:
            if byte == CLOSE_BRACKET and _is_between_items(constraint, before):
                return "fewer_items"
            return "value" if _has_slot(before, ruled) else None
        place, position = following, following.position
        if _is_in_scalar(position) and all(rest is NOTHING for rest in position.rests):
            return "value" if _has_slot(position, ruled) else None
        if position.mode is BEFORE_MEMBER and not (
            position.frame.is_object or position.frame.slots
        ):
            return "more_items"
    return "value" if _is_in_ruled_scalar(constraint, place.position) else None


def _place_after(constraint: BaseConstraint, place: CutPoint, byte: int) -> CutPoint | None:
    """The walker expects text that the masks have allowed, and this text they have not."""
    frame = place.position.frame
    if frame.parent is None and not place.position.in_string and byte in b",]}":
        return None
    try:
        return constraint.place_after(place, bytes([byte]))
    except ValueError:  # as for a byte that is no UTF-8, or an unknown escape
        return None


def _is_between_items(constraint: BaseConstraint, position: ParseState) -> bool:
    settled = constraint.walker.settle(position)
    return settled is not None and settled.mode is AFTER_VALUE and not settled.frame.is_object
