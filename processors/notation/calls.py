"""Turns the grammar of a call, which is the same for every model, into one model's own."""

from dataclasses import replace
from typing import NamedTuple

from processors.regex.terms import NOTHING, word
from processors.schema import lark
from processors.schema.grammar import Grammar
from processors.schema.graph import AGAIN, Edge, Graph, Node, State
from processors.schema.prune import prune
from processors.schema.strings import quote


class JsonCalls(NamedTuple):
    """`{"name": ..., "arguments": {...}}`, or an array of those."""

    arguments_key: str = "arguments"
    in_list: bool = False
    tail: str = ""


def written_as(calls: Grammar, form: JsonCalls) -> Grammar:
    graph = _with_key(calls.graph, form.arguments_key)
    graph = _listed(graph, calls.most_calls) if form.in_list else graph
    if graph is calls.graph and not form.tail:
        return calls
    text = lark.lower(graph, calls.whitespace, form.tail)
    return replace(calls, graph=graph, lark=text, tail=form.tail.encode())


def _with_key(graph: Graph, key: str) -> Graph:
    if key == "arguments":
        return graph
    states = list(graph.states)
    for name in states[graph.nodes[0].containers[0]].edges:
        (edge,) = states[name.next].edges
        renamed = edge._replace(key=word(quote(key)), name=quote(key).encode())
        states[name.next] = states[name.next]._replace(edges=(renamed,))
    return prune(graph.nodes, states)


def _listed(graph: Graph, most: float) -> Graph:
    item = Edge(None, len(graph.nodes), AGAIN)
    nodes = [Node(NOTHING, (len(graph.states),)), *graph.nodes[1:], graph.nodes[0]]
    return prune(nodes, [*graph.states, State(False, (item,), final=True, low=1, high=most)])
