"""vLLM's engine, started with our processor, and watched for progress."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import ray
from vllm import AsyncEngineArgs, RequestOutput, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from deployments.config import ModelSettings
from deployments.protocol.errors import ApiError
from processors.vllm import V1_PROCESSOR, V2_PROCESSOR, WORKER_EXTENSION
from processors.vllm.worker import vocabulary_of


def _lost() -> ApiError:
    return ApiError("replica_lost", "The replica's engine died. Try again.")


class Engine:
    def __init__(self, settings: ModelSettings) -> None:
        arguments = AsyncEngineArgs(
            model=settings.model,
            served_model_name=settings.name,
            tokenizer_mode="hf",
            worker_extension_cls=WORKER_EXTENSION,
            **({"distributed_executor_backend": "mp"} if settings.ranks > 1 else {})
            | settings.engine,
        )
        config = arguments.create_engine_config()
        processor = V2_PROCESSOR if config.use_v2_model_runner else V1_PROCESSOR
        config.model_config.logits_processors = [processor]
        self.llm = AsyncLLM.from_vllm_config(
            config,
            stat_loggers=[RayPrometheusStatLogger] if ray.is_initialized() else None,
            disable_log_stats=arguments.disable_log_stats,
        )
        self.vocabulary = vocabulary_of(config.model_config)
        self._stall_timeout = settings.stall_timeout_s
        self._active = 0
        self._progress_at = time.monotonic()

    async def generate(
        self, prompt: Any, params: SamplingParams, name: str
    ) -> AsyncGenerator[RequestOutput, None]:
        """Closing the generator aborts the request."""
        if not self._active:
            self._progress_at = time.monotonic()
        self._active += 1
        try:
            async with aclosing(self.llm.generate(prompt, params, name)) as outputs:
                async for output in outputs:
                    self._progress_at = time.monotonic()
                    yield output
        except EngineDeadError:
            raise _lost() from None
        finally:
            self._active -= 1

    async def ask_workers(self, method: str, *arguments: Any) -> list[Any]:
        try:
            return await self.llm.collective_rpc(method, args=arguments)
        except EngineDeadError:
            raise _lost() from None

    async def diagnose(self) -> str | None:
        """A busy engine must produce tokens, and an idle one must answer."""
        stalled = f"its engine made no progress for {self._stall_timeout:g} s"
        if self.llm.errored:
            return "its engine is dead"
        if self._active:
            return stalled if time.monotonic() - self._progress_at > self._stall_timeout else None
        try:
            await asyncio.wait_for(asyncio.shield(self.llm.is_paused()), self._stall_timeout)
        except (TimeoutError, EngineDeadError):
            return stalled
        return None
