"""Finds where in a document a rule applies, and whether a rule is what masked a token."""

from math import inf
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from processors.base_constraint import BaseConstraint
from processors.document.cut_points import CutPoint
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
from processors.matcher import Matcher
from processors.notation.control_tokens import token_bytes
from processors.regex.terms import NOTHING, Words
from processors.schema.grammar import Grammar
from processors.schema.graph.lark_builder import Embedded, alternatives
from processors.schema.graph.nodes import AGAIN
from processors.schema.scalars import numbers
from processors.schema.scalars.strings import STRING
from processors.tokens.quotes import CLOSE_BRACKET

# The model wanted another scalar, or more or fewer items than an array may have.
ConflictKind = Literal["value", "more_items", "fewer_items"]

MAX_CACHED_KINDS_PER_STATE = 16


class StateRules(NamedTuple):
    """What the rules mean for one state of the table. All the requests in that state share it."""

    is_in_scalar: bool
    is_in_ruled_scalar: bool
    hides_conflict: bool  # Its forced token must take a step, as the model may want another.
    kinds: dict[int, ConflictKind | None]  # the results of `conflict_kind`, by the masked token


class RuledNodes(NamedTuple):
    """The nodes of a grammar's graph whose values have a rule."""

    scalars: frozenset[int]
    numbers: frozenset[int]  # those of `scalars` that may be a number
    has_any_rule: bool  # whether the grammar has such a node, or an array with a count of items


_RULED_NODES_CACHE: WeakKeyDictionary[Grammar, RuledNodes] = WeakKeyDictionary()


def ruled_nodes(grammar: Grammar) -> RuledNodes:
    """An enum is not a rule, because the model chooses among its values. Nor is `x-verbatim`."""
    if grammar not in _RULED_NODES_CACHE:
        nodes, any_number = grammar.graph.nodes, alternatives(numbers.number())
        scalars = frozenset(
            index
            for index, node in enumerate(nodes)
            if grammar.is_json and index not in grammar.verbatim
            for part in alternatives(node.scalars)
            if not (isinstance(part, Words | Embedded) or part is STRING or part in any_number)
        )
        ruled_numbers = frozenset(index for index in scalars if can_be_number(nodes[index].scalars))
        _RULED_NODES_CACHE[grammar] = RuledNodes(
            scalars, ruled_numbers, bool(scalars) or _has_item_count_rule(grammar)
        )
    return _RULED_NODES_CACHE[grammar]


def _has_item_count_rule(grammar: Grammar) -> bool:
    """Whether an array has a count of items. A list of calls is not the client's array."""
    list_of_calls = grammar.graph.nodes[0].containers if grammar.max_calls else ()
    return any(
        state.low > 1 or state.high < inf or any(edge.next != AGAIN for edge in state.edges)
        for index, state in enumerate(grammar.graph.states)
        if not state.is_object and index not in list_of_calls
    )


def state_rules(matcher: Matcher) -> StateRules:
    """The rules at the matcher's state. They are computed once, and kept with that state."""
    state = matcher.state
    if state.rules is None:
        position, constraint = matcher.position, matcher.constraint
        is_ruled = _is_in_ruled_scalar(constraint, position)
        hides_conflict = bool(state.forced) and (
            is_ruled or _could_hide_conflict(constraint, matcher.point, state.forced[0])
        )
        state.rules = StateRules(_is_in_scalar(position), is_ruled, hides_conflict, kinds={})
    return state.rules


def conflict_kind(matcher: Matcher, masked_token: int) -> ConflictKind | None:
    """Returns None if no rule masked the token, but something else, such as layout or a key."""
    kinds = state_rules(matcher).kinds
    if masked_token not in kinds:
        if len(kinds) >= MAX_CACHED_KINDS_PER_STATE:
            kinds.clear()
        kinds[masked_token] = _classify_masked_token(
            matcher.constraint, matcher.point, masked_token
        )
    return kinds[masked_token]


def _is_in_scalar(position: ParseState) -> bool:
    return position.mode is IN_STRING or position.mode is IN_ATOM


def _value_may_belong_to(position: ParseState, nodes: frozenset[int]) -> bool:
    """Whether the value that is due, or in progress, may belong to one of the nodes."""
    is_at_key = position.mode is IN_KEY or (
        position.frame.is_object and position.mode in (OPENED, BEFORE_MEMBER)
    )
    return not is_at_key and any(slot.node in nodes for slot in position.frame.slots)


def _is_in_ruled_scalar(constraint: BaseConstraint, position: ParseState) -> bool:
    return _is_in_scalar(position) and _value_may_belong_to(
        position, ruled_nodes(constraint.grammar).scalars
    )


def _could_hide_conflict(constraint: BaseConstraint, point: CutPoint, forced: int) -> bool:
    """Whether jumping over the forced token could skip a conflict.

    A forced blank or digit rules out a number's sign. A forced `,` or `]` sets an array's length.
    """
    text = token_bytes(constraint.vocabulary, forced)
    for byte in text:
        before, following = point.position, constraint.point_after(point, bytes([byte]))
        if following is None:
            return False
        point, frame = following, following.position.frame
        is_next_item = point.position.mode is BEFORE_MEMBER and before.mode is not BEFORE_MEMBER
        is_end = byte == CLOSE_BRACKET and frame.depth < before.frame.depth
        if (is_next_item and not frame.is_object) or is_end:
            return True
    ruled_numbers = ruled_nodes(constraint.grammar).numbers
    starts_number = text.endswith(b" ") or point.position.mode is IN_ATOM
    return starts_number and _value_may_belong_to(point.position, ruled_numbers)


def _classify_masked_token(
    constraint: BaseConstraint, point: CutPoint, token: int
) -> ConflictKind | None:
    """Reads the token a byte at a time, and finds which rule refuses the first bad byte."""
    ruled = ruled_nodes(constraint.grammar).scalars
    if token in constraint.vocabulary.end_tokens:
        return "value" if _is_in_ruled_scalar(constraint, point.position) else None
    for byte in token_bytes(constraint.vocabulary, token):
        before = point.position
        following = _point_after_unchecked_byte(constraint, point, byte)
        if following is None:
            if byte == CLOSE_BRACKET and _is_between_items(constraint, before):
                return "fewer_items"
            return "value" if _value_may_belong_to(before, ruled) else None
        point, position = following, following.position
        if _is_in_scalar(position) and all(rest is NOTHING for rest in position.derivatives):
            return "value" if _value_may_belong_to(position, ruled) else None
        is_before_item = position.mode is BEFORE_MEMBER and not position.frame.is_object
        if is_before_item and not position.frame.slots:
            return "more_items"
    return "value" if _is_in_ruled_scalar(constraint, point.position) else None


def _point_after_unchecked_byte(
    constraint: BaseConstraint, point: CutPoint, byte: int
) -> CutPoint | None:
    """Like `point_after`, for a byte that no mask has allowed, which the parser does not expect."""
    frame = point.position.frame
    if frame.parent is None and not point.position.in_string and byte in b",]}":
        return None
    try:
        return constraint.point_after(point, bytes([byte]))
    except ValueError:  # The byte is not UTF-8, or it makes an unknown escape.
        return None


def _is_between_items(constraint: BaseConstraint, position: ParseState) -> bool:
    settled = constraint.parser.finish_scalar(position)
    return settled is not None and settled.mode is AFTER_VALUE and not settled.frame.is_object
