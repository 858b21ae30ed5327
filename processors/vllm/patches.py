"""Every method of vLLM's that we replace, and every private field of a runner that we write.

`messages.py` lists what these carry. The scheduler needs no patch, for it is a subclass.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from vllm.distributed import tensor_model_parallel_all_reduce
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import core_client
from vllm.v1.engine.core import EngineCore
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput

from processors.masking.device import DeviceMasker, Measurements, upload
from processors.masking.step_masks import StepMasks
from processors.reply.tokens import ReplyUpdate
from processors.vllm.messages import FORCED_RUNS, ForcedRun, MeasuredOutput, OutputsWithUpdates

# In the replica's process


def decode_reply_updates() -> None:
    """Call it before an engine is started: its client builds a decoder from this name."""
    core_client.EngineCoreOutputs = OutputsWithUpdates


def on_reply_updates(client: Any, receive: Callable[[dict[str, ReplyUpdate]], None]) -> None:
    """`receive` gets a step's updates before `AsyncLLM` hands out that step's tokens."""
    get_output = client.get_output_async

    async def get_output_async() -> OutputsWithUpdates:
        outputs = await get_output()
        receive(outputs.reply_updates)
        return outputs

    client.get_output_async = get_output_async


# In the engine core's process


def patch_engine_core() -> None:
    """vLLM answers a utility call when its future is done, and goes on stepping meanwhile."""

    def load_grammar(core: Any, handle: str, pickled: bytes, unload: list[str]) -> Future[bool]:
        return core.scheduler.grammars.load(handle, pickled, unload)

    EngineCore.load_grammar = load_grammar


# In each worker's process


class WorkerExtension:
    """vLLM mixes this into its worker class. `patch_runner` must be called before any request."""

    model_runner: Any

    def patch_runner(self) -> None:
        runner = self.model_runner
        if hasattr(runner, "req_states"):
            patch_v2_runner(runner)
        else:
            patch_v1_runner(runner)


def patch_v2_runner(runner: Any) -> None:
    add_requests, states = runner.add_requests, runner.req_states

    def add_requests_and_runs(step: SchedulerOutput) -> None:
        """`prefill_len` is sent to the device once a step, as it has only two buffers."""
        runs = getattr(step, FORCED_RUNS, None)
        if runs:
            _write_runs_v2(runner, runs)
        add_requests(step)
        if runs and not step.scheduled_new_reqs:
            states.prefill_len.copy_to_uva()

    runner.add_requests = add_requests_and_runs
    processors = runner.sampler.logits_processors if runner.sampler else []
    is_sharded = runner.batch_sharder is not None
    _patch_sampling(runner, processors, lambda: states.req_id_to_index, is_sharded)


def _write_runs_v2(runner: Any, runs: list[ForcedRun]) -> None:
    """Makes each run the unfinished end of its request's prefill.

    A step in flight may have sampled tokens from the run's start on. The device writes those
    first, so the run replaces them.
    """
    states = runner.req_states
    slots = np.array([states.req_id_to_index[run.request_id] for run in runs])
    starts, sizes = np.array([(run.start, len(run.tokens)) for run in runs]).T
    states.prefill_len.np[slots] = starts + sizes
    token_slots = np.repeat(slots, sizes)
    places = np.arange(sizes.sum()) + np.repeat(starts + sizes - sizes.cumsum(), sizes)
    tokens = [token for run in runs for token in run.tokens]
    columns = [slots, starts, starts + sizes, token_slots, places, tokens]
    uploaded = upload(np.concatenate(columns), torch.int32, states.device)
    slot, start, end, token_slot, place, token = uploaded.split([len(each) for each in columns])

    penalties = runner.sampler.penalties_state if runner.sampler else None
    if penalties and penalties.use_penalty[slots].any():
        _uncount_sampled(states, penalties.output_bin_counts, slot, start)
        ones = torch.ones_like(token)
        penalties.output_bin_counts.index_put_((token_slot, token), ones, accumulate=True)
    states.all_token_ids.gpu[token_slot, place] = token
    states.total_len.gpu[slot] = end
    states.num_computed_tokens.gpu[slot] = start
    if rope := getattr(runner.model_state, "rope_state", None):  # M-RoPE, where text has one offset
        shifted = upload(places + rope.prefill_delta.np[token_slots], torch.int32, states.device)
        positions = rope.prefill_positions.gpu.view(-1, rope.num_dims, rope.max_model_len)
        positions[token_slot, :, place] = shifted[:, None]


def _uncount_sampled(
    states: Any, counts: torch.Tensor, slot: torch.Tensor, start: torch.Tensor
) -> None:
    """Takes the tokens from `start` on out of the penalties' counts. One step has sampled them."""
    slot, width = slot[:, None], 1 + states.num_speculative_steps
    places = start[:, None] + torch.arange(width, device=states.device)
    exists = places < states.total_len.gpu[slot]
    tokens = states.all_token_ids.gpu[slot, places * exists]
    counts.index_put_((slot, tokens * exists), -exists.to(counts.dtype), accumulate=True)


def patch_v1_runner(runner: Any) -> None:
    update_states = runner._update_states

    def update_states_and_runs(step: SchedulerOutput) -> Any:
        result = update_states(step)
        for run in getattr(step, FORCED_RUNS, ()):
            _write_run_v1(runner, run)
        return result

    runner._update_states = update_states_and_runs
    processors = runner.input_batch.logitsprocs.non_argmax_invariant
    _patch_sampling(runner, processors, lambda: runner.input_batch.req_id_to_index, False)
    if runner.device.type == "cpu":
        _spare_cpu_generators(runner)


def _write_run_v1(runner: Any, run: ForcedRun) -> None:
    batch, request = runner.input_batch, runner.requests[run.request_id]
    row, end = batch.req_id_to_index[run.request_id], run.start + len(run.tokens)
    request.output_token_ids[run.start - request.num_prompt_tokens :] = run.tokens
    batch.token_ids_cpu[row, run.start : end] = run.tokens
    batch.is_token_ids[row, run.start : end] = True
    batch.num_tokens_no_spec[row] = end
    if batch.prev_req_id_to_index:  # or the sample of the step in flight would be fed as the last
        batch.prev_req_id_to_index.pop(run.request_id, None)


def _spare_cpu_generators(runner: Any) -> None:
    """vLLM 0.32 rewinds a seeded row's generator after each unfinished chunk of its prefill.

    A CPU generator raises at that, so any long prompt with a seed would kill the engine.
    """
    bookkeeping = runner._bookkeeping_sync

    def without_generators(*arguments: Any, **keywords: Any) -> Any:
        batch = runner.input_batch
        generators, batch.generators = batch.generators, {}
        try:
            return bookkeeping(*arguments, **keywords)
        finally:
            batch.generators = generators

    runner._bookkeeping_sync = without_generators


def _patch_sampling(
    runner: Any, processors: list[Any], slots: Callable[[], dict[str, int]], is_sharded: bool
) -> None:
    """The runner would apply the masks before it takes log probabilities, which must be raw.

    So they go to our processor instead. It is put first, to measure the model's own distribution.
    """
    sample_tokens = runner.sample_tokens
    if not processors:  # of a pipeline's stages, only the last samples
        runner.sample_tokens = lambda masks: sample_tokens(None)
        return
    processors.sort(key=lambda each: not isinstance(getattr(each, "masker", None), DeviceMasker))
    masker: DeviceMasker = processors[0].masker

    @torch.inference_mode()
    def sample_with_masks(masks: StepMasks | None) -> Any:
        masker.begin_step(masks, slots())
        output = sample_tokens(None)
        if not masker.is_measuring:
            return output
        if is_sharded:  # each rank has measured its own requests, and has zeros for the others
            masker.measurements.copy_(tensor_model_parallel_all_reduce(masker.measurements))
        return _with_measurements(output, masker.fetch_measurements())

    runner.sample_tokens = sample_with_masks


def _with_measurements(output: Any, wait: Callable[[], Measurements]) -> Any:
    if isinstance(output, AsyncModelRunnerOutput):
        get_output = output.get_output
        output.get_output = lambda: _with_measurements(get_output(), wait)
    elif isinstance(output, ModelRunnerOutput):
        own = {field.name: getattr(output, field.name) for field in fields(output)}
        return MeasuredOutput(**own, measurements=wait())
    return output
