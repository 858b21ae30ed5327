"""Binds a compiled grammar to one request's texts. The result needs no vocabulary, and pickles."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, islice
from math import inf
from typing import NamedTuple

import numpy as np

from processors.document.fillable import without_unfillable
from processors.errors import SchemaError
from processors.regex.terms import NOTHING, RegexTerm, either, word, words
from processors.schema.grammar import Grammar
from processors.schema.graph import lark_lowering
from processors.schema.graph.nodes import Graph
from processors.schema.graph.prune import prune
from processors.schema.scalars.numbers import MAX_DIGITS, plain
from processors.schema.scalars.strings import STRING, limited
from processors.schema.text_numbers import numbers_in
from processors.schema.verbatim_keyword import CopyRule, VerbatimNode
from processors.verbatim.pieces import last_ends
from processors.verbatim.suffixes import Numbers, Suffixes

FEW = 200  # pieces, which can be listed
MAX_LISTING = 50_000  # characters that are read to list them

Rules = tuple[CopyRule, ...]


class Binding(NamedTuple):
    suffixes: Suffixes
    rooms: dict[Rules, Numbers]  # for each sorted suffix, the bytes of its longest fitting piece
    fillers: dict[int, RegexTerm]
    grammar: Grammar | None  # if the compiled one will not do for these texts


def bind(grammar: Grammar, texts: Sequence[str]) -> Binding:
    """Raises SchemaError if the texts hold no piece for a value that the schema needs.

    Where a pattern leaves a few pieces, or a rule leaves none, the node becomes a list of them.
    Then the grammar knows which keys to leave out, and when a unique array has had them all.
    Numbers are always listed.
    """
    texts = texts or [""]
    suffixes = Suffixes(texts)
    rooms: dict[Rules, Numbers] = {}
    samples: dict[Rules, list[str | None]] = {(): []}
    numbers = {NOTHING: NOTHING}
    spellings = cache(partial(_number_spellings, texts))
    fillers, listed = {}, {}
    distinct = _inside_unique_arrays(grammar.graph)
    for index, node in grammar.verbatim.items():
        if node.rules not in samples:
            rooms[node.rules] = _rooms(node, texts, suffixes)
            samples[node.rules] = list(islice(_pieces(node, suffixes, rooms[node.rules]), FEW))
        if node.numbers not in numbers:
            numbers[node.numbers] = words(filter(node.numbers.matches, spellings()))
        sample, not_pieces = samples[node.rules], either(node.others, numbers[node.numbers])
        values = either(not_pieces, words(filter(None, sample)))
        null_will_do = node.others.matches("null") and index not in distinct
        fillers[index] = word("null") if null_will_do else values
        is_scarce = not sample or any(rule.pattern is not STRING for rule in node.rules)
        if is_scarce and len(sample) < FEW and None not in sample:
            listed[index] = values
        elif node.numbers is not NOTHING:
            listed[index] = either(not_pieces, *(limited(*rule) for rule in node.rules))
    return Binding(suffixes, rooms, fillers, _with_lists(grammar, listed) if listed else None)


def _number_spellings(texts: Sequence[str]) -> set[str]:
    """The texts' numbers in JSON: as short as can be, with their own decimals, or as `12.0`."""
    spellings = set()
    for number in {each.as_tuple(): each for text in texts for each in numbers_in(text)}.values():
        if abs(number.adjusted()) < MAX_DIGITS:
            shortest = plain(number)
            spellings |= {shortest, f"{number:f}"}
            spellings |= set() if "." in shortest else {f"{shortest}.0", f"{shortest}.00"}
        if number and not -5 < number.adjusted() < 10:  # a model may keep such a number's exponent
            spellings |= {f"{number:e}", f"{number:e}".replace("e+", "e")}
    return spellings


def _inside_unique_arrays(graph: Graph) -> set[int]:
    """The nodes at any depth of an item that must differ from the others."""
    found: set[int] = set()
    states = [state for state in graph.states if state.unique]
    while states:
        for node in {edge.value for edge in states.pop().edges} - found:
            found.add(node)
            for start in graph.nodes[node].containers:
                states += graph.inside(start).values()
    return found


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
            may_end = suffixes.is_boundary[start + len(text[:size].encode())]
            if may_end and rest.matches('"') and (piece := f'"{text[:size]}"') not in seen:
                seen.add(piece)
                yield piece
            rest = rest.after(text[size : size + 1])
            if (effort := effort - 1) < 0:
                yield None
                return


def _with_lists(grammar: Grammar, listed: dict[int, RegexTerm]) -> Grammar:
    nodes = [
        node._replace(scalars=listed.get(index, node.scalars))
        for index, node in enumerate(grammar.graph.nodes)
    ]
    graph, _ = without_unfillable(prune(nodes, grammar.graph.states))
    if graph.node_costs[0] == inf:
        culprit = min(listed, key=lambda index: listed[index].volume)
        amount = "no piece" if listed[culprit] is NOTHING else "too few pieces"
        node = grammar.verbatim[culprit]
        detail = f"the request's text has {amount} that this value can be"
        raise SchemaError("unsatisfiable_schema", detail, node.pointer, node.tool)
    text = lark_lowering.lower(graph, grammar.whitespace, grammar.tail.decode())
    return replace(grammar, graph=graph, lark=text)
