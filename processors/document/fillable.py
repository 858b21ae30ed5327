"""Removes the containers that need more distinct items or keys than there are.

The graph's costs know nothing of repeats, so they miss these. Once they are gone, a container that
can be opened can be finished.
"""

from collections.abc import Iterator
from math import inf

from processors.document.endings import EndingSearch
from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import scalar_variety
from processors.document.parse_state import AFTER_VALUE, ParseState
from processors.schema.grammar import Grammar
from processors.schema.graph.nodes import Graph, State
from processors.schema.graph.prune import prune


def without_unfillable(graph: Graph) -> tuple[Graph, bool]:
    """Also says whether it removed one only because the search for its members gave up."""
    has_guessed = False
    while True:
        walker = IncrementalParser(Grammar(graph, None, "compact"))
        verdicts = {index: _can_fill(walker, index) for index in _doubtful(walker)}
        hopeless = [index for index, verdict in verdicts.items() if verdict is False]
        unknown = [index for index, verdict in verdicts.items() if verdict is None]
        if not hopeless and not unknown:
            return graph, has_guessed
        has_guessed |= not hopeless
        states = list(graph.states)
        for index in hopeless or unknown:  # without the hopeless, the others may be settled
            states[index] = State(states[index].is_object)
        graph = prune(graph.nodes, states)


def _doubtful(walker: IncrementalParser) -> Iterator[int]:
    graph, automata = walker.grammar.graph, walker.automata
    starts = dict.fromkeys(start for node in graph.nodes for start in node.containers)
    yield from filter(automata.is_entangled, starts)
    for index, state in enumerate(graph.states):
        if state.low < 2 or not state.edges:
            continue
        if state.unique:
            node = state.edges[0].value
            variety = scalar_variety(graph.nodes[node].scalars)
            if variety < state.low and not automata.is_plentiful(node, set()):
                yield index
        elif state.is_object:
            keys = (edge.key for edge in state.edges if edge.key and edge.has_unlisted_key)
            if max(map(scalar_variety, keys), default=inf) < state.low:
                yield index


def _can_fill(walker: IncrementalParser, state: int) -> bool | None:
    """None if the search gave up."""
    search, start = EndingSearch(walker), walker.inside(state)
    if start.frame.entangled:
        is_filled = search.ending(start) is not None
    else:
        is_filled = _adds_members(walker, search, start, walker.grammar.graph.states[state].low)
    return is_filled or (None if search.gave_up else False)


def _adds_members(
    walker: IncrementalParser, search: EndingSearch, position: ParseState, count: int
) -> bool:
    """All its places are alike, so no choice is ever worth taking back."""
    for _ in range(count):
        way = search.way_to(position, lambda at: at.mode is AFTER_VALUE and at.frame.depth == 1)
        following = None if way is None else walker.walk(position, way + b",")
        if following is None:
            return False
        position = following
    return True
