"""Runs terms over every plain token at once: there are too many to try one at a time."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from processors.document.languages import IN_FREE_STRING
from processors.regex.terms import NOTHING, RegexTerm
from processors.tokens import bitmask
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

Tokens = NDArray[np.intp]
Rests = tuple[RegexTerm, ...]


class PlainTokens:
    """Those of whole characters, with no quote and no backslash."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        is_plain = bitmask.unpack(vocabulary.table(TokenKinds).plain, vocabulary.size)
        texts = [
            text.decode() if plain else ""
            for text, plain in zip(vocabulary.tokens, is_plain, strict=True)
        ]
        self._lengths = np.array([len(text) for text in texts])
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)

    def by_rests(self, start: Rests, tokens: Tokens) -> dict[Rests, Tokens]:
        """`tokens` by what they leave of the terms. Those that leave nothing are left out."""
        ended: defaultdict[Rests, list[Tokens]] = defaultdict(list)
        going, column = {start: tokens}, 0
        while going:
            following: defaultdict[Rests, list[Tokens]] = defaultdict(list)
            for rests, group in going.items():
                is_over = self._lengths[group] == column
                is_over |= all(rest is IN_FREE_STRING or rest is NOTHING for rest in rests)
                ended[rests].append(group[is_over])
                group = group[~is_over]
                cuts = sorted({0}.union(*(rest.cuts for rest in rests)))
                spans = np.searchsorted(cuts, self._codes[self._starts[group] + column], "right")
                for span in np.bincount(spans).nonzero()[0]:
                    derived = tuple(rest.derive(cuts[span - 1]) for rest in rests)
                    if any(rest is not NOTHING for rest in derived):
                        following[derived].append(group[spans == span])
            going = {rests: np.concatenate(groups) for rests, groups in following.items()}
            column += 1
        joined = {rests: np.sort(np.concatenate(groups)) for rests, groups in ended.items()}
        return {rests: group for rests, group in joined.items() if len(group)}
