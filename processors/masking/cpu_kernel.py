"""The masking kernel for a CPU. Its loops over 32 bits compile to vector code."""

import numba
import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from processors.masking.step_masks import NO_MASK, ONLY_TOKEN
from processors.tokens.bitmask import Mask

Floats = NDArray[np.float32]

FEW = 8  # bans in a word that are cheaper to write one by one than to blend


def apply_masks(
    logits: torch.Tensor,
    slots: torch.Tensor,
    offsets: torch.Tensor,
    mask_ids: torch.Tensor,
    masks: torch.Tensor,
    measurements: torch.Tensor,
) -> None:
    """The arguments are described in `processors.masking.device`."""
    (rows, width), stride = logits.shape, logits.stride(0)
    flat = logits.as_strided(((rows - 1) * stride + width,), (1,))  # rows may have padding between
    row_slots, row_offsets, table = slots.numpy(), offsets.numpy(), mask_ids.numpy()
    row_ids = table[row_slots, row_offsets]
    bits = masks.numpy().view(np.uint32)
    for row in np.flatnonzero(table[row_slots, -1] & (row_ids != NO_MASK)):
        measured = _measure(logits[row].numpy(), row_ids[row : row + 1], bits)
        measurements.numpy()[row_slots[row], row_offsets[row]] = measured
    _mask_rows(flat.numpy(), stride, width, row_ids, bits, np.float32(-np.inf))


def _measure(logits: Floats, mask_id: NDArray[np.int32], masks: Mask) -> tuple[int, float]:
    """The first choice, and the probability that the mask removes."""
    first_choice = int(logits.argmax())
    weights = np.exp(logits - logits[first_choice])
    total = weights.sum()
    _mask_rows(weights, 0, len(weights), mask_id, masks, np.float32(0))
    return first_choice, float(1 - weights.sum() / total)


@numba.njit(nogil=True, cache=True)
def _mask_rows(
    flat: Floats, stride: int, width: int, ids: NDArray[np.int32], masks: Mask, banned: np.float32
) -> None:
    for index, mask_id in enumerate(ids):
        row = flat[index * stride : index * stride + width]
        if mask_id > NO_MASK:
            _mask_row(row, masks[mask_id], banned)
        elif mask_id < NO_MASK:
            row[: ONLY_TOKEN - mask_id] = banned
            row[ONLY_TOKEN - mask_id + 1 :] = banned


@numba.njit(nogil=True, cache=True, inline="always")
def _mask_row(row: Floats, mask: Mask, banned: np.float32) -> None:
    whole_words = len(row) // 32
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
