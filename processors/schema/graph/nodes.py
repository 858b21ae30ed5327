"""The compiled form of a schema: nodes for values, automata for the insides of containers.

The graph is flat and refers by index, so it pickles at any depth. The *cost* of a node or a state
is the length in bytes of the shortest text that finishes it.

An array, or an object whose keys have one order, is a chain of states. An object whose keys may
come in many orders is a single *unordered* state, in which each listed key has a bit.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from processors.regex.terms import RegexTerm, Words

AGAIN = -1  # As an edge's `next`, this stays in the same state, and counts one more member.
PARAMETER_BITS = 64  # the size of the parameter of a rule in llguidance
SEPARATOR_BYTES = 2  # a comma or a colon, with its space


class Node(NamedTuple):
    """What a value may be."""

    scalars: RegexTerm  # over JSON text
    containers: tuple[int, ...]  # the first state of each container that the value may be


class Edge(NamedTuple):
    """One member or item."""

    key: RegexTerm | None  # None in an array
    value: int  # a node's number
    next: int  # a state's number, or AGAIN
    name: bytes | None = None  # the key's text, if it is a listed one
    bit: int = 0  # in an unordered state: a power of two, if the edge can be taken only once

    @property
    def has_unlisted_key(self) -> bool:
        return self.key is not None and self.name is None


class State(NamedTuple):
    """A point between two members or items of a container."""

    is_object: bool
    edges: tuple[Edge, ...] = ()
    skip: int | None = None  # the state to be in if none of `edges` is taken
    final: bool = False  # whether the container may close here
    low: int = 0  # how many times AGAIN edges must and may be taken
    high: float = inf
    unique: bool = False  # whether the array's items must differ
    reserved: frozenset[bytes] = frozenset()  # listed keys, which no unlisted key may spell
    bits: int = 0  # all of its edges' bits; a state with any is unordered
    required: int = 0  # the bits that must be set before the object closes
    ordered: int = 0  # the lowest bits, which must be set from the lowest up

    @property
    def counter_width(self) -> int:
        """The width of the part of the grammar's parameter that counts the ordered keys.

        The rest of the parameter is one flag for each other key.
        """
        return self.ordered.bit_count().bit_length()

    @property
    def remembered(self) -> int:
        """The bits for which that parameter has room."""
        room = self.ordered.bit_count() + PARAMETER_BITS - self.counter_width
        return self.bits & ((1 << room) - 1)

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
        """Returns the cost of finishing the container from a state, with its closing bracket.

        `count` AGAIN edges have been taken in that state, and `written` has their bits.
        """
        state = self.states[index]
        if state.bits:
            return unordered_cost(state, self.node_costs, count, written)
        if not (count and state.low):
            return self.state_costs[index]
        return 1 + (self.state_costs[index] - 1) * max(state.low - count, 0) / state.low

    def inside(self, start: int) -> dict[int, State]:
        """Returns the states of the container whose first state is `start`, by their numbers."""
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
    key_cost = edge.key.min_length + SEPARATOR_BYTES if edge.key else 0
    return SEPARATOR_BYTES + key_cost + node_costs[edge.value]


def unordered_cost(
    state: State, node_costs: list[float], count: int = 0, written: int = 0
) -> float:
    """Returns the cost of the missing required members, any others that `low` needs, and `}`."""
    missing = state.required & ~written
    needed: dict[int, float] = {}  # the least cost of each missing bit
    if missing:
        for edge in state.edges:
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
