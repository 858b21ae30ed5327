"""Runs the graph's automata: which member or item may come next, and what follows it."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from processors.document.languages import scalar_variety
from processors.document.text_sets import TextSet
from processors.regex.terms import MANY, NOTHING, RegexTerm
from processors.schema.graph.nodes import AGAIN, Edge, Graph, State


class Alternative(NamedTuple):
    """One way to read an open container. A union gives it one for each branch that still fits."""

    node: int  # what the container is a value of
    state: int
    rounds: int = 0  # AGAIN edges taken, as far as the state's limits tell counts apart
    written: int = 0  # the bits of the edges taken, in an unordered state


class Slot(NamedTuple):
    """A node that the next value may belong to, and the reading after such a value."""

    node: int
    then: Alternative
    key: RegexTerm = NOTHING  # in an object: the keys that lead here


class Choices(NamedTuple):
    """All that a state, and the states that it can skip to, allow next."""

    listed: dict[bytes, list[Edge]]  # by key
    others: list[tuple[Edge, int]]  # items and unlisted keys, with the state that owns each
    reserved: TextSet  # the keys that those may not spell
    names: TextSet  # the listed and the reserved keys
    last: State


class Automata:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._states = graph, graph.states
        self._choices: dict[int, Choices] = {}
        self._other_slots: dict[Alternative, tuple[Slot, ...]] = {}
        self._entangled: dict[int, bool] = {}
        self._only_listed: dict[int, bool] = {}

    def choices(self, index: int) -> Choices:
        if index not in self._choices:
            listed: dict[bytes, list[Edge]] = {}
            others = []
            owner: int | None = index
            while owner is not None:
                state = self._states[owner]
                for edge in state.edges:
                    if edge.name is None:
                        others.append((edge, owner))
                    else:
                        listed.setdefault(edge.name, []).append(edge)
                owner = state.skip
            reserved = self._states[others[0][1]].reserved if others else frozenset()
            names = TextSet(reserved.union(listed))
            self._choices[index] = Choices(listed, others, TextSet(reserved), names, state)
        return self._choices[index]

    def can_close(self, reading: Alternative) -> bool:
        last = self.choices(reading.state).last
        return last.final and reading.rounds >= last.low and not last.required & ~reading.written

    def other_slots(self, reading: Alternative) -> tuple[Slot, ...]:
        """For an item, or for a member with an unlisted key."""
        slots = self._other_slots.get(reading)
        if slots is None:
            slots = tuple(
                Slot(edge.value, then, edge.key or NOTHING)
                for edge, owner in self.choices(reading.state).others
                if (then := self.after(reading, edge, owner))
            )
            if not reading.rounds and not reading.written:  # or there would be no end of them
                self._other_slots[reading] = slots
        return slots

    def listed_slots(self, reading: Alternative, key: bytes) -> list[Slot]:
        return [
            Slot(edge.value, then)
            for edge in self.choices(reading.state).listed.get(key, ())
            if (then := self.after(reading, edge, reading.state))
        ]

    def listed_edges(self, reading: Alternative, start: bytes) -> Iterator[Edge]:
        """Those that may come next, and whose key begins with `start`."""
        for key, edges in self.choices(reading.state).listed.items():
            if key.startswith(start):
                yield from (edge for edge in edges if self.after(reading, edge, reading.state))

    def after(self, reading: Alternative, edge: Edge, owner: int) -> Alternative | None:
        """None if the edge cannot be taken now."""
        node, _, rounds, written = reading
        if edge.next != AGAIN:
            return Alternative(node, edge.next)
        state = self._states[owner]
        if edge.bit & written:
            return None
        if edge.bit & state.ordered and written & state.ordered != edge.bit - 1:
            return None
        written |= edge.bit
        if state.high == inf:
            return Alternative(node, owner, min(rounds + 1, state.low), written)
        still_required = (state.required & ~written).bit_count()
        fits = rounds + 1 + still_required <= state.high
        return Alternative(node, owner, rounds + 1, written) if fits else None

    def needs_only_listed(self, start: int) -> bool:
        """Whether the object can be finished by its required listed keys, whatever it has had."""
        if start not in self._only_listed:
            states = self._graph.inside(start)
            is_counted = any(state.low or state.high < inf for state in states.values())
            self._only_listed[start] = not is_counted and not _has_witness(states)
        return self._only_listed[start]

    def is_entangled(self, start: int) -> bool:
        """Whether an item or a key of this container can use up one that a later place needs.

        That takes places that differ, and one of them with few values: in a unique tuple of any
        boolean and then `true`, the first must be `false`.
        """
        if start not in self._entangled:
            self._entangled[start] = self._has_scarce_places(self._graph.inside(start))
        return self._entangled[start]

    def _has_scarce_places(self, states: dict[int, State]) -> bool:
        edges = [edge for state in states.values() for edge in state.edges]
        if any(state.unique for state in states.values()):
            return (
                any(edge.next != AGAIN for edge in edges)
                and any(state.low or not state.final for state in states.values())
                and not all(self.is_plentiful(edge.value, set()) for edge in edges)
            )
        keys = (edge.key for edge in edges if edge.key and edge.has_unlisted_key)
        return _has_witness(states) and any(scalar_variety(key) < MANY for key in keys)

    def is_plentiful(self, index: int, visited: set[int]) -> bool:
        """Whether the node is sure to have more values than a document can use up."""
        if index in visited:
            return False
        visited.add(index)
        node = self._graph.nodes[index]
        return scalar_variety(node.scalars) >= MANY or any(
            self.is_plentiful(edge.value, visited)
            for start in node.containers
            for state in self._graph.inside(start).values()
            for edge in (state.edges if state.high == inf or not state.bits else ())
        )


def _has_witness(states: dict[int, State]) -> bool:
    """Whether the object must have a member with an unlisted key."""
    return any(
        edge.has_unlisted_key and (edge.bit or edge.next not in (AGAIN, index))
        for index, state in states.items()
        for edge in state.edges
    )
