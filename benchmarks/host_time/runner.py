"""The host's side of vLLM's V2 model runner, around a model that writes given tokens at once."""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager
from random import Random
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.worker.gpu import buffer_utils
from vllm.v1.worker.gpu.states import RequestState
from vllm.v1.worker.gpu.structured_outputs import _build_grammar_mapping

from processors.vllm import patches
from processors.vllm.logits_processor_v2 import MaskLogitsProcessorV2
from processors.vllm.messages import (
    FORCED_RUNS_ATTRIBUTE,
    RunnerOutputWithMeasurements,
    batch_shape,
)

DRAFT_ACCURACY = 0.7  # the chance that a draft token is right


class _HostBuffer:
    def __init__(self, size: Any, dtype: torch.dtype) -> None:
        self.cpu = torch.zeros(size, dtype=dtype)
        self.np = self.cpu.numpy()

    def uva(self, length: int | None = None) -> torch.Tensor:
        return self.cpu[:length]


class _NoKernel:
    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *arguments, **keywords: None


def stub_out_the_device() -> None:
    """Patches vLLM so that it still stages each write on the host, but launches no kernel."""
    buffer_utils._apply_write_kernel = _NoKernel()
    buffer_utils.is_uva_available = lambda: True
    buffer_utils.UvaBuffer = _HostBuffer
    buffer_utils.async_tensor_h2d = lambda data, device, dtype: torch.tensor(data, dtype=dtype)


class ScriptedRunner:
    """A runner with no model. `timed` is entered around the work that a real one does too."""

    def __init__(
        self,
        config: VllmConfig,
        is_ours: bool,
        end_token: int,
        timed: Callable[[], AbstractContextManager[None]],
    ) -> None:
        shape, device = batch_shape(config), torch.device("cpu")
        self._drafts, self._end_token, self._timed = shape.rows_per_request - 1, end_token, timed
        self.req_states = RequestState(
            shape.max_requests,
            config.model_config.max_model_len,
            config.scheduler_config.max_num_batched_tokens,
            self._drafts,
            shape.vocabulary_size,
            device,
        )
        self.replies: dict[str, list[int]] = {}  # what the model will write, by request
        self.step = SchedulerOutput.make_empty()
        self.bytes_sent = 0  # what the last step would send, if the workers were other processes
        self._sequences: dict[str, SimpleNamespace] = {}
        self._latest_drafts, self._random = DraftTokenIds([], []), Random(0)
        rows = shape.max_requests * shape.rows_per_request
        self._stock_masks = torch.empty((rows, shape.mask_words), dtype=torch.int32)
        self._receive_masks: Callable[[Any], Any] = self._upload_stock_masks
        if is_ours:
            self._patch(MaskLogitsProcessorV2(config, self.req_states))

    def _patch(self, processor: MaskLogitsProcessorV2) -> None:
        penalties = SimpleNamespace(use_penalty=np.zeros(self.req_states.max_num_reqs, bool))
        patched = SimpleNamespace(
            req_states=self.req_states,
            sampler=SimpleNamespace(logits_processors=[processor], penalties_state=penalties),
            model_state=None,
            batch_sharder=None,
            add_requests=self._add_requests,
            sample_tokens=lambda _: ModelRunnerOutput(req_ids=[], req_id_to_index={}),
        )
        patches.patch_v2_runner(patched)
        self._add_requests = patched.add_requests  # type: ignore[method-assign]
        self._receive_masks = patched.sample_tokens

    def execute_model(self, step: SchedulerOutput) -> None:
        self.step, self.bytes_sent = step, len(pickle.dumps(step))
        with self._timed():
            for name in sorted(step.finished_req_ids | step.preempted_req_ids):
                self.req_states.remove_request(name)
            self._add_requests(step)
        for name in step.finished_req_ids:
            del self._sequences[name], self.replies[name]
        for new in step.scheduled_new_reqs:
            self._sequences[new.req_id] = SimpleNamespace(
                prompt=new.prompt_len,
                length=len(new.prefill_token_ids),
                computed=new.num_computed_tokens,
                drafts=[],
            )
        for name, start, tokens in getattr(step, FORCED_RUNS_ATTRIBUTE, ()):
            self._sequences[name].length = start + len(tokens)
            self._sequences[name].computed = start

    def _add_requests(self, step: SchedulerOutput) -> None:
        for new in step.scheduled_new_reqs:
            tokens, computed = new.prefill_token_ids, new.num_computed_tokens
            budget = new.sampling_params.max_tokens
            self.req_states.add_request(new.req_id, new.prompt_len, tokens, computed, budget)
        if step.scheduled_new_reqs:
            self.req_states.apply_staged_writes()

    def _upload_stock_masks(self, masks: GrammarOutput | None) -> None:
        """The host's part of `StructuredOutputsWorker.apply_grammar_bitmask`."""
        if masks is None:
            return
        bits = torch.from_numpy(masks.grammar_bitmask)
        self._stock_masks[: len(bits)].copy_(bits)  # A real runner copies into pinned memory.
        names, width = list(self.step.num_scheduled_tokens), 1 + self._drafts
        starts = np.arange(len(names) + 1) * width
        masked = masks.structured_output_request_ids
        torch.tensor(_build_grammar_mapping(names, masked, starts, None, 1, width))

    def sample_tokens(self, masks: Any) -> ModelRunnerOutput:
        self.bytes_sent += len(pickle.dumps(masks, protocol=5))
        with self._timed():
            measured = getattr(self._receive_masks(masks), "measurements", {})
        names = list(self.step.num_scheduled_tokens)
        sampled = [self._sample(name) for name in names]
        self._latest_drafts = DraftTokenIds(names, [self._sequences[n].drafts[:] for n in names])
        rows = {name: row for row, name in enumerate(names)}
        # The model's first choice is always the token that it writes.
        measurements = {name: [[token, 0.0] for token in sampled[rows[name]]] for name in measured}
        return RunnerOutputWithMeasurements(names, rows, sampled, measurements=measurements)

    def take_draft_token_ids(self) -> DraftTokenIds:
        return self._latest_drafts

    def _sample(self, name: str) -> list[int]:
        sequence = self._sequences[name]
        drafts = sequence.drafts[: len(self.step.scheduled_spec_decode_tokens.get(name, ()))]
        sequence.computed += self.step.num_scheduled_tokens[name] - len(drafts)
        if sequence.computed < sequence.length:
            return []
        wanted = self._next_tokens(name, len(drafts) + 1)
        accepted = next((i for i, draft in enumerate(drafts) if draft != wanted[i]), len(drafts))
        sequence.computed += accepted
        sequence.length += accepted + 1
        sequence.drafts = [
            token
            if self._random.random() < DRAFT_ACCURACY
            else self._random.choice(self.replies[name])
            for token in self._next_tokens(name, self._drafts)
        ]
        return wanted[: accepted + 1]

    def _next_tokens(self, name: str, count: int) -> list[int]:
        start = self._sequences[name].length - self._sequences[name].prompt
        tokens = self.replies[name][start : start + count]
        return tokens + [self._end_token] * (count - len(tokens))
