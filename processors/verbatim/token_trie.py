"""Finds the tokens that continue a piece, by running a trie of tokens from each occurrence."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

import numpy as np
from numpy.typing import NDArray

from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.quotes import closing_quote
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.suffixes import IntArray, Occurrences, SuffixArray

# Occurrences whose next bytes agree this far are treated as one, which may mask a longer token.
MAX_TOKEN_BYTES = 32
_FIRST_LEAD_BYTE = 0xC0  # Each non-ASCII character's UTF-8 starts with this byte or a higher one.
# This much text after an offset usually decides whether the offset is inside a number.
_NUMBER_LOOKAHEAD_BYTES = 1


class TokenTrie:
    """A trie of a vocabulary's tokens.

    Each token is stored under its bytes. One that closes a string is also stored, as a *closing*
    token, under its bytes before the quote.

    Both searches take the `piece_limits` of a `Binding`. With `may_close`, a token may close the
    string. With `may_escape`, it may start the escape of a non-ASCII character.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._mask_words = vocabulary.mask_words
        children: dict[int, int] = {}  # The key is `node << 8 | byte`, and the root is node 0.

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
        # The same as sorted arrays, for `search_many`. The last edge is a sentinel.
        self._edges, self._children = np.array([*sorted(children.items()), (1 << 62, 0)]).T.copy()
        self._whole = np.array(sorted(whole)).T.copy()
        self._closing = np.array(sorted(closing)).T.copy()
        self._starting_with_quote = bitmask.from_tokens(self._closing_by_node[0], vocabulary.size)

    def search_few(
        self,
        suffixes: SuffixArray,
        piece_limits: IntArray,
        occurrences: Occurrences,
        may_close: bool,
        may_escape: bool,
    ) -> tuple[set[int], bool]:
        """The tokens that extend the piece, and whether it may end here.

        This is plain Python, which is faster than NumPy for a few occurrences.
        """
        first, end, length = occurrences
        data, is_boundary, child = suffixes.data, suffixes.is_boundary, self._child_by_edge.get
        whole, closing = self._whole_by_node, self._closing_by_node if may_close else {}
        tokens, ends_here, searched_bytes = set[int](), False, inf
        columns = (
            each[first:end].tolist() for each in (suffixes.starts, piece_limits, suffixes.lcp)
        )
        for start, piece_limit, lcp in zip(*columns, strict=True):
            if lcp > searched_bytes:  # The previous occurrence has led to all of this one's tokens.
                continue
            searched_bytes, node = inf, 0
            if piece_limit >= length and is_boundary[start + length]:
                ends_here = may_close
            for offset in range(start + length, start + piece_limit):
                if data[offset] >= _FIRST_LEAD_BYTE and may_escape:
                    tokens.update(self._starting_an_escape(node))
                if not (node := child(node << 8 | data[offset], 0)):
                    searched_bytes = offset - start + _NUMBER_LOOKAHEAD_BYTES
                    break
                if node in whole:
                    tokens.update(whole[node])
                if node in closing and is_boundary[offset + 1]:
                    tokens.update(closing[node])
        return tokens, ends_here

    def mask_of(self, tokens: set[int], ends_here: bool) -> Mask:
        """Builds the mask from the results of `search_few`."""
        mask = (
            self._starting_with_quote.copy() if ends_here else np.zeros(self._mask_words, np.uint32)
        )
        words = mask.data
        for token in tokens:
            words[token >> 5] |= 1 << (token & 31)
        return mask

    def search_many(
        self,
        suffixes: SuffixArray,
        piece_limits: IntArray,
        occurrences: Occurrences,
        may_close: bool,
        may_escape: bool,
    ) -> Mask:
        """The mask of the tokens that extend the piece or end it, for all occurrences at once."""
        first, end, length = occurrences
        is_new = suffixes.lcp[first:end] < length + MAX_TOKEN_BYTES
        is_new[:1] = True
        # Of the occurrences that go on alike, keep the one with the highest piece limit.
        packed = piece_limits[first:end].astype(np.int64) << 32 | suffixes.starts[first:end]
        best = np.maximum.reduceat(packed, is_new.nonzero()[0])
        best = best[best >> 32 >= length]
        offsets, bytes_left = (best & 0xFFFFFFFF) + length, (best >> 32) - length
        text = np.frombuffer(suffixes.data, np.uint8)
        is_boundary = np.frombuffer(suffixes.is_boundary, np.bool_)
        nodes = np.zeros(len(offsets), np.int64)
        reached, at_boundaries, escaping = [nodes[:1]], [nodes[:0]], set[int]()
        while len(nodes):
            if may_close:
                at_boundaries.append(nodes[is_boundary[offsets]])
            if may_escape:
                escaping.update(
                    nodes[(text[offsets] >= _FIRST_LEAD_BYTE) & (bytes_left > 0)].tolist()
                )
            edges = nodes << 8 | text[offsets]
            found = self._edges.searchsorted(edges)
            goes_on = (self._edges[found] == edges) & (bytes_left > 0)
            nodes = self._children[found[goes_on]]
            offsets, bytes_left = offsets[goes_on] + 1, bytes_left[goes_on] - 1
            reached.append(nodes)
        tokens = _tokens_at(reached, self._whole), _tokens_at(at_boundaries, self._closing)
        mask = bitmask.from_array(np.concatenate(tokens), self._mask_words)
        bitmask.allow(mask, (each for node in escaping for each in self._starting_an_escape(node)))
        return mask

    def _starting_an_escape(self, node: int) -> Iterator[int]:
        """The tokens whose bytes are the node's and then a backslash, with or without a `u`."""
        for byte in b"\\u":
            if not (node := self._child_by_edge.get(node << 8 | byte, 0)):
                return
            yield from self._whole_by_node.get(node, ())


def _by_node(entries: list[tuple[int, int]]) -> dict[int, tuple[int, ...]]:
    tokens: dict[int, tuple[int, ...]] = defaultdict(tuple)
    for node, token in entries:
        tokens[node] += (token,)
    return dict(tokens)


def _tokens_at(levels: list[NDArray[np.int64]], entries: NDArray[np.int64]) -> NDArray[np.int64]:
    """The tokens at the nodes in `levels`. `entries` is a sorted row of nodes over their tokens."""
    nodes, (owners, tokens) = np.unique(np.concatenate(levels)), entries
    firsts, ends = owners.searchsorted(nodes), owners.searchsorted(nodes, "right")
    counts = ends - firsts
    found: NDArray[np.int64] = tokens[
        np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
    ]
    return found
