"""Masks a batch of logits on any torch device: one packed buffer and one call a step."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from processors.tokens.bitmask import Mask


class Maskable(Protocol):
    def fill(self, mask: Mask) -> None: ...
    def end(self, mask: Mask) -> None:
        """Called if `fill` allowed nothing: the sampler would draw garbage from such a row."""


class BatchMasker:
    def __init__(self, words: int, device: torch.device) -> None:
        self._words, self._device = words, device
        self._bits = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8, device=device)
        self._buffer = np.empty((0, words + 1), np.uint32)
        if device.type == "cpu":
            from processors.batch.cpu_kernel import apply_masks  # no other device needs numba

            self._kernel = apply_masks
            apply_masks(np.empty((0, 0), np.float32), self._buffer)  # compiled before any request

    def apply(self, logits: torch.Tensor, rows: Sequence[tuple[int, Maskable]]) -> None:
        """`rows` pairs each constrained row of `logits`, in order, with its state."""
        if not rows:
            return
        if logits.is_cpu and logits.dtype == torch.float32 and logits.is_contiguous():
            if len(self._buffer) < len(rows):
                self._buffer = np.empty((len(rows), self._words + 1), np.uint32)
            self._kernel(logits.numpy(), self._fill(self._buffer[: len(rows)], rows))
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
