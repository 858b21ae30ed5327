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
from processors.schema.scalars.numbers import MAX_DIGITS, plain_text
from processors.schema.scalars.strings import STRING, with_length
from processors.schema.text_numbers import numbers_in
from processors.schema.verbatim_keyword import CopyRule, VerbatimNode
from processors.verbatim.pieces import last_ends
from processors.verbatim.suffixes import IntArray, SuffixArray

MAX_LISTED_PIECES = 200  # A node with fewer pieces than this can be replaced by a list of them.
MAX_LISTING_CHARS = 50_000  # Listing a node's pieces reads at most this much text.

Rules = tuple[CopyRule, ...]


class Binding(NamedTuple):
    suffixes: SuffixArray
    # For each node's rules and each sorted suffix, the length in bytes of the longest piece there
    # that satisfies the rules, or -1. It is called the suffix's *piece limit*.
    piece_limits: dict[Rules, IntArray]
    fillers: dict[int, RegexTerm]  # by node, the values that an ending may write for it
    grammar: Grammar | None  # replaces the compiled grammar, if these texts need their own


def bind(grammar: Grammar, texts: Sequence[str]) -> Binding:
    """Raises SchemaError if the texts hold no piece for a value that the schema needs.

    If a pattern leaves few pieces, or a rule leaves none, the node becomes a list of its pieces.
    Then the grammar knows which keys to leave out, and when a unique array has used up every piece.
    Numbers are always listed.
    """
    texts = texts or [""]
    suffixes = SuffixArray(texts)
    piece_limits: dict[Rules, IntArray] = {}
    samples: dict[Rules, list[str | None]] = {(): []}
    numbers = {NOTHING: NOTHING}
    spellings = cache(partial(_number_spellings, texts))
    fillers, listed = {}, {}
    in_unique_array = _inside_unique_arrays(grammar.graph)
    for index, node in grammar.verbatim.items():
        if node.rules not in samples:
            piece_limits[node.rules] = _find_piece_limits(node, texts, suffixes)
            pieces = _pieces(node, suffixes, piece_limits[node.rules])
            samples[node.rules] = list(islice(pieces, MAX_LISTED_PIECES))
        if node.numbers not in numbers:
            numbers[node.numbers] = words(filter(node.numbers.matches, spellings()))
        sample, not_pieces = samples[node.rules], either(node.others, numbers[node.numbers])
        values = either(not_pieces, words(filter(None, sample)))
        may_fill_with_null = node.others.matches("null") and index not in in_unique_array
        fillers[index] = word("null") if may_fill_with_null else values
        may_have_few = not sample or any(rule.pattern is not STRING for rule in node.rules)
        if may_have_few and len(sample) < MAX_LISTED_PIECES and None not in sample:
            listed[index] = values
        elif node.numbers is not NOTHING:
            listed[index] = either(not_pieces, *(with_length(*rule) for rule in node.rules))
    own_grammar = _with_lists(grammar, listed) if listed else None
    return Binding(suffixes, piece_limits, fillers, own_grammar)


def _number_spellings(texts: Sequence[str]) -> set[str]:
    """Spells each of the texts' numbers in JSON: shortest, with its own decimals, and as `12.0`."""
    spellings = set()
    for number in {each.as_tuple(): each for text in texts for each in numbers_in(text)}.values():
        if abs(number.adjusted()) < MAX_DIGITS:
            shortest = plain_text(number)
            spellings |= {shortest, f"{number:f}"}
            if "." not in shortest:
                spellings |= {f"{shortest}.0", f"{shortest}.00"}
        # A model may write a very small or very large number with an exponent.
        if number and not -5 < number.adjusted() < 10:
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


def _find_piece_limits(node: VerbatimNode, texts: Sequence[str], suffixes: SuffixArray) -> IntArray:
    firsts = accumulate((len(text) + 1 for text in texts), initial=0)
    ends = []
    for text, first in zip(texts, firsts, strict=False):
        try:
            text_ends = np.max([last_ends(text, rule) for rule in node.rules], axis=0)
        except SchemaError as error:
            raise SchemaError(error.code, error.detail, node.pointer, node.tool) from None
        ends.append(np.where(text_ends < 0, -1, text_ends + first))
    last = np.concatenate(ends)[suffixes.order]
    return np.where(last < 0, -1, suffixes.offsets[last] - suffixes.starts).astype(np.int32)


def _pieces(
    node: VerbatimNode, suffixes: SuffixArray, piece_limits: IntArray
) -> Iterator[str | None]:
    """Yields each piece once, as JSON text. A final None means that the list is incomplete."""
    opened = either(*(with_length(*rule) for rule in node.rules)).after('"')
    is_repeat = (piece_limits <= suffixes.lcp) & (piece_limits == np.roll(piece_limits, 1))
    is_repeat[0] = False
    seen, chars_left = set(), MAX_LISTING_CHARS
    for index in np.flatnonzero((piece_limits >= 0) & ~is_repeat):
        start = suffixes.starts[index]
        derivative, text = opened, suffixes.data[start : start + piece_limits[index]].decode()
        for size in range(len(text) + 1):
            may_end = suffixes.is_boundary[start + len(text[:size].encode())]
            if may_end and derivative.matches('"') and (piece := f'"{text[:size]}"') not in seen:
                seen.add(piece)
                yield piece
            derivative = derivative.after(text[size : size + 1])
            if (chars_left := chars_left - 1) < 0:
                yield None
                return


def _with_lists(grammar: Grammar, listed: dict[int, RegexTerm]) -> Grammar:
    """The grammar in which each node of `listed` has those scalars instead of its own."""
    nodes = [
        node._replace(scalars=listed.get(index, node.scalars))
        for index, node in enumerate(grammar.graph.nodes)
    ]
    graph, _ = without_unfillable(prune(nodes, grammar.graph.states))
    if graph.node_costs[0] == inf:
        scarcest = min(listed, key=lambda index: listed[index].cardinality)
        amount = "no piece" if listed[scarcest] is NOTHING else "too few pieces"
        node = grammar.verbatim[scarcest]
        detail = f"the request's text has {amount} that this value can be"
        raise SchemaError("unsatisfiable_schema", detail, node.pointer, node.tool)
    text = lark_lowering.lower(graph, grammar.whitespace, grammar.tail.decode())
    return replace(grammar, graph=graph, lark=text)
