"""Applies packed masks to float32 logits on a CPU. Loops over 32 bits compile to vector code."""

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from processors.tokens.bitmask import Mask

FEW = 8  # bans in a word that are cheaper to write one by one than to blend


@numba.njit(nogil=True, cache=True)
def apply_masks(logits: NDArray[np.float32], packed: Mask) -> None:
    """logits: [batch, vocabulary]. packed: [rows, words + 1], the last column a row of `logits`."""
    banned = np.float32(-np.inf)
    whole_words = logits.shape[1] // 32
    for mask in packed:
        row = logits[mask[-1]]
        for index in range(whole_words):
            word = mask[index]
            block = row[index * 32 : index * 32 + 32]
            if word == 0:  # the usual case outside strings
                for bit in range(32):
                    block[bit] = banned
                continue
            bans, written = np.uint32(~word), 0
            while bans and written < FEW:  # the usual case inside them. Neither reads a logit
                block[trailing_zeros(bans)] = banned
                bans, written = np.uint32(bans & (bans - 1)), written + 1
            if bans:
                for bit in range(32):
                    block[bit] = block[bit] if word & np.uint32(1 << bit) else banned
        for token in range(whole_words * 32, len(row)):
            if not mask[whole_words] >> (token & 31) & 1:
                row[token] = banned
