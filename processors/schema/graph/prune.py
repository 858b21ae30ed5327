"""Finds the cheapest way to finish each node and state, and removes those that have none."""

from heapq import heapify, heappop, heappush
from math import inf

from processors.regex import search
from processors.schema.graph.nodes import (
    AGAIN,
    Edge,
    Graph,
    Node,
    State,
    member_cost,
    unordered_cost,
)


def prune(nodes: list[Node], states: list[State]) -> Graph:
    node_costs, state_costs = _costs(nodes, states)
    live_nodes = [
        Node(scalars, tuple(start for start in containers if state_costs[start] < inf))
        for scalars, containers in nodes
    ]
    live_states = []
    for state in states:
        edges = tuple(
            edge
            for edge in state.edges
            if node_costs[edge.value] < inf and (edge.next == AGAIN or state_costs[edge.next] < inf)
        )
        skip = state.skip if state.skip is not None and state_costs[state.skip] < inf else None
        unchanged = len(edges) == len(state.edges) and skip == state.skip
        live_states.append(state if unchanged else state._replace(edges=edges, skip=skip))
    return Graph(live_nodes, live_states, node_costs, state_costs)


def _costs(nodes: list[Node], states: list[State]) -> tuple[list[float], list[float]]:
    """Returns the costs of the nodes and of the states, by Knuth's generalisation of Dijkstra.

    State n is vertex n, and node n is vertex ~n, which is negative.
    """
    node_costs, state_costs = [inf] * len(nodes), [inf] * len(states)
    dependents: dict[
        int, list[tuple[int, Edge | None]]
    ] = {}  # by vertex; each with its edge, if any
    queue: list[tuple[float, int]] = []
    for index, (scalars, containers) in enumerate(nodes):
        if (length := search.shortest_length(scalars)) < inf:
            queue.append((length, ~index))
        for start in containers:
            dependents.setdefault(start, []).append((~index, None))
    for index, state in enumerate(states):
        if state.final and not state.low and not state.required:
            queue.append((1, index))  # Only the closing bracket is needed.
            continue
        for edge in state.edges:
            dependents.setdefault(~edge.value, []).append((index, edge))
            if edge.next != AGAIN:
                dependents.setdefault(edge.next, []).append((index, edge))
        if state.skip is not None:
            dependents.setdefault(state.skip, []).append((index, None))

    unpriced = [state.required for state in states]  # the bits whose members have no cost yet

    def cost_through(index: int, edge: Edge) -> float:
        state = states[index]
        if state.bits:
            unpriced[index] &= ~edge.bit
            is_ready = not unpriced[index] and state_costs[index] == inf
            may_matter = state.low or edge.bit & state.required
            return unordered_cost(state, node_costs) if is_ready and may_matter else inf
        member = member_cost(edge, node_costs)
        if edge.next != AGAIN:
            return member + state_costs[edge.next]
        return 1 + member * state.low if state.final else inf

    heapify(queue)
    while queue:
        cost, vertex = heappop(queue)
        costs, index = (node_costs, ~vertex) if vertex < 0 else (state_costs, vertex)
        if costs[index] < inf:
            continue
        costs[index] = cost
        for dependent, through in dependents.get(vertex, ()):
            if through:
                offer = cost_through(dependent, through)
            elif dependent < 0:  # A node costs its container's opening bracket too.
                offer = cost + 1
            else:  # A state skips to this one, which is free.
                offer = cost
            if offer < inf:
                heappush(queue, (offer, dependent))
    return node_costs, state_costs
