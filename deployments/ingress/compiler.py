"""Compiles clients' schemas and grammars in the sandbox, and caches the results and refusals."""

import asyncio
import hashlib
import pickle
import time
from collections import defaultdict
from functools import partial

from deployments.config import IngressSettings
from deployments.ingress.metrics import Metrics
from deployments.ingress.sandbox.errors import LimitError
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Compiled, Format, GrammarSpec, Tool
from deployments.support.single_flight import SingleFlight
from deployments.support.sized_cache import SizedCache
from deployments.tenancy.request_context import current_context
from processors.errors import SchemaError, shorten

# A compile that needs more CPU time starts again in the slow pool, where it delays no quick ones.
QUICK_COMPILE_CPU_S = 0.5
MAX_COMPILES_PER_TENANT = 512  # running or waiting
MAX_SLOW_WAITING_PER_TENANT = 7
MAX_POINTER_CHARS = 2000  # of the JSON pointer in an error
_CACHE_ENTRY_OVERHEAD_BYTES = 1000


def cache_key(spec: GrammarSpec) -> str:
    """A hash of all that decides the grammar. Where a schema stood in its request does not."""
    subject, options = spec.subject, spec[1:]
    content: object
    if isinstance(subject, Format):
        content = subject.kind, subject.text
    else:
        content = [(t.name, t.parameters, t.is_callable, t.grammar) for t in subject]
    return hashlib.sha256(repr((content, options)).encode()).hexdigest()[:32]


class Compiler:
    def __init__(self, settings: IngressSettings, metrics: Metrics) -> None:
        cpu_s, memory_mb = settings.schema_cpu_s, settings.schema_memory_mb
        self._quick_pool = SandboxPool(2, min(QUICK_COMPILE_CPU_S, cpu_s), memory_mb)
        self._slow_pool = SandboxPool(1, cpu_s, memory_mb)
        self._metrics = metrics
        self._cache: SizedCache[str, Compiled | SchemaError] = SizedCache(
            settings.schema_cache_mb * 2**20
        )
        # By tenant. If tenants shared a compile, one could wait in another's queue, or get its 429.
        self._in_flight = defaultdict[int, SingleFlight[Compiled | SchemaError]](SingleFlight)

    async def compile(self, spec: GrammarSpec) -> tuple[Compiled, bool]:
        """Returns the grammar, and whether it is new. Raises ApiError or SandboxError."""
        key = cache_key(spec)
        running = self._in_flight[current_context().tenant.tenant_id]
        result = self._cache.get(key)
        is_new = result is None and key not in running
        self._metrics.schema_lookups.inc(tags={"result": "miss" if is_new else "hit"})
        if is_new and len(running) >= MAX_COMPILES_PER_TENANT:
            raise _backlog_error(f"{MAX_COMPILES_PER_TENANT} new schemas")
        result = result or await running.run(partial(self._compile_and_cache, key, spec), key)
        if isinstance(result, SchemaError):
            raise refusal(result, spec.subject)
        return result, is_new

    async def close(self) -> None:
        await asyncio.gather(self._quick_pool.close(), self._slow_pool.close())

    async def _compile_and_cache(self, key: str, spec: GrammarSpec) -> Compiled | SchemaError:
        started = time.monotonic()
        result: Compiled | SchemaError
        try:
            try:
                result = await self._quick_pool.run(compile_spec, key, spec)
            except LimitError:
                if self._slow_pool.semaphore.tenant_queue_len >= MAX_SLOW_WAITING_PER_TENANT:
                    slow_schemas = f"schemas that need over {QUICK_COMPILE_CPU_S} s"
                    raise _backlog_error(f"{MAX_SLOW_WAITING_PER_TENANT} {slow_schemas}") from None
                result = await self._slow_pool.run(compile_spec, key, spec)
        except LimitError as error:
            result = SchemaError("schema_too_complex", str(error))
        except SchemaError as error:
            result = SchemaError(*error.args)  # without its traceback, which holds the schema
        self._metrics.compile_time.observe(time.monotonic() - started)
        return self._cache.put(key, result, len(pickle.dumps(result)) + _CACHE_ENTRY_OVERHEAD_BYTES)


def _backlog_error(backlog: str) -> ApiError:
    message = f"This API key has {backlog} waiting to be compiled, which is the limit. Try again."
    return ApiError("overloaded", message)


def refusal(error: SchemaError, subject: Format | tuple[Tool, ...]) -> ApiError:
    """The client's error, which names the request field that holds the faulty schema."""
    if isinstance(subject, Format):
        param, is_schema = subject.param, subject.kind == "schema"
    else:
        tool = next((tool for tool in subject if tool.name == error.tool), None)
        param, is_schema = (tool.param, tool.grammar is None) if tool else ("tools", True)
    if not is_schema:
        return ApiError(error.code, f"'{param}': {error.detail}.", param)
    pointer = shorten(error.pointer, MAX_POINTER_CHARS)
    return ApiError(error.code, f"'{param}' {error}.", param, {"pointer": pointer})
