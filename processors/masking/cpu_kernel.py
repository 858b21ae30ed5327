"""The masking kernel for a CPU. numba compiles its loops over a word's 32 bits to vector code."""

import numba
import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from processors.masking.step_masks import NO_MASK, ONLY_TOKEN
from processors.tokens.bitmask import Mask

Floats = NDArray[np.float32]

# Up to this many banned tokens in a word are written one by one, which is cheaper than a blend.
MAX_SCALAR_WRITES = 8


def apply_masks(
    logits: torch.Tensor,
    slots: torch.Tensor,
    offsets: torch.Tensor,
    mask_ids: torch.Tensor,
    masks: torch.Tensor,
    measurements: torch.Tensor,
) -> None:
    """Masks the logits in place. `processors.masking.device` describes the arguments."""
    (rows, width), stride = logits.shape, logits.stride(0)
    # There may be padding between the rows, so the kernel takes a flat view and the stride.
    flat = logits.as_strided(((rows - 1) * stride + width,), (1,))
    row_slots, row_offsets, ids_by_slot = slots.numpy(), offsets.numpy(), mask_ids.numpy()
    row_ids = ids_by_slot[row_slots, row_offsets]
    bits = masks.numpy().view(np.uint32)
    is_measured = ids_by_slot[row_slots, -1]
    for row in np.flatnonzero(is_measured & (row_ids != NO_MASK)):
        measured = _measure(logits[row].numpy(), row_ids[row : row + 1], bits)
        measurements.numpy()[row_slots[row], row_offsets[row]] = measured
    _mask_rows(flat.numpy(), stride, width, row_ids, bits, np.float32(-np.inf))


def _measure(logits: Floats, mask_id: NDArray[np.int32], masks: Mask) -> tuple[int, float]:
    """Returns one row's top token before masking, and the probability that its mask removes."""
    top_token = int(logits.argmax())
    weights = np.exp(logits - logits[top_token])
    total = weights.sum()
    _mask_rows(weights, 0, len(weights), mask_id, masks, np.float32(0))
    return top_token, float(1 - weights.sum() / total)


@numba.njit(nogil=True, cache=True)
def _mask_rows(
    flat: Floats, stride: int, width: int, ids: NDArray[np.int32], masks: Mask, banned: np.float32
) -> None:
    """Writes the value `banned` over each entry that its row's mask does not allow."""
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
        # Most words ban all tokens outside a string, and few inside one. Those read no logit.
        if word == 0:
            for bit in range(32):
                block[bit] = banned
            continue
        bans, written = np.uint32(~word), 0
        while bans and written < MAX_SCALAR_WRITES:
            block[trailing_zeros(bans)] = banned
            bans, written = np.uint32(bans & (bans - 1)), written + 1
        if bans:
            for bit in range(32):
                block[bit] = block[bit] if word & np.uint32(1 << bit) else banned
    for token in range(whole_words * 32, len(row)):
        if not mask[whole_words] >> (token & 31) & 1:
            row[token] = banned
