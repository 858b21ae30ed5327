"""The masking kernel for a GPU. One program masks a row of logits, and measures it if asked."""

import torch
import triton
import triton.language as tl

from processors.masking import step_masks

BLOCK_TOKENS = 8192
WARPS = 16

NO_MASK = tl.constexpr(step_masks.NO_MASK)
ONLY_TOKEN = tl.constexpr(step_masks.ONLY_TOKEN)
# The running maximum starts from a finite value, so that `inf - inf` never arises.
MIN_LOGIT = tl.constexpr(-3e38)


def apply_masks(
    logits: torch.Tensor,
    slots: torch.Tensor,
    offsets: torch.Tensor,
    mask_ids: torch.Tensor,
    masks: torch.Tensor,
    measurements: torch.Tensor,
) -> None:
    """Masks the logits in place. `processors.masking.device` describes the arguments."""
    mask_rows[(len(logits),)](
        logits,
        logits.stride(0),
        slots,
        offsets,
        mask_ids,
        masks,
        measurements,
        VOCABULARY_SIZE=logits.shape[1],
        WORDS=masks.shape[1],
        ROWS_PER_REQUEST=measurements.shape[1],
        BLOCK=BLOCK_TOKENS,
        num_warps=WARPS,
    )


@triton.jit
def mask_rows(
    logits: tl.tensor,
    logits_stride: int,
    slots: tl.tensor,
    offsets: tl.tensor,
    mask_ids: tl.tensor,
    masks: tl.tensor,
    measurements: tl.tensor,
    VOCABULARY_SIZE: tl.constexpr,
    WORDS: tl.constexpr,
    ROWS_PER_REQUEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Masks one row. It reads the logits only to measure the row, with an online softmax."""
    index = tl.program_id(0)
    slot, offset = tl.load(slots + index), tl.load(offsets + index)
    request_mask_ids = mask_ids + slot * (ROWS_PER_REQUEST + 1)
    mask_id = tl.load(request_mask_ids + offset)
    is_measured = tl.load(request_mask_ids + ROWS_PER_REQUEST) != 0
    if mask_id == NO_MASK:
        return
    row = logits + index.to(tl.int64) * logits_stride
    mask = masks + tl.maximum(mask_id, 0).to(tl.int64) * WORDS

    highest = tl.full((), MIN_LOGIT, tl.float32)
    top_token = tl.zeros((), tl.int32)
    # `total` sums exp(logit - highest) over all tokens, and `removed` over the banned ones.
    total = tl.zeros((), tl.float32)
    removed = tl.zeros((), tl.float32)
    for start in range(0, VOCABULARY_SIZE, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        exists = tokens < VOCABULARY_SIZE
        indices = start // 32 + tl.arange(0, BLOCK // 32)
        words = tl.load(mask + indices, mask=(indices < WORDS) & (mask_id >= 0), other=0)
        bits = tl.reshape((words[:, None] >> tl.arange(0, 32)[None, :]) & 1, (BLOCK,))
        # A negative id loads no bits, and allows only the token `ONLY_TOKEN - mask_id`.
        is_banned = (bits == 0) & (tokens + mask_id != ONLY_TOKEN)
        if is_measured:
            values = tl.load(row + tokens, mask=exists, other=-float("inf"))
            block_highest, argmax = tl.max(values, 0, return_indices=True)
            top_token = tl.where(block_highest > highest, start + argmax, top_token)
            new_highest = tl.maximum(highest, block_highest)
            weights, rescale = tl.exp(values - new_highest), tl.exp(highest - new_highest)
            total = total * rescale + tl.sum(weights, 0)
            removed = removed * rescale + tl.sum(tl.where(is_banned, weights, 0.0), 0)
            highest = new_highest
        tl.store(row + tokens, -float("inf"), mask=exists & is_banned)
    if is_measured:
        out = measurements + (slot * ROWS_PER_REQUEST + offset) * 2
        tl.store(out, top_token.to(tl.float32))  # This is exact for up to 2**24 tokens.
        tl.store(out + 1, removed / total)
