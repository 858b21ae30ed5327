"""The logits processor for vLLM's V2 model runner, where drafts give a request several rows."""

import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor.interface import (
    LogitsContext,
    LogitsProcessor,
    LogitsProcRequestState,
)

from processors.masking.device import DeviceMasker
from processors.reply.params import EXTRA_ARGS_KEY
from processors.vllm.messages import batch_shape


class MaskLogitsProcessorV2(LogitsProcessor):
    """Applies the masks that the scheduler chose for this step, and keeps no request's state."""

    def __init__(self, vllm_config: VllmConfig, req_states: LogitsProcRequestState) -> None:
        self.masker = DeviceMasker(batch_shape(vllm_config), req_states.device)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        """Returns whether the request is masked, which the scheduler has put in `extra_args`."""
        return bool((sampling_params.extra_args or {}).get(EXTRA_ARGS_KEY))

    def apply(self, logits: torch.Tensor, ctx: LogitsContext) -> torch.Tensor:
        self.masker.apply(logits, ctx.expanded_idx_mapping, ctx.expanded_local_pos)
        return logits
