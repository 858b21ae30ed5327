"""Binds a compiled grammar to one request's texts. The result needs no vocabulary, and pickles."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from math import inf
from typing import NamedTuple

import numpy as np

from processors.document.fillable import without_unfillable
from processors.errors import SchemaError
from processors.regex.terms import NOTHING, Term, either, word, words
from processors.schema import lark
from processors.schema.grammar import Grammar
from processors.schema.prune import prune
from processors.schema.strings import STRING, limited
from processors.schema.verbatim import CopyRule, VerbatimNode
from processors.verbatim.pieces import last_ends
from processors.verbatim.suffixes import Numbers, Suffixes

FEW = 200  # pieces, which can be listed
MAX_LISTING = 50_000  # characters that are read to list them

Rules = tuple[CopyRule, ...]


class Binding(NamedTuple):
    suffixes: Suffixes
    rooms: dict[Rules, Numbers]  # for each sorted suffix, the bytes of its longest fitting piece
    fillers: dict[int, Term]
    grammar: Grammar | None  # if the compiled one will not do for these texts


def bind(grammar: Grammar, texts: Sequence[str]) -> Binding:
    """Raises SchemaError if the texts hold no piece for a value that the schema needs.

    Where a pattern leaves a few pieces, or a rule leaves none, the node becomes a list of them.
    Then the grammar knows which keys to leave out, and when a unique array has had them all.
    """
    texts = texts or [""]
    suffixes = Suffixes(texts)
    rooms: dict[Rules, Numbers] = {}
    samples: dict[Rules, list[str | None]] = {}
    fillers, listed = {}, {}
    for index, node in grammar.verbatim.items():
        if node.rules not in rooms:
            rooms[node.rules] = _rooms(node, texts, suffixes)
            samples[node.rules] = list(islice(_pieces(node, suffixes, rooms[node.rules]), FEW))
        sample = samples[node.rules]
        pieces = either(node.others, words(filter(None, sample)))
        fillers[index] = word("null") if node.others.matches("null") else pieces
        is_scarce = not sample or any(rule.pattern is not STRING for rule in node.rules)
        if is_scarce and len(sample) < FEW and None not in sample:
            listed[index] = pieces
    return Binding(suffixes, rooms, fillers, _with_lists(grammar, listed) if listed else None)


def _rooms(node: VerbatimNode, texts: Sequence[str], suffixes: Suffixes) -> Numbers:
    firsts = accumulate((len(text) + 1 for text in texts), initial=0)
    ends = []
    for text, first in zip(texts, firsts, strict=False):
        try:
            own = np.max([last_ends(text, rule) for rule in node.rules], axis=0)
        except SchemaError as error:
            raise SchemaError(error.code, error.detail, node.pointer, node.tool) from None
        ends.append(np.where(own < 0, -1, own + first))
    last = np.concatenate(ends)[suffixes.order]
    return np.where(last < 0, -1, suffixes.offsets[last] - suffixes.starts).astype(np.int32)


def _pieces(node: VerbatimNode, suffixes: Suffixes, rooms: Numbers) -> Iterator[str | None]:
    """As JSON text, each once. None says that listing the rest would take too long."""
    opened = either(*(limited(*rule) for rule in node.rules)).after('"')
    is_repeat = (rooms <= suffixes.shared) & (rooms == np.roll(rooms, 1))
    is_repeat[0] = False
    seen, effort = set(), MAX_LISTING
    for index in np.flatnonzero((rooms >= 0) & ~is_repeat):
        start = suffixes.starts[index]
        rest, text = opened, suffixes.data[start : start + rooms[index]].decode()
        for size in range(len(text) + 1):
            if rest.matches('"') and (piece := f'"{text[:size]}"') not in seen:
                seen.add(piece)
                yield piece
            rest = rest.after(text[size : size + 1])
            if (effort := effort - 1) < 0:
                yield None
                return


def _with_lists(grammar: Grammar, listed: dict[int, Term]) -> Grammar:
    nodes = [
        node._replace(scalars=listed.get(index, node.scalars))
        for index, node in enumerate(grammar.graph.nodes)
    ]
    graph, _ = without_unfillable(prune(nodes, grammar.graph.states))
    if graph.node_costs[0] == inf:
        culprit = min(listed, key=lambda index: listed[index].volume)
        amount = "no piece" if listed[culprit] is NOTHING else "too few pieces"
        node = grammar.verbatim[culprit]
        detail = f"the request's text has {amount} that this string can be"
        raise SchemaError("unsatisfiable_schema", detail, node.pointer, node.tool)
    text = lark.lower(graph, grammar.whitespace, grammar.tail.decode())
    return replace(grammar, graph=graph, lark=text)
