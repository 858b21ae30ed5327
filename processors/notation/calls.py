"""Turns the grammar of a call, which is the same for every model, into one model's own."""

import json
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from processors.notation import lowering, writer
from processors.notation.lexicon import Lexicon
from processors.notation.rules import rules_of
from processors.notation.stacks import start_of
from processors.notation.styles import Notation
from processors.regex.terms import NOTHING, word
from processors.schema.grammar import Grammar
from processors.schema.graph import lark_lowering
from processors.schema.graph.nodes import AGAIN, Edge, Graph, Node, State
from processors.schema.graph.prune import prune
from processors.schema.scalars.strings import quote


class JsonCalls(NamedTuple):
    """`{"name": ..., "arguments": {...}}`, or an array of those."""

    arguments_key: str = "arguments"
    in_list: bool = False
    tail: str = ""


@dataclass(eq=False)
class NotatedGrammar(Grammar):
    """Its graph is a JSON array of calls. Its Lark depends on the vocabulary, and comes later."""

    notation: Notation = field(kw_only=True)
    # `replace` does not copy this field, so a grammar with another graph is lowered again.
    _lowered: str | None = field(default=None, init=False)

    def lower(self, lexicon: Lexicon) -> str:
        """The result is pickled with the grammar, so a sandbox can do this work ahead."""
        if self._lowered is None:
            self._lowered = lowering.lower(self.graph, self.notation, lexicon)
        return self._lowered


def written_as(calls: Grammar, form: JsonCalls | Notation) -> Grammar:
    if isinstance(form, Notation):
        is_sorted = form.sorts_keys and calls.key_order == "auto"
        graph = _in_any_order(calls.graph) if is_sorted else calls.graph
        graph = _listed(graph, 1 if form.between is None else calls.most_calls)
        listed = replace(calls, graph=graph, lark=None)
        return NotatedGrammar(**vars(listed), notation=form)
    graph = _with_key(calls.graph, form.arguments_key)
    graph = _listed(graph, calls.most_calls) if form.in_list else graph
    if graph is calls.graph and not form.tail:
        return calls
    text = lark_lowering.lower(graph, calls.whitespace, form.tail)
    return replace(calls, graph=graph, lark=text, tail=form.tail.encode())


def in_notation(notation: Notation, calls: list[tuple[str, str]]) -> str:
    """Each call is a name, and the JSON of an object."""
    listed = [{"name": name, "arguments": json.loads(text)} for name, text in calls]
    start = start_of(rules_of(notation, Lexicon({}, "spaced")))
    text = json.dumps(listed, ensure_ascii=False).encode()
    return writer.write(start, b"", text, in_string=False, to_the_end=True).decode()


def _with_key(graph: Graph, key: str) -> Graph:
    if key == "arguments":
        return graph
    states = list(graph.states)
    for name in states[graph.nodes[0].containers[0]].edges:
        (edge,) = states[name.next].edges
        renamed = edge._replace(key=word(quote(key)), name=quote(key).encode())
        states[name.next] = states[name.next]._replace(edges=(renamed,))
    return prune(graph.nodes, states)


def _in_any_order(graph: Graph) -> Graph:
    """In every object of the arguments."""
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


def _listed(graph: Graph, most: float) -> Graph:
    item = Edge(None, len(graph.nodes), AGAIN)
    nodes = [Node(NOTHING, (len(graph.states),)), *graph.nodes[1:], graph.nodes[0]]
    return prune(nodes, [*graph.states, State(False, (item,), final=True, low=1, high=most)])
