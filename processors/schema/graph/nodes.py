"""The compiled form of a schema: nodes for values, automata for the insides of containers.

It is flat and refers by index, so it pickles at any depth. Costs are in bytes.

An array, or an object whose keys have one order, is a chain of states. An object whose keys may
come in many orders is a single *unordered* state, in which each listed key has a bit.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from processors.regex.terms import RegexTerm, Words

AGAIN = -1  # as an edge's `next`: stay in this state, and count one more member
PARAMETER_BITS = 64  # what a rule of llguidance can remember


class Node(NamedTuple):
    scalars: RegexTerm  # over JSON text
    containers: tuple[int, ...]  # their first states


class Edge(NamedTuple):
    """One member or item."""

    key: RegexTerm | None
    value: int
    next: int
    name: bytes | None = None  # the key's text, if it is a listed one
    bit: int = 0  # in an unordered state: a power of two, if the edge can be taken only once

    @property
    def has_unlisted_key(self) -> bool:
        return self.key is not None and self.name is None


class State(NamedTuple):
    is_object: bool
    edges: tuple[Edge, ...] = ()
    skip: int | None = None  # the state to be in if none of `edges` is taken
    final: bool = False
    low: int = 0  # how many times AGAIN edges must and may be taken
    high: float = inf
    unique: bool = False
    reserved: frozenset[bytes] = frozenset()  # listed keys, which no unlisted key may spell
    bits: int = 0  # all of its edges' bits; a state with any is unordered
    required: int = 0  # the bits that must be set before the object closes
    ordered: int = 0  # the lowest bits, which must be set from the lowest up

    @property
    def counter_width(self) -> int:
        """The grammar's parameter counts the ordered keys, and has a flag for each other key."""
        return self.ordered.bit_count().bit_length()

    @property
    def remembered(self) -> int:
        """The bits for which that parameter has room."""
        flags = PARAMETER_BITS - self.counter_width
        return self.bits & ((1 << self.ordered.bit_count() + flags) - 1)

    @property
    def is_loose(self) -> bool:
        """Whether it is unordered, and the grammar leaves some of its keys or counts to a guard."""
        if not self.bits:
            return False
        return self.low > 1 or self.high < inf or self.remembered != self.bits


@dataclass(eq=False)
class Graph:
    """Node 0 is the document. Every node and state that it leads to can be finished."""

    nodes: list[Node]
    states: list[State]
    node_costs: list[float]
    state_costs: list[float]

    def rest_cost(self, index: int, count: int, written: int) -> float:
        """To finish the container from this state, closing bracket included."""
        state = self.states[index]
        if state.bits:
            return unordered_cost(state, self.node_costs, count, written)
        if not (count and state.low):
            return self.state_costs[index]
        return 1 + (self.state_costs[index] - 1) * max(state.low - count, 0) / state.low

    def inside(self, start: int) -> dict[int, State]:
        """The states of the container that starts here."""
        found, seen = [start], {start, AGAIN}
        for index in found:
            state = self.states[index]
            for following in (state.skip, *(edge.next for edge in state.edges)):
                if following is not None and following not in seen:
                    seen.add(following)
                    found.append(following)
        return {index: self.states[index] for index in found}

    def is_constant(self, index: int) -> bool:
        scalars, containers = self.nodes[index]
        return not containers and isinstance(scalars, Words) and len(scalars.texts) == 1


def member_cost(edge: Edge, node_costs: list[float]) -> float:
    return 2 + (edge.key.least + 2 if edge.key else 0) + node_costs[edge.value]


def unordered_cost(
    state: State, node_costs: list[float], count: int = 0, written: int = 0
) -> float:
    """The required members that are missing, then the cheapest others that `low` calls for."""
    missing = state.required & ~written
    needed: dict[int, float] = {}
    for edge in state.edges if missing else ():
        if edge.bit & missing:
            needed[edge.bit] = min(needed.get(edge.bit, inf), member_cost(edge, node_costs))
    if len(needed) < missing.bit_count():
        return inf
    cost, shortfall = 1 + sum(needed.values()), state.low - count - len(needed)
    if shortfall <= 0:
        return cost
    others = (edge for edge in state.edges if not edge.bit & (written | missing))
    for each, bit in sorted((member_cost(edge, node_costs), edge.bit) for edge in others):
        times = 1 if bit else shortfall
        cost, shortfall = cost + times * each, shortfall - times
        if not shortfall:
            return cost
    return inf
