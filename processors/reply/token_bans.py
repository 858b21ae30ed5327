"""Applies `bad_words` and `allowed_token_ids`, which may narrow a mask but never empty it.

vLLM would apply them apart from the masks. Where the two disagreed no token would be left, and the
sampler would draw garbage. Here the mask wins, as it does for the tokens that a jump appends.
"""

from collections.abc import Sequence
from typing import NamedTuple

from processors.masking.token_mask import MaskPool, TokenMask
from processors.tokens import bitmask
from processors.tokens.vocabulary import Vocabulary

MAX_CACHED_MASKS = 128  # for one request

_Prefix = tuple[int, ...]  # all the tokens of a banned word but its last


class BanParams(NamedTuple):
    words: list[list[int]]  # The last token of each is banned after that word's other tokens.
    allowed: Sequence[int]  # If it is empty, all tokens are allowed.


class TokenBans:
    """One request's bans. They hold no state of a reply, so all its choices share them."""

    def __init__(self, params: BanParams, vocabulary: Vocabulary) -> None:
        self._pool = vocabulary.cached(MaskPool)
        self._allowed = (
            bitmask.from_tokens(params.allowed, vocabulary.size) if params.allowed else None
        )
        self._banned_after: dict[_Prefix, list[int]] = {}
        self._prefix_lengths: dict[int, set[int]] = {}  # by the prefix's last token
        for *prefix, last in params.words:
            self._banned_after.setdefault(tuple(prefix), []).append(last)
            if prefix:
                self._prefix_lengths.setdefault(prefix[-1], set()).add(len(prefix))
        self.lookback_tokens = max(map(len, self._banned_after), default=0)
        self._cache: dict[tuple[TokenMask, tuple[_Prefix, ...]], TokenMask] = {}

    def narrow(self, mask: TokenMask, reply: Sequence[int]) -> TokenMask:
        """Narrows the mask of the token after `reply`. It reads only the last `lookback_tokens`."""
        if mask.only_token is not None:
            return mask
        lengths = (0, *self._prefix_lengths.get(reply[-1], ())) if reply else (0,)
        tails = (tuple(reply[len(reply) - length :]) for length in lengths if length <= len(reply))
        prefixes = tuple(tail for tail in tails if tail in self._banned_after)
        if (mask, prefixes) not in self._cache:
            if len(self._cache) >= MAX_CACHED_MASKS:
                self._cache.clear()
            bits = mask.bits.copy() if self._allowed is None else mask.bits & self._allowed
            for prefix in prefixes:
                bitmask.forbid(bits, self._banned_after[prefix])
            self._cache[mask, prefixes] = self._pool.intern(bits) if bits.any() else mask
        return self._cache[mask, prefixes]
