"""Finds the cheapest way to finish each node and state, and removes those that have none."""

from heapq import heapify, heappop, heappush
from math import inf

from processors.regex import search
from processors.schema.graph import AGAIN, Graph, Node, State, member_cost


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
    users: dict[int, list[int]] = {}
    queue: list[tuple[float, int]] = []
    for index, (scalars, containers) in enumerate(nodes):
        if (length := search.shortest_length(scalars)) < inf:
            queue.append((length, ~index))
        for start in containers:
            users.setdefault(start, []).append(~index)
    for index, state in enumerate(states):
        if state.final and not state.low:
            queue.append((1, index))
            continue
        for edge in state.edges:
            users.setdefault(~edge.value, []).append(index)
            if edge.next != AGAIN:
                users.setdefault(edge.next, []).append(index)
        if state.skip is not None:
            users.setdefault(state.skip, []).append(index)

    def state_cost(state: State) -> float:
        best = inf if state.skip is None else state_costs[state.skip]
        for edge in state.edges:
            member = member_cost(edge, node_costs)
            if edge.next != AGAIN:
                best = min(best, member + state_costs[edge.next])
            elif state.final:
                best = min(best, 1 + member * state.low)
        return best

    heapify(queue)
    while queue:
        cost, vertex = heappop(queue)
        costs, index = (node_costs, ~vertex) if vertex < 0 else (state_costs, vertex)
        if costs[index] < inf:
            continue
        costs[index] = cost
        for user in users.get(vertex, ()):
            if (offer := cost + 1 if user < 0 else state_cost(states[user])) < inf:
                heappush(queue, (offer, user))
    return node_costs, state_costs
