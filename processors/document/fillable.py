"""Removes the containers that need more distinct items or keys than there are.

The graph's costs ignore repeats, so pruning misses these containers. Once they are gone, every
container that can be opened can be finished.
"""

from collections.abc import Iterator
from math import inf

from processors.document.endings import EndingSearch
from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import min_scalar_cardinality
from processors.document.parse_state import AFTER_VALUE, ParseState
from processors.schema.grammar import Grammar
from processors.schema.graph.nodes import Graph, State
from processors.schema.graph.prune import prune


def without_unfillable(graph: Graph) -> tuple[Graph, bool]:
    """Returns the pruned graph, and whether it lost a container only because a search gave up."""
    gave_up = False
    while True:
        parser = IncrementalParser(Grammar(graph, None, "compact"))
        verdicts = {index: _can_fill(parser, index) for index in _states_to_check(parser)}
        unfillable = [index for index, verdict in verdicts.items() if verdict is False]
        unknown = [index for index, verdict in verdicts.items() if verdict is None]
        if not unfillable and not unknown:
            return graph, gave_up
        gave_up |= not unfillable
        states = list(graph.states)
        # Removing the unfillable ones first may let a later search decide the unknown ones.
        for index in unfillable or unknown:
            states[index] = State(states[index].is_object)
        graph = prune(graph.nodes, states)


def _states_to_check(parser: IncrementalParser) -> Iterator[int]:
    """The states whose containers may need more distinct items or keys than exist."""
    graph, automata = parser.grammar.graph, parser.automata
    starts = dict.fromkeys(start for node in graph.nodes for start in node.containers)
    yield from filter(automata.has_coupled_slots, starts)
    for index, state in enumerate(graph.states):
        if state.low < 2 or not state.edges:
            continue
        if state.unique:
            node = state.edges[0].value
            cardinality = min_scalar_cardinality(graph.nodes[node].scalars)
            if cardinality < state.low and not automata.has_many_values(node, set()):
                yield index
        elif state.is_object:
            keys = (edge.key for edge in state.edges if edge.key and edge.has_unlisted_key)
            if max(map(min_scalar_cardinality, keys), default=inf) < state.low:
                yield index


def _can_fill(parser: IncrementalParser, state: int) -> bool | None:
    """Whether the container can be finished. Returns None if the search gave up."""
    search, start = EndingSearch(parser), parser.start_inside(state)
    if start.frame.has_coupled_slots:
        is_filled = search.ending(start) is not None
    else:
        needed = parser.grammar.graph.states[state].low
        is_filled = _can_add_members(parser, search, start, needed)
    return None if not is_filled and search.gave_up else is_filled


def _can_add_members(
    parser: IncrementalParser, search: EndingSearch, position: ParseState, count: int
) -> bool:
    """Adds `count` members greedily. All the slots are alike, so backtracking would not help."""
    for _ in range(count):
        text = search.path_to(position, lambda at: at.mode is AFTER_VALUE and at.frame.depth == 1)
        following = None if text is None else parser.parse(position, text + b",")
        if following is None:
            return False
        position = following
    return True
