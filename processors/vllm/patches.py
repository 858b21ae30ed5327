"""The one home of every private use of vLLM, each with its reason and the code that it depends on.

A private use replaces a method, touches an underscore attribute, or reaches through `AsyncLLM` or
a model runner into their parts. The functions below are grouped by the process that they run in.
Our scheduler mixins override vLLM's methods in their own files, and are listed here too.
`messages.py` describes the data that the patches carry.

`VLLM_INTERNALS` names each upstream attribute, and a test fails by that name if it is gone.
Upstream paths are relative to the `vllm` package, as of release 0.32.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from vllm.distributed import tensor_model_parallel_all_reduce
from vllm.logging_utils import dump_input
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import core_client
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput

from processors.masking.device import DeviceMasker, Measurements, upload
from processors.masking.step_masks import StepMasks
from processors.reply.tokens import ReplyUpdate
from processors.vllm.messages import (
    FORCED_RUNS_ATTRIBUTE,
    CoreOutputsWithUpdates,
    ForcedRun,
    RunnerOutputWithMeasurements,
)

# Maps an upstream "file" or "file:class" to the attributes that we replace, override or use.
VLLM_INTERNALS: dict[str, tuple[str, ...]] = {
    # Used by our scheduler mixins, in scheduler.py, jump_forward.py and fairness.py.
    "v1/core/sched/scheduler.py:Scheduler": (
        "add_request",  # overridden to start following a reply, and to note its tenant
        "_free_request",  # overridden because every finished or aborted request passes through it
        "schedule",  # overridden to reorder the queues and to take jumps first
        "_update_after_schedule",  # overridden to add to a step before it counts as computed
        "get_grammar_bitmask",  # overridden to return our mask ids
        "update_from_output",  # overridden to attach our updates for the replica
        "_update_request_with_output",  # overridden to follow tokens, and to add or hold some back
        "_preempt_request",  # called to make room for a sequence of a lower fair rank
        # Fair shares reorder these queues.
        *("requests", "running", "waiting", "deferred_waiting", "policy"),
        # These limits are only read.
        *("max_num_active_reqs", "max_num_running_reqs", "max_num_scheduled_tokens"),
        *("max_model_len", "num_spec_tokens", "scheduler_config", "vllm_config"),
    ),
    "v1/request.py:Request": (
        # A jump appends its run, and rewinds the request so that the run is fed like a prefill.
        *("append_output_token_ids", "num_computed_tokens", "is_prefill_chunk", "spec_token_ids"),
        # A jump discards the output of the steps in flight. It also resets the later releases'
        # `num_output_placeholder_steps`, which 0.32 does not have.
        *("num_output_placeholders", "num_in_flight_tokens"),
        *("drop_stale_output", "num_stale_output_tokens"),
        "status",  # set to finish a complete reply
        "priority",  # overwritten with the fair order, under the priority policy
        "prefill_stats",  # replaced for a request that starts with output tokens
        # These are only read.
        *("request_id", "client_index", "sampling_params", "max_tokens", "all_token_ids"),
        *("num_tokens", "num_prompt_tokens", "num_output_tokens"),
    ),
    "v1/core/sched/output.py:SchedulerOutput": (
        # These flags make vLLM treat a masked step as it treats its own structured output. We also
        # set the later releases' `has_structured_output_spec_decode`, which 0.32 does not have.
        *("pending_structured_output_tokens", "has_structured_output_requests"),
        # These are only read.
        *("scheduled_new_reqs", "scheduled_spec_decode_tokens"),
        *("num_scheduled_tokens", "total_num_scheduled_tokens"),
    ),
    "v1/core/sched/output.py:NewRequestData": ("req_id", "prefill_token_ids"),
    "v1/metrics/stats.py:PrefillStats": ("set",),
    "v1/outputs.py:ModelRunnerOutput": ("req_ids", "logprobs"),
    "v1/outputs.py:LogprobsLists": ("slice_request", "logprob_token_ids", "logprobs"),
    # Used below, in the replica's process.
    "v1/engine/async_llm.py:AsyncLLM": ("engine_core", "output_handler"),
    "v1/engine/core_client.py": ("EngineCoreOutputs",),
    "v1/engine/core_client.py:AsyncMPClient": ("get_output_async", "call_utility_async"),
    # Used below, in the engine core's process.
    "v1/engine/core.py:EngineCore": ("scheduler",),
    "v1/engine/core.py:EngineCoreProc": ("_invoke_utility_method",),
    "logging_utils/dump_input.py": ("logger", "dump_engine_exception"),
    # Used below, in each worker's process, with either model runner.
    "v1/worker/worker_base.py:WorkerBase": ("model_runner",),
    "v1/outputs.py:AsyncModelRunnerOutput": ("get_output",),
    # Used below, with the V2 model runner.
    "v1/worker/gpu/model_runner.py:GPUModelRunner": (
        *("add_requests", "sample_tokens"),  # replaced
        *("req_states", "sampler", "batch_sharder", "model_state"),
    ),
    "v1/worker/gpu/states.py:RequestState": (
        *("all_token_ids", "total_len", "prefill_len", "num_computed_tokens"),  # written by a jump
        *("req_id_to_index", "num_speculative_steps", "device"),
    ),
    "v1/worker/gpu/buffer_utils.py:UvaBackedTensor": ("np", "copy_to_uva"),
    "v1/worker/gpu/buffer_utils.py:StagedWriteTensor": ("gpu",),
    "v1/worker/gpu/sample/sampler.py:Sampler": ("logits_processors", "penalties_state"),
    "v1/worker/gpu/sample/penalties.py:PenaltiesState": ("use_penalty", "output_bin_counts"),
    "v1/worker/gpu/model_states/default.py:DefaultModelState": ("rope_state",),
    "v1/worker/gpu/mm/rope.py:RopeState": (
        "prefill_positions",  # written by a jump
        *("prefill_delta", "num_dims", "max_model_len"),
    ),
    # Used below, with the V1 model runner.
    "v1/worker/gpu_model_runner.py:GPUModelRunner": (
        *("_update_states", "_bookkeeping_sync", "sample_tokens"),  # replaced
        *("input_batch", "requests", "device"),
    ),
    "v1/worker/gpu_input_batch.py:InputBatch": (
        # A jump writes these.
        *("token_ids_cpu", "is_token_ids", "num_tokens_no_spec", "prev_req_id_to_index"),
        *("req_id_to_index", "logitsprocs", "generators"),
    ),
    "v1/worker/gpu_input_batch.py:CachedRequestState": ("output_token_ids", "num_prompt_tokens"),
    "v1/sample/logits_processor/state.py:LogitsProcessors": ("non_argmax_invariant",),
}


# In the replica's process


def decode_outputs_with_updates() -> None:
    """Makes the engine's client decode our subclass of `EngineCoreOutputs`, with its updates.

    vLLM has no way to add a field to that message. Call this before the engine is started.
    Upstream: `MPClient.__init__` in v1/engine/core_client.py builds its decoder from this name.
    """
    core_client.EngineCoreOutputs = CoreOutputsWithUpdates


def subscribe_to_reply_updates(
    llm: AsyncLLM, receive: Callable[[dict[str, ReplyUpdate]], None]
) -> None:
    """Calls `receive` with each step's updates, before `AsyncLLM` hands out that step's tokens.

    `AsyncLLM` would drop the updates, because it reads only the fields that it knows.
    Upstream: `AsyncLLM._run_output_handler` in v1/engine/async_llm.py fetches each step's outputs
    with `engine_core.get_output_async`.
    """
    vllm_get_output = llm.engine_core.get_output_async

    async def get_output_async() -> CoreOutputsWithUpdates:
        outputs = await vllm_get_output()
        receive(outputs.reply_updates)
        return outputs

    llm.engine_core.get_output_async = get_output_async


async def load_grammar_in_scheduler(
    llm: AsyncLLM, handle: str, pickled: bytes, unload: list[str]
) -> bool:
    """Calls `GrammarStore.load` in the engine core, and returns whether the build has succeeded.

    Raises EngineDeadError if the engine dies first. `AsyncLLM` has no public call that reaches the
    scheduler, so this is a utility call to the method that `patch_engine_core` adds.
    Upstream: `AsyncMPClient.call_utility_async` in v1/engine/core_client.py never answers if the
    engine dies, but the task `AsyncLLM.output_handler` in v1/engine/async_llm.py then ends.
    """
    call = llm.engine_core.call_utility_async("load_grammar", handle, pickled, unload)
    answer = asyncio.create_task(call)
    await asyncio.wait([answer, llm.output_handler], return_when=asyncio.FIRST_COMPLETED)
    if not answer.done():
        answer.cancel()
        raise EngineDeadError()
    return answer.result()


async def patch_workers(llm: AsyncLLM) -> None:
    """Runs `WorkerExtension.patch_runner` in every worker. Call this before the first request."""
    await llm.collective_rpc("patch_runner")


# In the engine core's process


def patch_engine_core() -> None:
    """Adds the utility method `load_grammar`, by which the replica reaches the grammar store.

    The method returns a future, so that the engine goes on stepping while the grammar is built.
    Upstream: `EngineCoreProc` in v1/engine/core.py finds a utility method by its name, and its
    `_invoke_utility_method` answers when a returned future is done.
    """

    def load_grammar(core: Any, handle: str, pickled: bytes, unload: list[str]) -> Future[bool]:
        return core.scheduler.grammars.load(handle, pickled, unload)

    EngineCore.load_grammar = load_grammar


def set_crash_dump_logging(is_enabled: bool) -> None:
    """Sets whether vLLM logs the batch that crashed the engine. vLLM has no setting for that.

    The dump holds clients' data: each request's sampling parameters, forced tokens and drafts.
    Upstream: `dump_engine_exception` in logging_utils/dump_input.py uses its module's logger.
    """
    logging.getLogger(dump_input.__name__).disabled = not is_enabled


# In each worker's process, with either model runner


class WorkerExtension:
    """vLLM mixes this class into its worker, which gives `collective_rpc` a way to the runner.

    Upstream: `WorkerWrapperBase.init_worker` in v1/worker/worker_base.py.
    """

    model_runner: Any

    def patch_runner(self) -> None:
        runner = self.model_runner
        if hasattr(runner, "req_states"):
            patch_v2_runner(runner)
        else:
            patch_v1_runner(runner)


def _patch_sample_tokens(
    runner: Any, processors: list[Any], get_slots: Callable[[], dict[str, int]], is_sharded: bool
) -> None:
    """Hands each step's masks to our logits processor, and adds its measurements to the output.

    The runner would apply masks itself before it takes log probabilities, but ours must be the
    model's own. Our processor is moved to the front, so that it measures the model's distribution.
    Upstream: `GPUModelRunner.sample_tokens` of both runners, in v1/worker/gpu/model_runner.py and
    v1/worker/gpu_model_runner.py, is given the result of the scheduler's `get_grammar_bitmask`.
    """
    vllm_sample_tokens = runner.sample_tokens
    if not processors:  # Under pipeline parallelism, only the last stage samples.
        runner.sample_tokens = lambda masks: vllm_sample_tokens(None)
        return
    processors.sort(key=lambda processor: 0 if _is_our_processor(processor) else 1)
    masker: DeviceMasker = processors[0].masker

    @torch.inference_mode()
    def sample_tokens(masks: StepMasks | None) -> Any:
        masker.begin_step(masks, get_slots())
        output = vllm_sample_tokens(None)
        if not masker.is_measuring:
            return output
        if is_sharded:  # Each rank has measured its own requests, and has zeros for the others.
            masker.measurements.copy_(tensor_model_parallel_all_reduce(masker.measurements))
        return _with_measurements(output, masker.fetch_measurements())

    runner.sample_tokens = sample_tokens


def _is_our_processor(processor: Any) -> bool:
    return isinstance(getattr(processor, "masker", None), DeviceMasker)


def _with_measurements(output: Any, wait_for_measurements: Callable[[], Measurements]) -> Any:
    """Adds the measurements to a runner's output, or to an asynchronous one when it is fetched.

    Upstream: `ModelRunnerOutput` and `AsyncModelRunnerOutput.get_output` in v1/outputs.py.
    """
    if isinstance(output, AsyncModelRunnerOutput):
        vllm_get_output = output.get_output
        output.get_output = lambda: _with_measurements(vllm_get_output(), wait_for_measurements)
    elif isinstance(output, ModelRunnerOutput):
        vllm_fields = {field.name: getattr(output, field.name) for field in fields(output)}
        return RunnerOutputWithMeasurements(**vllm_fields, measurements=wait_for_measurements())
    return output


# In each worker's process, with the V2 model runner


def patch_v2_runner(runner: Any) -> None:
    """Makes the V2 runner write each step's forced runs, and sample with our masks.

    vLLM can give a running request more tokens only by sending it again, with its whole prompt.
    Upstream: `GPUModelRunner.execute_model` in v1/worker/gpu/model_runner.py calls `add_requests`
    in every step, before it updates the requests and prepares the inputs.
    """
    vllm_add_requests, states = runner.add_requests, runner.req_states

    def add_requests(step: SchedulerOutput) -> None:
        runs = getattr(step, FORCED_RUNS_ATTRIBUTE, None)
        if runs:
            _write_runs_v2(runner, runs)
        vllm_add_requests(step)
        # `prefill_len` has a buffer for each step in flight, so it may be copied to the device
        # only once a step. vLLM has just done that if the step has new requests.
        if runs and not step.scheduled_new_reqs:
            states.prefill_len.copy_to_uva()

    runner.add_requests = add_requests
    processors = runner.sampler.logits_processors if runner.sampler else []
    is_sharded = runner.batch_sharder is not None
    _patch_sample_tokens(runner, processors, lambda: states.req_id_to_index, is_sharded)


def _write_runs_v2(runner: Any, runs: list[ForcedRun]) -> None:
    """Writes each run to the device, as the part of its request's prefill that is still to come.

    A step in flight may have sampled tokens from the run's start on. The device writes those
    first, so the run replaces them.
    Upstream, in v1/worker/gpu/: `RequestState` in states.py, `PenaltiesState` in
    sample/penalties.py, and `RopeState` in mm/rope.py.
    """
    states = runner.req_states
    # These arrays have an element for each run.
    slots = np.array([states.req_id_to_index[run.request_id] for run in runs])
    starts, sizes = np.array([(run.start, len(run.tokens)) for run in runs]).T
    ends = starts + sizes
    states.prefill_len.np[slots] = ends
    # These have an element for each token of all the runs.
    token_slots = np.repeat(slots, sizes)
    indices = np.arange(sizes.sum()) + np.repeat(ends - sizes.cumsum(), sizes)
    tokens = [token for run in runs for token in run.tokens]
    # All six go to the device in one copy.
    arrays = [slots, starts, ends, token_slots, indices, tokens]
    uploaded = upload(np.concatenate(arrays), torch.int32, states.device)
    gpu_slots, gpu_starts, gpu_ends, gpu_token_slots, gpu_indices, gpu_tokens = uploaded.split(
        [len(array) for array in arrays]
    )

    penalties = runner.sampler.penalties_state if runner.sampler else None
    if penalties and penalties.use_penalty[slots].any():
        counts = penalties.output_bin_counts
        _uncount_replaced_tokens(states, counts, gpu_slots, gpu_starts)
        ones = torch.ones_like(gpu_tokens)
        counts.index_put_((gpu_token_slots, gpu_tokens), ones, accumulate=True)
    states.all_token_ids.gpu[gpu_token_slots, gpu_indices] = gpu_tokens
    states.total_len.gpu[gpu_slots] = gpu_ends
    states.num_computed_tokens.gpu[gpu_slots] = gpu_starts
    if rope := getattr(runner.model_state, "rope_state", None):
        # Under M-RoPE, a text token's position is its index plus its request's offset, in every
        # dimension.
        shifted = upload(indices + rope.prefill_delta.np[token_slots], torch.int32, states.device)
        positions = rope.prefill_positions.gpu.view(-1, rope.num_dims, rope.max_model_len)
        positions[gpu_token_slots, :, gpu_indices] = shifted[:, None]


def _uncount_replaced_tokens(
    states: Any, counts: torch.Tensor, slots: torch.Tensor, starts: torch.Tensor
) -> None:
    """Subtracts each slot's tokens from its start on from the counts that penalties are based on.

    One step has sampled those tokens, so there are at most one more than the drafts. The tensors
    have that fixed width, and the host need not wait for the device to learn how many there are.
    """
    slots, width = slots[:, None], 1 + states.num_speculative_steps
    indices = starts[:, None] + torch.arange(width, device=states.device)
    exists = indices < states.total_len.gpu[slots]
    # Where no token exists, the index and the token become 0, and 0 is subtracted.
    tokens = states.all_token_ids.gpu[slots, indices.where(exists, 0)].where(exists, 0)
    counts.index_put_((slots, tokens), -exists.to(counts.dtype), accumulate=True)


# In each worker's process, with the V1 model runner


def patch_v1_runner(runner: Any) -> None:
    """Makes the V1 runner write each step's forced runs, and sample with our masks.

    Upstream: `GPUModelRunner._update_states` in v1/worker/gpu_model_runner.py gives each scheduled
    request its row of the batch, before the inputs are prepared.
    """
    vllm_update_states = runner._update_states

    def update_states(step: SchedulerOutput) -> Any:
        result = vllm_update_states(step)
        for run in getattr(step, FORCED_RUNS_ATTRIBUTE, ()):
            _write_run_v1(runner, run)
        return result

    runner._update_states = update_states
    processors = runner.input_batch.logitsprocs.non_argmax_invariant
    # The runner may replace its `input_batch`, so the slots are looked up in each step.
    _patch_sample_tokens(
        runner, processors, lambda: runner.input_batch.req_id_to_index, is_sharded=False
    )
    if runner.device.type == "cpu":
        _prevent_cpu_generator_rewind(runner)


def _write_run_v1(runner: Any, run: ForcedRun) -> None:
    """Writes a run into the V1 runner's copies of its request's tokens, which are on the host.

    Upstream: `InputBatch` and `CachedRequestState` in v1/worker/gpu_input_batch.py.
    """
    batch, request = runner.input_batch, runner.requests[run.request_id]
    row, end = batch.req_id_to_index[run.request_id], run.start + len(run.tokens)
    request.output_token_ids[run.start - request.num_prompt_tokens :] = run.tokens
    batch.token_ids_cpu[row, run.start : end] = run.tokens
    batch.is_token_ids[row, run.start : end] = True
    batch.num_tokens_no_spec[row] = end
    # If the request stayed in this map, the sample of the step in flight would be fed in place of
    # the run's last token.
    if batch.prev_req_id_to_index:
        batch.prev_req_id_to_index.pop(run.request_id, None)


def _prevent_cpu_generator_rewind(runner: Any) -> None:
    """Hides the rows' random generators from the runner's bookkeeping, to avoid a crash on a CPU.

    Upstream: `GPUModelRunner._bookkeeping_sync` in v1/worker/gpu_model_runner.py rewinds a seeded
    row's generator after each unfinished chunk of its prefill. A CPU generator raises at that, so
    any long prompt with a seed would kill the engine.
    """
    vllm_bookkeeping_sync = runner._bookkeeping_sync

    def bookkeeping_sync(*arguments: Any, **keywords: Any) -> Any:
        batch = runner.input_batch
        generators, batch.generators = batch.generators, {}
        try:
            return vllm_bookkeeping_sync(*arguments, **keywords)
        finally:
            batch.generators = generators

    runner._bookkeeping_sync = bookkeeping_sync
