"""Runs the containers' automata in a schema's graph: which member or item may come next."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from processors.document.languages import min_scalar_cardinality
from processors.document.text_sets import TextSet
from processors.regex.terms import CARDINALITY_CAP, NOTHING, RegexTerm
from processors.schema.graph.nodes import AGAIN, Edge, Graph, State


class Alternative(NamedTuple):
    """One way to parse an open container. A union has one for each branch that still fits."""

    node: int  # the node of which the container is a value
    state: int
    # The number of AGAIN edges taken. Without an upper limit, it stops at the lower limit.
    member_count: int = 0
    written_bits: int = 0  # in an unordered state, the bits of the edges taken


class Slot(NamedTuple):
    """A node that the next value may belong to, and the alternative after such a value."""

    node: int
    following: Alternative
    key: RegexTerm = NOTHING  # in an object, the unlisted keys that lead to this slot


class Outgoing(NamedTuple):
    """The edges out of a state, and out of the states that it can skip to."""

    listed: dict[bytes, list[Edge]]  # the edges of listed keys, by key
    unlisted: list[tuple[Edge, int]]  # the edges of items and unlisted keys, each with its state
    reserved: TextSet  # the keys that an unlisted key must not equal
    names: TextSet  # the listed and the reserved keys
    last: State  # the end of the chain of skips


class Automata:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._states = graph, graph.states
        self._outgoing: dict[int, Outgoing] = {}
        self._other_slots: dict[Alternative, tuple[Slot, ...]] = {}
        self._coupled: dict[int, bool] = {}
        self._only_listed: dict[int, bool] = {}

    def outgoing(self, index: int) -> Outgoing:
        if index not in self._outgoing:
            listed: dict[bytes, list[Edge]] = {}
            unlisted = []
            owner: int | None = index
            while owner is not None:
                state = self._states[owner]
                for edge in state.edges:
                    if edge.name is None:
                        unlisted.append((edge, owner))
                    else:
                        listed.setdefault(edge.name, []).append(edge)
                owner = state.skip
            reserved = self._states[unlisted[0][1]].reserved if unlisted else frozenset()
            names = TextSet(reserved.union(listed))
            self._outgoing[index] = Outgoing(listed, unlisted, TextSet(reserved), names, state)
        return self._outgoing[index]

    def can_close(self, alternative: Alternative) -> bool:
        last = self.outgoing(alternative.state).last
        missing_bits = last.required & ~alternative.written_bits
        return last.final and alternative.member_count >= last.low and not missing_bits

    def other_slots(self, alternative: Alternative) -> tuple[Slot, ...]:
        """The slots for the next item, or for a member with an unlisted key."""
        slots = self._other_slots.get(alternative)
        if slots is None:
            slots = tuple(
                Slot(edge.value, following, edge.key or NOTHING)
                for edge, owner in self.outgoing(alternative.state).unlisted
                if (following := self.after(alternative, edge, owner))
            )
            # Only initial alternatives are cached, because the others are unbounded in number.
            if not alternative.member_count and not alternative.written_bits:
                self._other_slots[alternative] = slots
        return slots

    def listed_slots(self, alternative: Alternative, key: bytes) -> list[Slot]:
        return [
            Slot(edge.value, following)
            for edge in self.outgoing(alternative.state).listed.get(key, ())
            if (following := self.after(alternative, edge, alternative.state))
        ]

    def listed_edges(self, alternative: Alternative, start: bytes) -> Iterator[Edge]:
        """The edges that may be taken next, and whose listed key begins with `start`."""
        for key, edges in self.outgoing(alternative.state).listed.items():
            if key.startswith(start):
                yield from (
                    edge for edge in edges if self.after(alternative, edge, alternative.state)
                )

    def after(self, alternative: Alternative, edge: Edge, owner: int) -> Alternative | None:
        """The alternative after an edge of the state `owner`, or None if it cannot be taken."""
        node, _, member_count, written_bits = alternative
        if edge.next != AGAIN:
            return Alternative(node, edge.next)
        state = self._states[owner]
        if edge.bit & written_bits:
            return None
        if edge.bit & state.ordered and written_bits & state.ordered != edge.bit - 1:
            return None  # The key would be out of its order.
        written_bits |= edge.bit
        if state.high == inf:
            return Alternative(node, owner, min(member_count + 1, state.low), written_bits)
        still_required = (state.required & ~written_bits).bit_count()
        fits = member_count + 1 + still_required <= state.high
        return Alternative(node, owner, member_count + 1, written_bits) if fits else None

    def needs_only_listed(self, start: int) -> bool:
        """Whether its required listed keys can finish the object, whatever keys it has had."""
        if start not in self._only_listed:
            states = self._graph.inside(start)
            is_counted = any(state.low or state.high < inf for state in states.values())
            self._only_listed[start] = not is_counted and not _needs_unlisted_key(states)
        return self._only_listed[start]

    def has_coupled_slots(self, start: int) -> bool:
        """Whether an item or a key of this container can use up a value that a later one needs.

        That happens only if its slots differ, and one has few values. For example, in a unique
        tuple of any boolean and then `true`, the first item must be `false`.
        """
        if start not in self._coupled:
            self._coupled[start] = self._find_coupled_slots(self._graph.inside(start))
        return self._coupled[start]

    def _find_coupled_slots(self, states: dict[int, State]) -> bool:
        edges = [edge for state in states.values() for edge in state.edges]
        if any(state.unique for state in states.values()):
            return (
                any(edge.next != AGAIN for edge in edges)
                and any(state.low or not state.final for state in states.values())
                and not all(self.has_many_values(edge.value, set()) for edge in edges)
            )
        keys = (edge.key for edge in edges if edge.key and edge.has_unlisted_key)
        if not _needs_unlisted_key(states):
            return False
        return any(min_scalar_cardinality(key) < CARDINALITY_CAP for key in keys)

    def has_many_values(self, index: int, visited: set[int]) -> bool:
        """Whether the node is sure to have more values than a document can use up."""
        if index in visited:
            return False
        visited.add(index)
        node = self._graph.nodes[index]
        return min_scalar_cardinality(node.scalars) >= CARDINALITY_CAP or any(
            self.has_many_values(edge.value, visited)
            for start in node.containers
            for state in self._graph.inside(start).values()
            for edge in (state.edges if state.high == inf or not state.bits else ())
        )


def _needs_unlisted_key(states: dict[int, State]) -> bool:
    """Whether the object must have a member with an unlisted key."""
    return any(
        edge.has_unlisted_key and (edge.bit or edge.next not in (AGAIN, index))
        for index, state in states.items()
        for edge in state.edges
    )
