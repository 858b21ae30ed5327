"""The logits processor for vLLM's V2 model runner, whose state is on the device, keyed by slot."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu.sample.logits_processor.interface import (
    LogitsContext,
    LogitsProcessor,
    LogitsProcRequestState,
)
from vllm.v1.worker.gpu.states import RequestState

from processors.batch.masking import BatchMasker, Maskable
from processors.batch.params import ReplyParams
from processors.batch.rows import Row
from processors.vllm.loading import store_of_this_process
from processors.vllm.vetoes import VetoedRow, Vetoes


@cache
def _announce_steps() -> None:
    """vLLM calls a processor before the forward pass only in steps that admit a request."""
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    update_requests = GPUModelRunner.update_requests

    def announcing(runner: Any, step: SchedulerOutput) -> None:
        update_requests(runner, step)
        # Of a pipeline's stages, only the last has a sampler.
        for processor in runner.sampler.logits_processors if runner.sampler else ():
            if isinstance(processor, JsonLogitsProcessor):
                processor.before_forward(runner.req_states, step)

    GPUModelRunner.update_requests = announcing


class _Slot(NamedTuple):
    length: int  # of the prompt and the output
    latest: list[int]  # as many of its last tokens as one step can add
    drafts: list[int]


class _Snapshot:
    """Every slot's last tokens and drafts, copied out before a forward pass is queued.

    Reading it waits for the previous step only, so masks are computed while this one runs.
    """

    def __init__(self, states: RequestState, step: SchedulerOutput) -> None:
        self.draft_counts = {
            states.req_id_to_index[request_id]: len(drafts)
            for request_id, drafts in step.scheduled_spec_decode_tokens.items()
        }
        self._width = states.num_speculative_steps + 1
        lengths, tokens = states.total_len.gpu[:, None], states.all_token_ids.gpu
        places = lengths + torch.arange(-self._width, 0, device=states.device)
        latest = tokens.gather(1, places.clamp(0, tokens.shape[1] - 1))
        table = torch.cat([lengths, latest, states.draft_tokens.int()], dim=1)
        self._host = table.to("cpu", non_blocking=True)
        self._copied = torch.Event(states.device) if states.device.type != "cpu" else None
        if self._copied:
            self._copied.record()

    def __getitem__(self, slot: int) -> _Slot:
        length, *tokens = self._table[slot]
        return _Slot(length, tokens[: self._width], tokens[self._width :])

    @cached_property
    def _table(self) -> list[list[int]]:
        if self._copied:
            self._copied.synchronize()
        return self._host.tolist()


class JsonLogitsProcessor(LogitsProcessor):
    def __init__(self, vllm_config: VllmConfig, req_states: LogitsProcRequestState) -> None:
        self._grammars = store_of_this_process(vllm_config.model_config)
        self._masker = BatchMasker(self._grammars.vocabulary.words, req_states.device)
        self._states = req_states
        self._rows: dict[int, Row] = {}
        self._vetoes: dict[int, Vetoes | None] = {}
        self._snapshot: _Snapshot | None = None  # None in a step that has no constrained request
        _announce_steps()

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        previous = self._rows.pop(req_idx, None)  # after a jump, a request gets its slot back
        if params := ReplyParams.read(sampling_params.extra_args):
            self._rows[req_idx] = self._grammars.row(params, previous)
            size = self._grammars.vocabulary.size
            self._vetoes[req_idx] = Vetoes.read(sampling_params.extra_args, size)
        return params is not None

    def before_forward(self, states: RequestState, step: SchedulerOutput) -> None:
        slots = map(states.req_id_to_index.__getitem__, step.num_scheduled_tokens)
        is_needed = not self._rows.keys().isdisjoint(slots)
        self._snapshot = _Snapshot(states, step) if is_needed else None

    def apply(self, logits: torch.Tensor, ctx: LogitsContext) -> torch.Tensor:
        snapshot, states = self._snapshot, self._states
        if snapshot is None:
            return logits
        slots, visible = ctx.idx_mapping_np.tolist(), ctx.seq_lens_upper_bound_np.tolist()
        starts = _first_rows([snapshot.draft_counts.get(slot, 0) for slot in slots], logits, ctx)
        masked: list[tuple[int, Maskable]] = []
        for place, (start, end) in enumerate(pairwise(starts)):
            slot = slots[place]
            row = self._rows.get(slot)
            if row is None or visible[place] < states.prefill_len.np[slot]:
                continue  # a sample from the middle of a prefill is dropped
            length, latest, drafts = snapshot[slot]
            unseen = length - int(states.prompt_len.np[slot]) - len(row.tokens)
            row.extend(latest[len(latest) - unseen :])
            masked += enumerate(_rows(row, drafts[: end - start - 1], self._vetoes[slot]), start)
        self._masker.apply(logits, masked)
        return logits


def _rows(row: Row, drafts: list[int], vetoes: Vetoes | None) -> Sequence[Maskable]:
    """A request's rows of logits: one, and one more after each draft token."""
    rows: Sequence[Maskable] = row.with_drafts(drafts) if drafts else [row]
    if vetoes is None:
        return rows
    return [VetoedRow(each, vetoes, row.tokens + drafts[:at]) for at, each in enumerate(rows)]


def _first_rows(draft_counts: list[int], logits: torch.Tensor, ctx: LogitsContext) -> list[int]:
    """Where each request's rows of `logits` start, and where the last one's end."""
    starts = [0, *accumulate(count + 1 for count in draft_counts)]
    if starts[-1] == len(logits):
        return starts
    # Adaptive verification has dropped drafts on the device. Asking which waits for the pass.
    offsets = ctx.expanded_local_pos.tolist()
    return [*(row for row, offset in enumerate(offsets) if offset == 0), len(logits)]
