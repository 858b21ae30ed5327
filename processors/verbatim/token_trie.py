"""Finds the tokens that a text goes on with, at many places at once."""

import numpy as np
from numpy.typing import NDArray

from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.quotes import closing_quote
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.suffixes import Numbers


class TokenTrie:
    """A token is filed under its bytes, and one that can end a string under those before that."""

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
        self._edges, self._children = np.array([*sorted(children.items()), (1 << 62, 0)]).T.copy()
        self._whole = np.array(sorted(whole)).T.copy()
        self._either = np.array(sorted(whole + closing)).T.copy()

    def mask(self, data: bytes, places: Numbers, rooms: Numbers, may_close: bool) -> Mask:
        """The tokens that match `data` at one of the places, within its room of so many bytes."""
        text = np.frombuffer(data, np.uint8)
        nodes = np.zeros(len(places), np.int64)
        reached, depth = [nodes[:1]], 0
        while len(nodes):
            edges = nodes << 8 | text[places + depth]
            found = self._edges.searchsorted(edges)
            goes_on = (self._edges[found] == edges) & (rooms > depth)
            nodes, places, rooms = self._children[found[goes_on]], places[goes_on], rooms[goes_on]
            reached.append(nodes)
            depth += 1
        filed = self._either if may_close else self._whole
        return bitmask.of_array(
            _filed_under(np.unique(np.concatenate(reached)), filed), self._words
        )


def _filed_under(nodes: NDArray[np.int64], filed: NDArray[np.int64]) -> NDArray[np.int64]:
    owners, tokens = filed
    firsts, ends = owners.searchsorted(nodes), owners.searchsorted(nodes, "right")
    counts = ends - firsts
    found: NDArray[np.int64] = tokens[
        np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
    ]
    return found
