"""The logits processor for vLLM's V1 model runner, whose state is keyed by batch row."""

from functools import cache
from typing import Any, NamedTuple

import torch
from vllm.config import VllmConfig
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor, MoveDirectionality
from vllm.v1.worker.gpu_input_batch import CachedRequestState, InputBatch

from processors.batch.masking import BatchMasker, Maskable
from processors.batch.params import ReplyParams
from processors.batch.rows import Row
from processors.vllm.loading import store_of_this_process
from processors.vllm.vetoes import VetoedRow, Vetoes

PLACEHOLDER = -1  # under async scheduling, a token that the host has not seen yet


@cache
def _let_new_requests_have_output() -> None:
    """V1 starts a new request with no output. After a jump there is some, which penalties count."""
    add_request = InputBatch.add_request

    def with_output(batch: InputBatch, request: CachedRequestState) -> int:
        params = ReplyParams.read(request.sampling_params.extra_args)
        if params and not request.output_token_ids:
            request.output_token_ids.extend(params.output)
        return add_request(batch, request)

    InputBatch.add_request = with_output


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


class _Entry(NamedTuple):
    row: Row
    output: list[int]  # vLLM's own, live list
    vetoes: Vetoes | None

    @property
    def maskable(self) -> Maskable:
        return VetoedRow(self.row, self.vetoes, self.row.tokens) if self.vetoes else self.row


class JsonLogitsProcessor(LogitsProcessor):
    def __init__(self, vllm_config: VllmConfig, device: torch.device, is_pin_memory: bool) -> None:
        self._grammars = store_of_this_process(vllm_config.model_config)
        self._masker = BatchMasker(self._grammars.vocabulary.words, device)
        self._entries: dict[int, _Entry] = {}
        _let_new_requests_have_output()
        if device.type == "cpu":
            _spare_cpu_generators()

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        if batch_update is None:
            return
        entries = self._entries
        previous = {row.params.name: row for row, _, _ in entries.values()}
        for index in batch_update.removed:
            entries.pop(index, None)
        for index, sampling_params, _, output in batch_update.added:
            entries.pop(index, None)
            if params := ReplyParams.read(sampling_params.extra_args):
                row = self._grammars.row(params, previous.get(params.name))
                vetoes = Vetoes.read(sampling_params.extra_args, self._grammars.vocabulary.size)
                entries[index] = _Entry(row, output, vetoes)
        for source, target, direction in batch_update.moved:
            moving, displaced = entries.pop(source, None), entries.pop(target, None)
            if moving:
                entries[target] = moving
            if displaced and direction == MoveDirectionality.SWAP:
                entries[source] = displaced

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        # Only now has vLLM replaced the last placeholder. One that remains is in a discarded row.
        entries = self._entries
        for row, output, _ in entries.values():
            fresh = output[len(row.tokens) :]
            row.extend(fresh[: fresh.index(PLACEHOLDER)] if PLACEHOLDER in fresh else fresh)
        self._masker.apply(logits, [(index, entries[index].maskable) for index in sorted(entries)])
        return logits
