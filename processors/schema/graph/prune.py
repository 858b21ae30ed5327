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
    """Knuth's generalisation of Dijkstra's algorithm. State n is vertex n; node n is vertex ~n."""
    node_costs, state_costs = [inf] * len(nodes), [inf] * len(states)
    users: dict[int, list[tuple[int, Edge | None]]] = {}  # each with the edge that it uses
    queue: list[tuple[float, int]] = []
    for index, (scalars, containers) in enumerate(nodes):
        if (length := search.shortest_length(scalars)) < inf:
            queue.append((length, ~index))
        for start in containers:
            users.setdefault(start, []).append((~index, None))
    for index, state in enumerate(states):
        if state.final and not state.low and not state.required:
            queue.append((1, index))
            continue
        for edge in state.edges:
            users.setdefault(~edge.value, []).append((index, edge))
            if edge.next != AGAIN:
                users.setdefault(edge.next, []).append((index, edge))
        if state.skip is not None:
            users.setdefault(state.skip, []).append((index, None))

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
        for user, used in users.get(vertex, ()):
            bracket = user < 0  # a node's container, as against a state's skip
            offer = cost_through(user, used) if used else cost + bracket
            if offer < inf:
                heappush(queue, (offer, user))
    return node_costs, state_costs
