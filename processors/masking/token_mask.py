"""Immutable, interned masks. Equal masks are one object, so they are compared by identity."""

from weakref import WeakValueDictionary

import numpy as np

from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

MAX_CACHED_UNIONS = 256

_NO_BITS: Mask = np.zeros(0, np.uint32)


class TokenMask:
    """The tokens that may come next. A mask that allows one token holds its id, and no bits."""

    __slots__ = ("__weakref__", "bits", "is_empty", "only_token")

    def __init__(
        self, bits: Mask = _NO_BITS, only_token: int | None = None, is_empty: bool = False
    ) -> None:
        self.bits, self.only_token, self.is_empty = bits, only_token, is_empty

    def allows(self, token: int) -> bool:
        if self.only_token is None:
            return bitmask.has(self.bits, token)
        return token == self.only_token

    def write(self, out: Mask) -> None:
        """Overwrites `out` with this mask's packed bits."""
        if self.only_token is None:
            out[:] = self.bits
        else:
            out.fill(0)
            out[self.only_token >> 5] = 1 << (self.only_token & 31)


class MaskPool:
    """Interns the masks of one vocabulary. A mask's bits are freed once nothing else uses them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._mask_words = vocabulary.mask_words
        self._by_bits: WeakValueDictionary[bytes, TokenMask] = WeakValueDictionary()
        self._by_token: dict[int, TokenMask] = {}
        self._unions: dict[tuple[TokenMask, ...], TokenMask] = {}
        self.end_tokens = self.intern(bitmask.from_tokens(vocabulary.end_tokens, vocabulary.size))

    def single(self, token: int) -> TokenMask:
        """The mask that allows only `token`."""
        mask = self._by_token.get(token)
        return mask or self._by_token.setdefault(token, TokenMask(only_token=token))

    def intern(self, bits: Mask) -> TokenMask:
        data = bits.tobytes()
        if mask := self._by_bits.get(data):
            return mask
        used_words = np.count_nonzero(bits)
        if used_words == 1 and len(tokens := bitmask.tokens_in(bits)) == 1:
            return self.single(tokens[0])
        mask = TokenMask(np.frombuffer(data, np.uint32), is_empty=not used_words)
        self._by_bits[data] = mask
        return mask

    def union(self, masks: tuple[TokenMask, ...]) -> TokenMask:
        if (union := self._unions.get(masks)) is None:
            if len(self._unions) >= MAX_CACHED_UNIONS:
                self._unions.clear()
            bits = np.bitwise_or.reduce([self.bits_of(mask) for mask in masks])
            union = self._unions[masks] = self.intern(bits)
        return union

    def bits_of(self, mask: TokenMask) -> Mask:
        """A copy of the mask's packed bits, which the caller may change."""
        bits = np.empty(self._mask_words, np.uint32)
        mask.write(bits)
        return bits
