"""The logits processor for vLLM's V1 model runner, where a request's slot is its batch row."""

import torch
from vllm.config import VllmConfig
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor

from processors.masking.device import DeviceMasker
from processors.vllm.messages import batch_shape


class MaskLogitsProcessorV1(LogitsProcessor):
    """Applies the masks that the scheduler chose for this step, and keeps no request's state."""

    def __init__(self, vllm_config: VllmConfig, device: torch.device, is_pin_memory: bool) -> None:
        shape = batch_shape(vllm_config)
        self.masker = DeviceMasker(shape, device)
        self._rows = torch.arange(shape.max_requests, device=device)
        self._offsets = torch.zeros_like(self._rows)  # V1 gets no drafts, so each offset is 0.

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        pass

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        self.masker.apply(logits, self._rows[: len(logits)], self._offsets[: len(logits)])
        return logits
