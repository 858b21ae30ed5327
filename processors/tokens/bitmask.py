"""Packed token masks: bit `token % 32` of word `token // 32` is set if the token is allowed."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.uint32]


def word_count(vocabulary_size: int) -> int:
    """The length of a mask for a vocabulary of this size, in 32-bit words."""
    return (vocabulary_size + 31) // 32


def pack(allowed: NDArray[np.bool_]) -> Mask:
    padded = np.pad(allowed, (0, -len(allowed) % 32))
    return np.packbits(padded, bitorder="little").view(np.uint32)


def unpack(mask: Mask, vocabulary_size: int) -> NDArray[np.bool_]:
    bits = np.unpackbits(mask.view(np.uint8), count=vocabulary_size, bitorder="little")
    return bits.view(np.bool_)


def from_tokens(tokens: Iterable[int], vocabulary_size: int) -> Mask:
    allowed = np.zeros(32 * word_count(vocabulary_size), np.bool_)
    allowed[list(tokens)] = True
    return np.packbits(allowed, bitorder="little").view(np.uint32)


def from_array(tokens: NDArray[np.int64], mask_words: int) -> Mask:
    """Builds the mask that allows `tokens`. For a few tokens it is faster than `from_tokens`."""
    mask = np.zeros(mask_words, np.uint32)
    np.bitwise_or.at(mask, tokens >> 5, (1 << (tokens & 31)).astype(np.uint32))
    return mask


def tokens_in(mask: Mask) -> list[int]:
    """Lists the allowed tokens in order. It skips zero words, so a sparse mask is cheap."""
    words = (mask != 0).nonzero()[0]
    bits = np.unpackbits(mask[words].view(np.uint8), bitorder="little").view(np.bool_).nonzero()[0]
    tokens: list[int] = (words[bits >> 5] << 5 | bits & 31).tolist()
    return tokens


def first_tokens(mask: Mask, limit: int) -> list[int]:
    """Lists the allowed tokens with the lowest ids, at most `limit` of them."""
    words = mask.nonzero()[0][:limit]
    return tokens_in(mask[: words[-1] + 1])[:limit] if len(words) else []


def count(mask: Mask) -> int:
    return int(np.bitwise_count(mask).sum())


def has(mask: Mask, token: int) -> bool:
    return bool(mask.item(token >> 5) >> (token & 31) & 1)


def allow(mask: Mask, tokens: Iterable[int]) -> None:
    for token in tokens:
        mask[token >> 5] = mask.item(token >> 5) | 1 << (token & 31)


def forbid(mask: Mask, tokens: Iterable[int]) -> None:
    for token in tokens:
        mask[token >> 5] = mask.item(token >> 5) & ~(1 << (token & 31))


class SparseMask:
    """A small set of tokens that can be intersected with a mask without reading the whole mask."""

    def __init__(self, mask: Mask) -> None:
        self._entries = [(token, token >> 5, 1 << (token & 31)) for token in tokens_in(mask)]

    def allowed_by(self, mask: Mask) -> list[int]:
        word_at = mask.item
        return [token for token, word, bit in self._entries if word_at(word) & bit]
