"""Adapts the grammar of a tool call, which is the same for all models, to one family's syntax."""

import json
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from processors.notation import lowering, writer
from processors.notation.markers import Lexicon
from processors.notation.rules import build_rules
from processors.notation.stacks import start_stack
from processors.notation.styles import Notation
from processors.regex.terms import NOTHING, word
from processors.schema.grammar import Grammar
from processors.schema.graph import lark_lowering
from processors.schema.graph.nodes import AGAIN, Edge, Graph, Node, State
from processors.schema.graph.prune import prune
from processors.schema.scalars.strings import quote


class JsonCalls(NamedTuple):
    """The syntax of a family that writes a call as JSON: `{"name": ..., "arguments": {...}}`."""

    arguments_key: str = "arguments"
    in_list: bool = False  # True if all of a reply's calls are in one JSON array
    tail: str = ""  # fixed text after the JSON, which may share a token with the last bracket


@dataclass(eq=False)
class NotatedGrammar(Grammar):
    """The grammar of calls in a notation.

    Its graph describes the calls as a JSON array. Its `lark` field is None, because the Lark text
    depends on the vocabulary's control tokens: `lower` produces it.
    """

    notation: Notation = field(kw_only=True)
    # `replace` does not copy this field, so a grammar with another graph is lowered again.
    _lowered: str | None = field(default=None, init=False)

    def lower(self, lexicon: Lexicon) -> str:
        """Returns the Lark text. It is cached and pickled, so a sandbox can compute it ahead."""
        if self._lowered is None:
            self._lowered = lowering.lower(self.graph, self.notation, lexicon)
        return self._lowered


def written_as(calls: Grammar, form: JsonCalls | Notation) -> Grammar:
    """Converts the model-independent grammar of one call to the grammar of a family's `form`."""
    graph = calls.graph
    if isinstance(form, Notation):
        if form.sorts_keys and calls.key_order == "auto":
            graph = _with_keys_in_any_order(graph)
        graph = _as_array(graph, max_calls=1 if form.between is None else calls.max_calls)
        inherited_fields = vars(replace(calls, graph=graph, lark=None))
        return NotatedGrammar(**inherited_fields, notation=form)
    graph = _with_arguments_key(graph, form.arguments_key)
    if form.in_list:
        graph = _as_array(graph, calls.max_calls)
    if graph is calls.graph and not form.tail:
        return calls
    lark = lark_lowering.lower(graph, calls.whitespace, form.tail)
    return replace(calls, graph=graph, lark=lark, tail=form.tail.encode())


def in_notation(notation: Notation, calls: list[tuple[str, str]]) -> str:
    """Writes calls in the notation. Each call is a tool's name and its arguments as JSON text."""
    array = [{"name": name, "arguments": json.loads(arguments)} for name, arguments in calls]
    json_text = json.dumps(array, ensure_ascii=False).encode()
    start = start_stack(build_rules(notation, Lexicon({}, "spaced")))
    return writer.write(start, b"", json_text, in_string=False, to_the_end=True).decode()


def _with_arguments_key(graph: Graph, key: str) -> Graph:
    """Renames the `arguments` key of every tool's call."""
    if key == "arguments":
        return graph
    states = list(graph.states)
    for name_edge in states[graph.nodes[0].containers[0]].edges:
        (arguments_edge,) = states[name_edge.next].edges
        renamed = arguments_edge._replace(key=word(quote(key)), name=quote(key).encode())
        states[name_edge.next] = states[name_edge.next]._replace(edges=(renamed,))
    return prune(graph.nodes, states)


def _with_keys_in_any_order(graph: Graph) -> Graph:
    """Lets every object in the arguments have its keys in any order.

    An object with ordered keys is a chain of states, one for each required key. The chain becomes a
    single unordered state with a bit for each of those keys. Node 0, the call itself, is unchanged.
    """
    states = list(graph.states)
    for start in {start for node in graph.nodes[1:] for start in node.containers}:
        required: list[Edge] = []
        last = graph.states[start]
        while len(last.edges) == 1 and last.edges[0].name and not last.bits and last.skip is None:
            required.append(last.edges[0]._replace(next=AGAIN, bit=1 << len(required)))
            last = graph.states[last.edges[0].next]
        if last.bits:
            states[start] = last._replace(ordered=0)
        elif len(required) > 1 and last.final and (last.low, last.high) == (0, inf):
            bits = (1 << len(required)) - 1
            states[start] = last._replace(edges=(*required, *last.edges), bits=bits, required=bits)
    return prune(graph.nodes, states)


def _as_array(graph: Graph, max_calls: float) -> Graph:
    """Returns the graph of an array of 1 to `max_calls` calls. The old root is the last node."""
    item = Edge(None, len(graph.nodes), AGAIN)
    array = State(is_object=False, edges=(item,), final=True, low=1, high=max_calls)
    nodes = [Node(NOTHING, (len(graph.states),)), *graph.nodes[1:], graph.nodes[0]]
    return prune(nodes, [*graph.states, array])
