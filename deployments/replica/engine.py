"""vLLM's engine, started with our processor and scheduler, and watched for progress."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from math import ceil
from typing import Any, NamedTuple

import ray
from vllm import AsyncEngineArgs, RequestOutput, SamplingParams
from vllm.config import VllmConfig
from vllm.exceptions import VLLMClientError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from deployments.config import ModelSettings
from deployments.protocol.errors import ApiError
from deployments.replica.adapters import Adapters, keep_the_last_slot_empty
from deployments.replica.pulse import Pulse
from processors.batch.grammars import LoadState
from processors.vllm import setup
from processors.vllm.loading import vocabulary_of


class EnginePrompt(NamedTuple):
    """What the engine is given beside a choice's sampling parameters."""

    input: dict[str, Any]
    adapter: LoRARequest | None = None
    priority: int = 0


def _lost() -> ApiError:
    return ApiError("replica_lost", "The replica's engine died. Try again.")


def check_reservation(settings: ModelSettings, config: VllmConfig) -> None:
    """Ray hides no GPU from an actor that has reserved none, so vLLM would take another's."""
    needed = config.parallel_config.world_size_across_dp
    if current_platform.is_cuda_alike() and needed > ceil(settings.gpus):
        raise ValueError(
            f"resources.num_gpus is {settings.gpus:g}, but this build of vLLM runs on GPUs and "
            f"would use {needed}. Reserve them, or install the `cpu` extra"
        )


class Engine:
    def __init__(self, settings: ModelSettings) -> None:
        setup.check_version()
        arguments = AsyncEngineArgs(**settings.engine_arguments)
        self.config = config = arguments.create_engine_config()
        check_reservation(settings, config)
        keep_the_last_slot_empty(config, settings)
        setup.attach(config, log_crashed_batch=settings.log_crashed_batch)
        self.pulse = pulse = Pulse()
        metrics = [RayPrometheusStatLogger] if ray.is_initialized() else []
        self.llm = AsyncLLM.from_vllm_config(
            config,
            stat_loggers=[lambda *_: pulse, *metrics],
            disable_log_stats=arguments.disable_log_stats,
        )
        self.vocabulary = vocabulary_of(config.model_config)
        self.adapters = Adapters(settings)
        self._stall_timeout = settings.stall_timeout_s
        self._active = 0

    async def generate(
        self, prompt: EnginePrompt, params: SamplingParams, name: str
    ) -> AsyncGenerator[RequestOutput, None]:
        """Closing the generator aborts the request."""
        if not self._active:
            self.pulse.beat()
        self._active += 1
        outputs = self.llm.generate(
            prompt.input, params, name, lora_request=prompt.adapter, priority=prompt.priority
        )
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    yield output
        except EngineDeadError:
            raise _lost() from None
        except VLLMClientError as error:  # such as an image with more tokens than its encoder takes
            raise ApiError("invalid_value", f"The engine refuses it: {error}") from None
        finally:
            self._active -= 1

    async def load_grammar(self, key: str, pickled: bytes | None, unload: list[str]) -> LoadState:
        """In the scheduler and in every worker. With no grammar, it only asks how far they are."""
        ask = self.llm.engine_core.call_utility_async
        answer = asyncio.create_task(ask("load_grammar", key, pickled, unload))
        # vLLM leaves a call unanswered if the engine dies, but its output handler ends.
        await asyncio.wait([answer, self.llm.output_handler], return_when=asyncio.FIRST_COMPLETED)
        if answer.cancel() or isinstance(answer.exception(), EngineDeadError):
            raise _lost()
        return answer.result()

    def shutdown(self) -> None:
        self.llm.shutdown()

    async def diagnose(self) -> str | None:
        """A busy engine must produce tokens, and an idle one must answer."""
        stalled = f"its engine made no progress for {self._stall_timeout:g} s"
        if self.llm.errored:
            return "its engine is dead"
        if self._active:
            return stalled if self.pulse.silence > self._stall_timeout else None
        try:
            await asyncio.wait_for(asyncio.shield(self.llm.is_paused()), self._stall_timeout)
        except (TimeoutError, EngineDeadError):
            return stalled
        return None
