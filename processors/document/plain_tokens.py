"""Runs regexes over all plain tokens at once, since there are too many to try one by one."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from processors.document.languages import IN_FREE_STRING
from processors.regex.terms import NOTHING, RegexTerm
from processors.tokens import bitmask
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

TokenArray = NDArray[np.intp]
Derivatives = tuple[RegexTerm, ...]


class PlainTokens:
    """The code points of the tokens that are whole characters, with no quote or backslash."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        is_plain = bitmask.unpack(vocabulary.cached(TokenKinds).plain, vocabulary.size)
        texts = [
            text.decode() if plain else ""
            for text, plain in zip(vocabulary.tokens, is_plain, strict=True)
        ]
        self._lengths = np.array([len(text) for text in texts])
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)

    def group_by_derivatives(
        self, start: Derivatives, tokens: TokenArray
    ) -> dict[Derivatives, TokenArray]:
        """Groups `tokens` by what remains of the regexes, and drops those that all refuse."""
        ended: defaultdict[Derivatives, list[TokenArray]] = defaultdict(list)
        running, offset = {start: tokens}, 0
        while running:
            following: defaultdict[Derivatives, list[TokenArray]] = defaultdict(list)
            for derivatives, group in running.items():
                is_done = self._lengths[group] == offset
                is_done |= all(each is IN_FREE_STRING or each is NOTHING for each in derivatives)
                ended[derivatives].append(group[is_done])
                group = group[~is_done]
                cuts = sorted({0}.union(*(each.class_starts for each in derivatives)))
                spans = np.searchsorted(cuts, self._codes[self._starts[group] + offset], "right")
                for span in np.bincount(spans).nonzero()[0]:
                    derived = tuple(each.derive(cuts[span - 1]) for each in derivatives)
                    if any(each is not NOTHING for each in derived):
                        following[derived].append(group[spans == span])
            running = {
                derivatives: np.concatenate(groups) for derivatives, groups in following.items()
            }
            offset += 1
        joined = {
            derivatives: np.sort(np.concatenate(groups)) for derivatives, groups in ended.items()
        }
        return {derivatives: group for derivatives, group in joined.items() if len(group)}
