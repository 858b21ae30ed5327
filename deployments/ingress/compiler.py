"""The ingress's schema cache. A schema is compiled once for all of a key's requests."""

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
from deployments.ingress.sandbox.pool import Pool
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Compiled, Format, GrammarSpec, Tool
from deployments.support.single_flight import SingleFlight
from deployments.support.sized_cache import SizedCache
from deployments.tenancy.request_context import current_context
from processors.errors import SchemaError, shorten

QUICK_SECONDS = 0.5  # a schema that needs more moves to a lane of its own, out of others' way
MAX_COMPILES = 512  # of one API key, running or waiting
MAX_SLOW_WAITING = 7  # of one API key
MAX_POINTER = 2000  # characters, in an error
_ENTRY_BYTES = 1000


def key_of(spec: GrammarSpec) -> str:
    subject = spec.subject
    what = (
        subject[:2]
        if isinstance(subject, Format)
        else [(t.name, t.parameters, t.is_callable, t.grammar) for t in subject]
    )
    return hashlib.sha256(repr((what, spec[1:])).encode()).hexdigest()[:32]


class Compiler:
    def __init__(self, settings: IngressSettings, metrics: Metrics) -> None:
        seconds, memory = settings.schema_cpu_s, settings.schema_memory_mb
        self._quick = Pool(2, min(QUICK_SECONDS, seconds), memory)
        self._slow = Pool(1, seconds, memory)
        self._metrics = metrics
        self._done: SizedCache[str, Compiled | SchemaError] = SizedCache(
            settings.schema_cache_mb * 2**20
        )
        # Each API key has its own compiles, so that none waits in another's line, or gets its 429.
        self._running = defaultdict[int, SingleFlight[Compiled | SchemaError]](SingleFlight)

    async def compile(self, spec: GrammarSpec) -> tuple[Compiled, bool]:
        """Also says whether the grammar is new. Raises ApiError or SandboxError."""
        key, running = key_of(spec), self._running[current_context().tenant.tenant_id]
        result = self._done.get(key)
        is_new = result is None and key not in running
        self._metrics.schema_lookups.inc(tags={"result": "miss" if is_new else "hit"})
        if is_new and len(running) >= MAX_COMPILES:
            raise _backlog_error(f"{MAX_COMPILES} new schemas")
        result = result or await running.run(partial(self._compile, key, spec), key)
        if isinstance(result, SchemaError):
            raise refusal(result, spec.subject)
        return result, is_new

    async def close(self) -> None:
        await asyncio.gather(self._quick.close(), self._slow.close())

    async def _compile(self, key: str, spec: GrammarSpec) -> Compiled | SchemaError:
        started = time.monotonic()
        result: Compiled | SchemaError
        try:
            try:
                result = await self._quick.run(compile_spec, key, spec)
            except LimitError:
                if self._slow.turns.own_waiting >= MAX_SLOW_WAITING:
                    hard = f"{MAX_SLOW_WAITING} schemas that need over {QUICK_SECONDS} s"
                    raise _backlog_error(hard) from None
                result = await self._slow.run(compile_spec, key, spec)
        except LimitError as error:
            result = SchemaError("schema_too_complex", str(error))
        except SchemaError as error:
            result = SchemaError(*error.args)  # without its traceback, which holds the schema
        self._metrics.compile_time.observe(time.monotonic() - started)
        return self._done.put(key, result, len(pickle.dumps(result)) + _ENTRY_BYTES)


def _backlog_error(limit: str) -> ApiError:
    message = f"This API key has {limit} waiting to be compiled, which is the limit. Try again."
    return ApiError("overloaded", message)


def refusal(error: SchemaError, subject: Format | tuple[Tool, ...]) -> ApiError:
    if isinstance(subject, Format):
        param, is_schema = subject.param, subject.kind == "schema"
    else:
        tool = next((tool for tool in subject if tool.name == error.tool), None)
        param, is_schema = (tool.param, tool.grammar is None) if tool else ("tools", True)
    if not is_schema:
        return ApiError(error.code, f"'{param}': {error.detail}.", param)
    pointer = shorten(error.pointer, MAX_POINTER)
    return ApiError(error.code, f"'{param}' {error}.", param, {"pointer": pointer})
