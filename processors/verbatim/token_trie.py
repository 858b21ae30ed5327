"""Finds the tokens that a text goes on with, at each occurrence of a piece."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

import numpy as np
from numpy.typing import NDArray

from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.quotes import closing_quote
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.suffixes import Matches, Numbers, Suffixes

# Longer tokens may be masked, so occurrences that go on alike for so many bytes count as one.
MAX_TOKEN_BYTES = 32
_FIRST_LEAD_BYTE = 0xC0  # of a UTF-8 character beyond ASCII
_NUMBER_CONTEXT = 1  # bytes after a place that usually settle whether it is inside a number


class TokenTrie:
    """A token is filed under its bytes, and one that can end a string under those before that.

    Both searches take `rooms`: for each sorted suffix, the bytes of its longest fitting piece.
    With `may_escape`, a token may start the escape of a character beyond ASCII.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._words = vocabulary.words
        children: dict[int, int] = {}  # by `node << 8 | byte`. The root is node 0

        def node_of(text: bytes) -> int:
            node = 0
            for byte in text:
                node = children.setdefault(node << 8 | byte, len(children) + 1)
            return node

        whole, closing = [], []
        for token, text in enumerate(vocabulary.tokens):
            if text:
                whole.append((node_of(text), token))
            if b'"' in text and (end := closing_quote(text)) is not None:
                closing.append((node_of(text[:end]), token))
        self._child_by_edge = children
        self._whole_by_node, self._closing_by_node = _by_node(whole), _by_node(closing)
        self._edges, self._children = np.array([*sorted(children.items()), (1 << 62, 0)]).T.copy()
        self._whole = np.array(sorted(whole)).T.copy()
        self._closing = np.array(sorted(closing)).T.copy()
        self._starting_with_quote = bitmask.of_tokens(self._closing_by_node[0], vocabulary.size)

    def search_few(
        self,
        suffixes: Suffixes,
        rooms: Numbers,
        matches: Matches,
        may_close: bool,
        may_escape: bool,
    ) -> tuple[set[int], bool]:
        """The tokens that add to the piece, and whether it may end here. It avoids NumPy's cost."""
        first, end, length = matches
        data, is_boundary, child = suffixes.data, suffixes.is_boundary, self._child_by_edge.get
        whole, closing = self._whole_by_node, self._closing_by_node if may_close else {}
        tokens, ends_here, searched = set[int](), False, inf
        columns = (each[first:end].tolist() for each in (suffixes.starts, rooms, suffixes.shared))
        for start, room, shared in zip(*columns, strict=True):
            if shared > searched:  # an earlier occurrence has led to all of this one's tokens
                continue
            searched, node = inf, 0
            if room >= length and is_boundary[start + length]:
                ends_here = may_close
            for place in range(start + length, start + room):
                if data[place] >= _FIRST_LEAD_BYTE and may_escape:
                    tokens.update(self._starting_an_escape(node))
                if not (node := child(node << 8 | data[place], 0)):
                    searched = place - start + _NUMBER_CONTEXT
                    break
                if node in whole:
                    tokens.update(whole[node])
                if node in closing and is_boundary[place + 1]:
                    tokens.update(closing[node])
        return tokens, ends_here

    def mask_of(self, tokens: set[int], ends_here: bool) -> Mask:
        """The mask for what `search_few` has found."""
        mask = self._starting_with_quote.copy() if ends_here else np.zeros(self._words, np.uint32)
        words = mask.data
        for token in tokens:
            words[token >> 5] |= 1 << (token & 31)
        return mask

    def search_many(
        self,
        suffixes: Suffixes,
        rooms: Numbers,
        matches: Matches,
        may_close: bool,
        may_escape: bool,
    ) -> Mask:
        """The tokens that add to the piece or end it."""
        first, end, length = matches
        is_new = suffixes.shared[first:end] < length + MAX_TOKEN_BYTES
        is_new[:1] = True
        # Of the occurrences that go on alike, the one with the most room stands for all.
        packed = rooms[first:end].astype(np.int64) << 32 | suffixes.starts[first:end]
        best = np.maximum.reduceat(packed, is_new.nonzero()[0])
        best = best[best >> 32 >= length]
        places, left = (best & 0xFFFFFFFF) + length, (best >> 32) - length
        text = np.frombuffer(suffixes.data, np.uint8)
        is_boundary = np.frombuffer(suffixes.is_boundary, np.bool_)
        nodes = np.zeros(len(places), np.int64)
        reached, at_boundaries, escaping = [nodes[:1]], [nodes[:0]], set[int]()
        while len(nodes):
            if may_close:
                at_boundaries.append(nodes[is_boundary[places]])
            if may_escape:
                escaping.update(nodes[(text[places] >= _FIRST_LEAD_BYTE) & (left > 0)].tolist())
            edges = nodes << 8 | text[places]
            found = self._edges.searchsorted(edges)
            goes_on = (self._edges[found] == edges) & (left > 0)
            nodes = self._children[found[goes_on]]
            places, left = places[goes_on] + 1, left[goes_on] - 1
            reached.append(nodes)
        tokens = _filed_under(reached, self._whole), _filed_under(at_boundaries, self._closing)
        mask = bitmask.of_array(np.concatenate(tokens), self._words)
        bitmask.allow(mask, (each for node in escaping for each in self._starting_an_escape(node)))
        return mask

    def _starting_an_escape(self, node: int) -> Iterator[int]:
        """The tokens that add a backslash to the node's bytes, or a backslash and a `u`."""
        for byte in b"\\u":
            if not (node := self._child_by_edge.get(node << 8 | byte, 0)):
                return
            yield from self._whole_by_node.get(node, ())


def _by_node(filed: list[tuple[int, int]]) -> dict[int, tuple[int, ...]]:
    tokens: dict[int, tuple[int, ...]] = defaultdict(tuple)
    for node, token in filed:
        tokens[node] += (token,)
    return dict(tokens)


def _filed_under(levels: list[NDArray[np.int64]], filed: NDArray[np.int64]) -> NDArray[np.int64]:
    nodes, (owners, tokens) = np.unique(np.concatenate(levels)), filed
    firsts, ends = owners.searchsorted(nodes), owners.searchsorted(nodes, "right")
    counts = ends - firsts
    found: NDArray[np.int64] = tokens[
        np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
    ]
    return found
