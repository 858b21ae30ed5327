"""The Serve deployment that holds one vLLM engine."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import aclosing, contextmanager
from logging.handlers import MemoryHandler
from typing import Any

from ray.serve.metrics import Gauge

from deployments.config import ModelSettings
from deployments.protocol.autoscaling import EXTRA_SEQUENCES
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Event
from deployments.protocol.requests import PromptRequest, ReplicaRequest
from deployments.protocol.tenant import Tenant
from deployments.replica.watchdog import watch_loop
from deployments.serve_internals.reserved_slots import keep_reserve
from deployments.support.gc_tuning import collect_less_often
from deployments.support.process_tree import kill_children
from deployments.support.tracebacks import describe
from deployments.tenancy.request_context import VISIT, RequestContext
from processors.errors import SchemaError

logger = logging.getLogger("ray.serve")


@contextmanager
def _keeping_the_log() -> Iterator[None]:
    """vLLM's `dictConfig` closes every handler. Serve's would then keep each line, unwritten."""
    targets = {each: each.target for each in logger.handlers if isinstance(each, MemoryHandler)}
    try:
        yield
    finally:
        for handler, target in targets.items():
            handler.setTarget(target)
            handler.flush()


def _as_api_error(failure: Exception) -> ApiError:
    """Serve would log an exception with its message, which may quote a client."""
    if isinstance(failure, ApiError):
        return failure
    logger.error("The request failed with %s", describe(failure))
    return ApiError("internal_error", "The replica failed.")


async def _answer(work: Awaitable[Any], tenant: Tenant) -> list[Any]:
    VISIT.set(RequestContext(tenant))
    try:
        return [await work]
    except Exception as failure:
        return [_as_api_error(failure)]


class Replica:
    """The ingress calls each method as a stream of batches, even one that has a single answer."""

    async def __init__(self, settings: ModelSettings) -> None:  # type: ignore[misc]
        os.environ.update(settings.env)  # vLLM reads some of it on import
        if settings.engine.get("enforce_eager"):  # or the first logprobs stall all for a compile
            os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")
        collect_less_often()
        keep_reserve(settings.max_ongoing_requests)
        with _keeping_the_log():
            from vllm.envs import enable_envs_cache

            from deployments.replica.self_check import start_checked

            self._model = await start_checked(settings)
        enable_envs_cache()  # or vLLM reads the environment for every token
        self._jumps = Gauge("strictserve_jumps_enabled", "1 if a replica jumps.", ("model",))
        self._jumps.set_default_tags({"model": settings.name})
        watch_loop()

    async def generate(self, request: ReplicaRequest) -> AsyncGenerator[list[Event], None]:
        """A refusal or a fault is sent as an event."""
        VISIT.set(
            RequestContext(request.tenant)
        )  # API keys take turns at the threads and the sandbox.
        try:
            async with aclosing(self._model.generate(request)) as batches:
                async for events in batches:
                    yield events
        except SchemaError as error:  # the schema has no document for this request's text
            yield [error]
        except Exception as failure:
            refusal = _as_api_error(failure)
            if refusal.code == "replica_lost":
                self._leave("its engine is dead")
            yield [refusal]

    async def tokenize(
        self, request: PromptRequest, with_names: bool
    ) -> AsyncGenerator[list[Any], None]:
        yield await _answer(self._model.tokenize(request, with_names), request.tenant)

    async def detokenize(self, ids: list[int], tenant: Tenant) -> AsyncGenerator[list[Any], None]:
        yield await _answer(self._model.detokenize(ids), tenant)

    async def max_model_len(self) -> AsyncGenerator[list[int], None]:
        yield [self._model.engine.config.model_config.max_model_len]

    async def record_autoscaling_stats(self) -> dict[str, int]:
        load = self._model.load
        return {EXTRA_SEQUENCES: load.sequences - load.requests}

    async def record_routing_stats(self) -> dict[str, int]:
        """Serve passes it on to the routers only when it changes."""
        return await self.record_autoscaling_stats()

    async def check_health(self) -> None:
        self._jumps.set(int(self._model.jumps))  # Ray exports a gauge only while it is being set
        if problem := await self._model.engine.diagnose():
            self._leave(problem)
            raise RuntimeError(problem)

    def __del__(self) -> None:
        kill_children()

    def _leave(self, problem: str) -> None:
        """Serve would route here until three checks had failed. It drops a dead actor at once."""
        logger.error("Replacing this replica: %s.", problem)
        kill_children()
        asyncio.get_running_loop().call_soon(os._exit, 1)
