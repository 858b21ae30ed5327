"""The adapter for vLLM's V1 model runner, whose state is keyed by batch row."""

from functools import cache
from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor, MoveDirectionality

from processors.batch.rows import Order, Row
from processors.vllm.worker import Core

PLACEHOLDER = -1  # under async scheduling, a token that the host has not seen yet


@cache
def _spare_cpu_generators() -> None:
    """vLLM 0.32 rewinds a seeded row's generator after each unfinished chunk of its prefill.

    A CPU generator raises at that, so any long prompt with a seed would kill the engine.
    """
    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    bookkeeping = CPUModelRunner._bookkeeping_sync

    def without_generators(runner: Any, *arguments: Any, **keywords: Any) -> Any:
        batch = runner.input_batch
        generators, batch.generators = batch.generators, {}
        try:
            return bookkeeping(runner, *arguments, **keywords)
        finally:
            batch.generators = generators

    CPUModelRunner._bookkeeping_sync = without_generators


class JsonLogitsProcessor(LogitsProcessor):
    def __init__(self, vllm_config: VllmConfig, device: torch.device, is_pin_memory: bool) -> None:
        self._core = Core(vllm_config, device)
        if device.type == "cpu":
            _spare_cpu_generators()
        self._rows: dict[int, tuple[Row, list[int]]] = {}  # with vLLM's live list of its output

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        if batch_update is None:
            return
        rows = self._rows
        for index in batch_update.removed:
            rows.pop(index, None)
        for index, params, _, output in batch_update.added:
            rows.pop(index, None)
            if order := Order.read(params.extra_args):
                rows[index] = (self._core.rows.admit(order), output)
        for source, target, direction in batch_update.moved:
            moving, displaced = rows.pop(source, None), rows.pop(target, None)
            if moving:
                rows[target] = moving
            if displaced and direction == MoveDirectionality.SWAP:
                rows[source] = displaced

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        # Only now has vLLM replaced the last placeholder. One that remains is in a discarded row.
        for row, output in self._rows.values():
            fresh = output[len(row.tokens) - len(row.order.given) :]
            row.extend(fresh[: fresh.index(PLACEHOLDER)] if PLACEHOLDER in fresh else fresh)
        self._core.masker.apply(logits, [(i, self._rows[i][0]) for i in sorted(self._rows)])
        return logits
