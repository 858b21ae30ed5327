"""The Serve deployment that holds one vLLM engine."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from typing import Any

from ray.serve.metrics import Gauge

from deployments.config import ModelSettings
from deployments.protocol.autoscaling import EXTRA_SEQUENCES
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Event
from deployments.protocol.requests import PromptRequest, ReplicaRequest
from deployments.protocol.tenant import Tenant
from deployments.replica.watchdog import watch_loop
from deployments.serve_internals.log_buffer import restoring_log_targets
from deployments.serve_internals.reserved_slots import enforce_reserved_slots
from deployments.support.gc_tuning import raise_gc_threshold
from deployments.support.process_tree import kill_children
from deployments.support.tracebacks import describe
from deployments.tenancy.request_context import REQUEST_CONTEXT, RequestContext
from processors.errors import SchemaError

logger = logging.getLogger("ray.serve")


def _as_api_error(failure: Exception) -> ApiError:
    """Turns an unexpected exception into a 500, and logs it without its message.

    If it were raised, Serve would log the message too, which may quote a client.
    """
    if isinstance(failure, ApiError):
        return failure
    logger.error("The request failed with %s", describe(failure))
    return ApiError("internal_error", "The replica failed.")


async def _as_batch(work: Awaitable[Any], tenant: Tenant) -> list[Any]:
    """Awaits work on behalf of a tenant, and returns a batch of its one result or error."""
    REQUEST_CONTEXT.set(RequestContext(tenant))
    try:
        return [await work]
    except Exception as failure:
        return [_as_api_error(failure)]


class Replica:
    """The Serve actor. Each method that the ingress calls streams batches, even of one answer."""

    async def __init__(self, settings: ModelSettings) -> None:  # type: ignore[misc]
        os.environ.update(settings.env)  # vLLM reads some variables when it is imported.
        if settings.engine.get("enforce_eager"):
            # Otherwise the first request for logprobs starts a compile, which stalls all requests.
            os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")
        raise_gc_threshold()
        enforce_reserved_slots(settings.max_ongoing_requests)
        with restoring_log_targets():
            from vllm.envs import enable_envs_cache

            from deployments.replica.self_check import start_checked

            self._model = await start_checked(settings)
        enable_envs_cache()  # Without it, vLLM reads the environment for every token.
        self._jumps_gauge = Gauge("strictserve_jumps_enabled", "1 if a replica jumps.", ("model",))
        self._jumps_gauge.set_default_tags({"model": settings.name})
        watch_loop()

    async def generate(self, request: ReplicaRequest) -> AsyncGenerator[list[Event], None]:
        """Streams a request's events. An error is sent as an event too, and is not raised."""
        # The threads and the sandbox read the tenant from this context, to be shared fairly.
        REQUEST_CONTEXT.set(RequestContext(request.tenant))
        try:
            async with aclosing(self._model.generate(request)) as batches:
                async for events in batches:
                    yield events
        except SchemaError as error:  # The schema allows no document for this request's text.
            yield [error]
        except Exception as failure:
            api_error = _as_api_error(failure)
            if api_error.code == "replica_lost":
                self._exit_for_replacement("its engine is dead")
            yield [api_error]

    async def tokenize(
        self, request: PromptRequest, with_names: bool
    ) -> AsyncGenerator[list[Any], None]:
        yield await _as_batch(self._model.tokenize(request, with_names), request.tenant)

    async def detokenize(self, ids: list[int], tenant: Tenant) -> AsyncGenerator[list[Any], None]:
        yield await _as_batch(self._model.detokenize(ids), tenant)

    async def max_model_len(self) -> AsyncGenerator[list[int], None]:
        yield [self._model.engine.config.model_config.max_model_len]

    async def reads_images(self) -> AsyncGenerator[list[bool], None]:
        yield [self._model.inputs.reads_images]

    async def record_autoscaling_stats(self) -> dict[str, int]:
        load = self._model.load
        return {EXTRA_SEQUENCES: load.sequences - load.requests}

    async def record_routing_stats(self) -> dict[str, int]:
        """Returns the same figures for the routers. Serve sends them only when they change."""
        return await self.record_autoscaling_stats()

    async def check_health(self) -> None:
        # Ray exports a gauge only as long as it keeps being set.
        self._jumps_gauge.set(int(self._model.jumps))
        if problem := await self._model.engine.diagnose():
            self._exit_for_replacement(problem)
            raise RuntimeError(problem)

    def __del__(self) -> None:
        kill_children()

    def _exit_for_replacement(self, problem: str) -> None:
        """Ends the process, because Serve drops a dead actor at once.

        It would go on routing to a live one until three health checks had failed.
        """
        logger.error("Replacing this replica: %s.", problem)
        kill_children()
        asyncio.get_running_loop().call_soon(os._exit, 1)
