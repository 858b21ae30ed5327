"""The adapter for vLLM's V2 model runner, whose state is keyed by slot and lives on the device."""

import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor.interface import (
    LogitsContext,
    LogitsProcessor,
    LogitsProcRequestState,
)

from processors.batch.rows import Order, Row
from processors.vllm.worker import Core


class _Snapshot:
    """Every slot's length and last token, copied out before a forward pass is queued.

    Reading it waits for the previous step only, so masks are computed while this one runs.
    """

    def __init__(self, states: LogitsProcRequestState) -> None:
        lengths, tokens = states.total_len.gpu, states.all_token_ids.gpu
        last = tokens.gather(1, (lengths.long() - 1).clamp(0, tokens.shape[1] - 1)[:, None])
        self._host = torch.stack([lengths, last[:, 0]], dim=1).to("cpu", non_blocking=True)
        self._copied = torch.Event(states.device) if states.device.type != "cpu" else None
        if self._copied:
            self._copied.record()

    def read(self) -> list[list[int]]:
        if self._copied:
            self._copied.synchronize()
        return self._host.tolist()


class JsonLogitsProcessor(LogitsProcessor):
    def __init__(self, vllm_config: VllmConfig, req_states: LogitsProcRequestState) -> None:
        self._core = Core(vllm_config, req_states.device)
        self._states = req_states
        self._rows: dict[int, Row] = {}
        self._snapshot: _Snapshot | None = None
        self._was_needed = False

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        self._rows.pop(req_idx, None)
        self._snapshot = None
        if order := Order.read(sampling_params.extra_args):
            self._rows[req_idx] = self._core.rows.admit(order)
        return order is not None

    def apply_staged_writes(self) -> None:
        self._snapshot = _Snapshot(self._states) if self._was_needed else None
        self._was_needed = False

    def apply(self, logits: torch.Tensor, ctx: LogitsContext) -> torch.Tensor:
        slots, lengths = ctx.idx_mapping_np.tolist(), ctx.seq_lens_upper_bound_np.tolist()
        # A row that is still in its prefill has its sample dropped.
        active = [
            (index, slot, self._rows[slot])
            for index, slot in enumerate(slots)
            if slot in self._rows and lengths[index] >= self._states.prefill_len.np[slot]
        ]
        latest = self._snapshot.read() if active and self._snapshot else None
        self._snapshot, self._was_needed = None, bool(active)
        for index, slot, row in active:
            known, length = row.order.start + len(row.tokens), lengths[index]
            if latest and latest[slot][0] == length == known + 1:
                row.extend(latest[slot][1:])
            elif known < length:  # after a preemption, or without a snapshot; this waits
                row.extend(self._states.all_token_ids.gpu[slot, known:length].tolist())
        self._core.masker.apply(logits, [(index, row) for index, _, row in active])
        return logits
