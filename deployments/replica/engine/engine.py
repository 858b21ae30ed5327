"""Starts vLLM's engine with our scheduler and logits processor, and sends it requests."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from math import ceil
from typing import Any, NamedTuple

import ray
from vllm import AsyncEngineArgs, SamplingParams
from vllm.config import VllmConfig
from vllm.exceptions import VLLMClientError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from deployments.config import ModelSettings
from deployments.protocol.errors import ApiError
from deployments.replica.engine.adapters import Adapters, keep_last_lora_slot_empty
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.engine.heartbeat import EngineHeartbeat
from processors.reply.params import EXTRA_ARGS_KEY
from processors.reply.tokens import Conflict, ReplyUpdate, SampledToken
from processors.vllm import patches, setup
from processors.vllm.grammar_store import load_vocabulary
from processors.vllm.jump_policy import add_graph_sizes_for_jumps

# For each token of a prompt but the first: its log probability, and those of its likeliest rivals.
PromptScores = list[dict[int, float]]


class EnginePrompt(NamedTuple):
    """What the engine is given beside a choice's sampling parameters."""

    input: dict[str, Any]
    adapter: LoRARequest | None = None
    priority: int = 0

    def extended(self, tokens: Sequence[int]) -> "EnginePrompt":
        ids = [*self.input["prompt_token_ids"], *tokens]
        return self._replace(input=self.input | {"prompt_token_ids": ids})


@dataclass
class _UpdateBuffer:
    """Holds the scheduler's updates for a reply until vLLM hands out the tokens they describe."""

    reported: list[SampledToken] = field(default_factory=list)
    skipped_steps: int = 0
    exceeded_limit: str | None = None
    conflicts: list[Conflict] = field(default_factory=list)

    def take_reported(self, count: int) -> list[SampledToken]:
        taken, self.reported = self.reported[:count], self.reported[count:]
        return taken

    def take_conflicts(self, length: int) -> tuple[Conflict, ...]:
        """Removes and returns the conflicts that end within the reply's first `length` tokens."""
        taken = tuple(each for each in self.conflicts if each.end <= length)
        del self.conflicts[: len(taken)]
        return taken


def _engine_died_error() -> ApiError:
    return ApiError("replica_lost", "The replica's engine died. Try again.")


def _dropped_error() -> ApiError:
    return ApiError("internal_error", "The engine dropped the request.")


def _too_ambiguous_error(limit: str) -> ApiError:
    message = (
        f"Following the grammar takes more than the limit of {limit}. Make it less ambiguous, "
        "as by a separator between the parts that repeat, or ask for fewer choices."
    )
    return ApiError("schema_too_complex", message)


def check_reservation(settings: ModelSettings, config: VllmConfig) -> None:
    """Raises ValueError if vLLM would use more GPUs than the replica has reserved.

    Ray hides no GPU from an actor that has reserved none, so vLLM would take another actor's.
    """
    needed = config.parallel_config.world_size_across_dp
    if current_platform.is_cuda_alike() and needed > ceil(settings.gpus):
        raise ValueError(
            f"resources.num_gpus is {settings.gpus:g}, but this build of vLLM runs on GPUs and "
            f"would use {needed}. Reserve them, or install the `cpu` extra"
        )


def _sets_graph_sizes(engine_arguments: dict[str, Any]) -> bool:
    given = engine_arguments | (engine_arguments.get("compilation_config") or {})
    return bool(given.get("cudagraph_capture_sizes") or given.get("max_cudagraph_capture_size"))


class Engine:
    """Wraps `AsyncLLM`, and joins our scheduler's updates to the tokens that it yields."""

    def __init__(self, settings: ModelSettings) -> None:
        setup.check_version()
        arguments = AsyncEngineArgs(**settings.engine_arguments)
        self.config = config = arguments.create_engine_config()
        check_reservation(settings, config)
        keep_last_lora_slot_empty(config, settings)
        setup.attach(config, log_crashed_batch=settings.log_crashed_batch)
        if settings.jump_forward and not _sets_graph_sizes(settings.engine_arguments):
            add_graph_sizes_for_jumps(config)
        patches.decode_outputs_with_updates()
        self.heartbeat = heartbeat = EngineHeartbeat()
        metrics = [RayPrometheusStatLogger] if ray.is_initialized() else []
        self.llm = AsyncLLM.from_vllm_config(
            config,
            stat_loggers=[lambda *_: heartbeat, *metrics],
            disable_log_stats=arguments.disable_log_stats,
        )
        self.vocabulary = load_vocabulary(config.model_config)
        self.adapters = Adapters(settings)
        self._stall_timeout_s = settings.stall_timeout_s
        self._updates: dict[str, _UpdateBuffer] = {}  # by the name of each running reply
        patches.subscribe_to_reply_updates(self.llm, self._receive_updates)

    async def start(self) -> None:
        """Patches the workers and loads the adapters. Raises ValueError for a bad adapter."""
        await patches.patch_workers(self.llm)
        await self.adapters.load(self.llm)

    async def generate(
        self, prompt: EnginePrompt, params: SamplingParams, name: str
    ) -> AsyncGenerator[EngineOutput, None]:
        """Yields the outputs of one request to vLLM. Closing the generator aborts it."""
        # The first output repeats the tokens that the reply started from.
        repeated = len(params.extra_args[EXTRA_ARGS_KEY].output) if params.extra_args else 0
        length = 0
        async with self._request(prompt, params, name) as (outputs, updates):
            async for output in outputs:
                (completion,) = output.outputs
                if completion.finish_reason in ("abort", "error"):
                    raise _dropped_error()
                if limit := updates.exceeded_limit:
                    raise _too_ambiguous_error(limit)
                length += len(completion.token_ids)
                tokens, repeated = completion.token_ids[repeated:], 0
                yield EngineOutput(
                    tokens=tokens,
                    reported=updates.take_reported(len(tokens)),
                    finish_reason=completion.finish_reason,
                    skipped_steps=updates.skipped_steps,
                    cached_tokens=output.num_cached_tokens or 0,
                    conflicts=updates.take_conflicts(length),
                )

    async def score_prompt(self, prompt: EnginePrompt, rivals: int, name: str) -> PromptScores:
        params = SamplingParams(max_tokens=1, prompt_logprobs=rivals, detokenize=False)
        positions = (await self._last_output(prompt, params, name)).prompt_logprobs[1:]
        return [{token: each.logprob for token, each in scores.items()} for scores in positions]

    async def _last_output(self, prompt: EnginePrompt, params: SamplingParams, name: str) -> Any:
        async with self._request(prompt, params, name) as (outputs, _):
            last = [output async for output in outputs][-1]
        if last.outputs[0].finish_reason in ("abort", "error"):
            raise _dropped_error()
        return last

    @asynccontextmanager
    async def _request(
        self, prompt: EnginePrompt, params: SamplingParams, name: str
    ) -> AsyncIterator[tuple[AsyncGenerator[Any, None], _UpdateBuffer]]:
        """Runs a request in vLLM until the block ends, and turns vLLM's errors into ApiErrors."""
        if not self._updates:  # The time for which the engine was idle is no stall.
            self.heartbeat.restart_clock()
        updates = self._updates[name] = _UpdateBuffer()
        outputs = self.llm.generate(
            prompt.input, params, name, lora_request=prompt.adapter, priority=prompt.priority
        )
        try:
            async with aclosing(outputs):
                yield outputs, updates
        except EngineDeadError:
            raise _engine_died_error() from None
        except VLLMClientError as error:  # such as an image with more tokens than its encoder takes
            raise ApiError("invalid_value", f"The engine refuses it: {error}") from None
        finally:
            del self._updates[name]

    def _receive_updates(self, by_reply: dict[str, ReplyUpdate]) -> None:
        for name, update in by_reply.items():
            if updates := self._updates.get(name):
                updates.reported += update.tokens
                updates.skipped_steps = update.skipped_steps
                updates.exceeded_limit = update.exceeded_limit
                updates.conflicts += update.conflicts

    async def load_grammar(self, handle: str, pickled: bytes, unload: list[str]) -> bool:
        """Has the scheduler drop `unload` and build `pickled`. Returns whether it was built."""
        try:
            return await patches.load_grammar_in_scheduler(self.llm, handle, pickled, unload)
        except EngineDeadError:
            raise _engine_died_error() from None

    def shutdown(self) -> None:
        self.llm.shutdown()

    async def diagnose(self) -> str | None:
        """Returns what is wrong with the engine, or None if it is healthy.

        A busy engine must produce tokens, and an idle one must answer a call.
        """
        stalled = f"its engine made no progress for {self._stall_timeout_s:g} s"
        if self.llm.errored:
            return "its engine is dead"
        if self._updates:
            return stalled if self.heartbeat.seconds_since_step > self._stall_timeout_s else None
        try:
            await asyncio.wait_for(asyncio.shield(self.llm.is_paused()), self._stall_timeout_s)
        except (TimeoutError, EngineDeadError):
            return stalled
        return None
