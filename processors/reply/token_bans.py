"""`bad_words` and `allowed_token_ids`, which narrow a mask but never empty it.

vLLM would apply them apart from the masks. Where the two disagreed no token would be left, and the
sampler would draw garbage. Here the mask wins, as it does for the tokens that a jump appends.
"""

from collections.abc import Sequence
from typing import NamedTuple

from processors.masking.token_mask import MaskPool, TokenMask
from processors.tokens import bitmask
from processors.tokens.vocabulary import Vocabulary

MAX_REMEMBERED = 128  # narrowed masks of one request


class BanParams(NamedTuple):
    words: list[list[int]]  # the last token of each cannot follow the others
    allowed: Sequence[int]  # if it is empty, all tokens are allowed


class TokenBans:
    """It holds nothing of any one reply, so all the choices of a request share it."""

    def __init__(self, params: BanParams, vocabulary: Vocabulary) -> None:
        self._pool = vocabulary.table(MaskPool)
        self._allowed = (
            bitmask.of_tokens(params.allowed, vocabulary.size) if params.allowed else None
        )
        self._endings: dict[tuple[int, ...], list[int]] = {}
        for *start, last in params.words:
            self._endings.setdefault(tuple(start), []).append(last)
        self._lengths: dict[int, set[int]] = {}  # of the words' starts, by their last token
        for each in filter(None, self._endings):
            self._lengths.setdefault(each[-1], set()).add(len(each))
        self.lookback = max(map(len, self._endings), default=0)  # tokens that `narrow` may read
        self._narrowed: dict[tuple[TokenMask, tuple[tuple[int, ...], ...]], TokenMask] = {}

    def narrow(self, mask: TokenMask, reply: Sequence[int]) -> TokenMask:
        """`reply` has the tokens before the one that is sampled. The last `lookback` will do."""
        if mask.only_token is not None:
            return mask
        sizes = (0, *self._lengths.get(reply[-1], ())) if reply else (0,)
        tails = (tuple(reply[len(reply) - size :]) for size in sizes if size <= len(reply))
        starts = tuple(tail for tail in tails if tail in self._endings)
        if (mask, starts) not in self._narrowed:
            if len(self._narrowed) >= MAX_REMEMBERED:
                self._narrowed.clear()
            bits = mask.bits.copy() if self._allowed is None else mask.bits & self._allowed
            for start in starts:
                bitmask.forbid(bits, self._endings[start])
            self._narrowed[mask, starts] = self._pool.intern(bits) if bits.any() else mask
        return self._narrowed[mask, starts]
