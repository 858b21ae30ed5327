"""Masks a batch of logits on any torch device: one packed buffer and one call a step."""

from collections.abc import Sequence
from typing import Protocol

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from processors.bitmask import Mask


class Maskable(Protocol):
    def fill(self, mask: Mask) -> None: ...
    def end(self, mask: Mask) -> None:
        """Called if `fill` allowed nothing: the sampler would draw garbage from such a row."""


@numba.njit(nogil=True, cache=True)
def _mask_on_cpu(logits: NDArray[np.float32], packed: Mask) -> None:
    """logits: [batch, vocabulary]. packed: [rows, words + 1], the last column a row of `logits`."""
    banned = np.float32(-np.inf)
    whole_words = logits.shape[1] // 32
    for mask in packed:
        row = logits[mask[-1]]
        for index in range(whole_words):
            word = mask[index]
            if word == 0xFFFFFFFF:
                continue
            block = row[index * 32 : index * 32 + 32]
            if word == 0:  # the usual case outside strings, and it needs no reading
                for bit in range(32):
                    block[bit] = banned
            else:
                for bit in range(32):
                    block[bit] = block[bit] if word & np.uint32(1 << bit) else banned
        for token in range(whole_words * 32, len(row)):
            if not mask[whole_words] >> (token & 31) & 1:
                row[token] = banned


class BatchMasker:
    def __init__(self, words: int, device: torch.device) -> None:
        self._words, self._device = words, device
        self._bits = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8, device=device)
        self._buffer = np.empty((0, words + 1), np.uint32)
        if device.type == "cpu":  # compile now, not during the first request
            _mask_on_cpu(np.empty((0, 0), np.float32), self._buffer)

    def apply(self, logits: torch.Tensor, rows: Sequence[tuple[int, Maskable]]) -> None:
        """`rows` pairs each constrained row of `logits`, in order, with its state."""
        if not rows:
            return
        if logits.is_cpu and logits.dtype == torch.float32 and logits.is_contiguous():
            if len(self._buffer) < len(rows):
                self._buffer = np.empty((len(rows), self._words + 1), np.uint32)
            _mask_on_cpu(logits.numpy(), self._fill(self._buffer[: len(rows)], rows))
            return
        # On a GPU the forward pass is still running here, and nothing below waits for it. Torch's
        # allocator keeps a pinned block from reuse until its upload is done.
        host = torch.empty(
            (len(rows), self._words + 1), dtype=torch.int32, pin_memory=logits.is_cuda
        )
        self._fill(host.numpy().view(np.uint32), rows)
        packed = host.to(self._device, non_blocking=True)
        banned = (packed.view(torch.uint8)[:, :-4, None] & self._bits) == 0
        banned = banned.flatten(1)[:, : logits.shape[1]]
        if len(rows) == len(logits):
            logits.masked_fill_(banned, -torch.inf)
        else:
            index = packed[:, -1].long()
            logits.index_copy_(
                0, index, logits.index_select(0, index).masked_fill_(banned, -torch.inf)
            )

    @staticmethod
    def _fill(packed: Mask, rows: Sequence[tuple[int, Maskable]]) -> Mask:
        masks = packed[:, :-1]
        for mask, (_, row) in zip(masks, rows, strict=True):
            row.fill(mask)
        packed[:, -1] = [index for index, _ in rows]
        for empty in (masks.max(axis=1) == 0).nonzero()[0]:
            rows[empty][1].end(masks[empty])
        return packed
