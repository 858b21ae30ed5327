"""The compiled form of a schema: nodes for values, automata for the insides of containers.

It is flat and refers by index, so it pickles at any depth. Costs are in bytes.
"""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from processors.regex.terms import MANY, Term, Words

AGAIN = -1  # as an edge's `next`: stay in this state, and count one more round


class Node(NamedTuple):
    scalars: Term  # over JSON text
    containers: tuple[int, ...]  # their first states


class Edge(NamedTuple):
    """One member or item."""

    key: Term | None
    value: int
    next: int
    name: bytes | None = None  # the key's text, if it is a listed one


class State(NamedTuple):
    is_object: bool
    edges: tuple[Edge, ...] = ()
    skip: int | None = None  # the state to be in if none of `edges` is taken
    final: bool = False
    low: int = 0  # the rounds of an AGAIN state
    high: float = inf
    unique: bool = False
    reserved: frozenset[bytes] = frozenset()  # listed keys, which no open key may spell


class Options(NamedTuple):
    """All that a state and the states it can skip to allow next."""

    named: dict[bytes, list[Edge]]
    open: list[tuple[Edge, int]]  # with the state that owns it
    last: State


@dataclass(eq=False)
class Graph:
    """Node 0 is the document. Every node and state can be finished."""

    nodes: list[Node]
    states: list[State]
    node_costs: list[float]
    state_costs: list[float]
    _options: dict[int, Options] = field(default_factory=dict, repr=False)
    _cramped: dict[int, bool] = field(default_factory=dict, repr=False)

    def options(self, index: int) -> Options:
        if index not in self._options:
            named: dict[bytes, list[Edge]] = {}
            unnamed = []
            at: int | None = index
            while at is not None:
                state = self.states[at]
                for edge in state.edges:
                    if edge.name is None:
                        unnamed.append((edge, at))
                    else:
                        named.setdefault(edge.name, []).append(edge)
                at = state.skip
            self._options[index] = Options(named, unnamed, state)
        return self._options[index]

    def member_cost(self, edge: Edge) -> float:
        return member_cost(edge, self.node_costs)

    def rest_cost(self, index: int, rounds: int) -> float:
        """To finish the container from this state, closing bracket included."""
        state = self.states[index]
        if not (rounds and state.low):
            return self.state_costs[index]
        return 1 + (self.state_costs[index] - 1) * max(state.low - rounds, 0) / state.low

    def is_cramped(self, start: int) -> bool:
        """Whether the container's distinct items or open keys are so few that they can run out."""
        if start not in self._cramped:
            self._cramped[start] = any(
                (state.unique and not self._is_roomy(edge.value, set()))
                or (edge.key is not None and edge.name is None and edge.key.volume < MANY)
                for state in self.inside(start)
                for edge in state.edges
            )
        return self._cramped[start]

    def inside(self, start: int) -> list[State]:
        found, seen = [start], {start, AGAIN, None}
        for index in found:
            state = self.states[index]
            for following in (state.skip, *(edge.next for edge in state.edges)):
                if following not in seen and following is not None:
                    seen.add(following)
                    found.append(following)
        return [self.states[index] for index in found]

    def _is_roomy(self, index: int, seen: set[int]) -> bool:
        node = self.nodes[index]
        if node.scalars.volume >= MANY or index in seen:
            return node.scalars.volume >= MANY
        seen.add(index)
        return any(
            self._is_roomy(edge.value, seen)
            for start in node.containers
            for state in self.inside(start)
            for edge in state.edges
        )

    def is_constant(self, index: int) -> bool:
        scalars, containers = self.nodes[index]
        return not containers and isinstance(scalars, Words) and len(scalars.texts) == 1


def member_cost(edge: Edge, node_costs: list[float]) -> float:
    return 2 + (edge.key.least + 2 if edge.key else 0) + node_costs[edge.value]
