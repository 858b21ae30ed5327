"""What surrounds a request: its key's limits, its trace, and its line in the log."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from starlette.datastructures import Headers
from starlette.types import Scope

from deployments.config import Traces
from deployments.ingress.dialects.registry import DIALECTS
from deployments.ingress.http.authentication import key_of, route_path
from deployments.ingress.tracing import TracedRequestContext, Tracing
from deployments.protocol.errors import ApiError
from deployments.protocol.tenant import ANONYMOUS, UNNAMED, Tenant
from deployments.tenancy.api_keys import NO_LIMITS, ApiKey
from deployments.tenancy.cache_salt import cache_namespace
from deployments.tenancy.limits.limiter import Limiter, Settle
from deployments.tenancy.request_context import VISIT, RequestContext

logger = logging.getLogger("ray.serve")

_GENERATING = {dialect.path for dialect in DIALECTS}


class Admission:
    def __init__(
        self,
        keys: Sequence[ApiKey],
        count: Callable[[str, str, str], None],
        settle: Settle,
        ledger: str,
        traces: Traces | None = None,
    ) -> None:
        """`count` takes a route, a model and an outcome. `ledger` names what `settle` calls."""
        self._callers = _callers(keys, ledger)
        self._namespaces = {key.secret: cache_namespace(key) for key in keys}
        self._count = count
        self._ongoing: Counter[int] = Counter()  # by share
        self._limits = {key.name: key.limits for key in keys if key.limits != NO_LIMITS}
        self._limiter = Limiter(self._limits, settle)
        self._tracing = Tracing(traces) if traces else None

    @property
    def has_limits(self) -> bool:
        return bool(self._limits)

    @asynccontextmanager
    async def attend(self, scope: Scope) -> AsyncIterator[None]:
        """Raises ApiError if the request's key is at a limit."""
        key, route = key_of(scope), route_path(scope)
        caller = self._callers[key.secret] if key else ANONYMOUS
        if self._tracing and route in _GENERATING:
            visit: RequestContext = self._tracing.visit(caller, route, Headers(scope=scope))
        else:
            visit = RequestContext(caller)
        visit.cache_namespace = self._namespaces[key.secret] if key else None
        visit.own_ahead = self._ongoing[caller.tenant_id]
        self._ongoing[caller.tenant_id] += 1
        token, holds_slot = VISIT.set(visit), False
        try:
            if caller.name in self._limits:
                await self._admit(caller.name, route)
                holds_slot = True
            yield
        finally:
            VISIT.reset(token)
            self._ongoing[caller.tenant_id] -= 1
            if holds_slot:
                self._limiter.release(caller.name, visit.prompt_tokens + visit.completion_tokens)
            if route in _GENERATING:
                _record(visit, route)

    async def close(self) -> None:
        self._limiter.close()
        if self._tracing:
            await asyncio.to_thread(self._tracing.close)

    async def _admit(self, name: str, route: str) -> None:
        try:
            await self._limiter.admit(name)
        except ApiError as error:
            if route in _GENERATING:
                self._count(route, "", error.code)
            raise


def _callers(keys: Sequence[ApiKey], ledger: str) -> dict[str, Tenant]:
    """By secret. Keys of one name have one share, and a key with no name has its own."""
    callers = {}
    shares: dict[str, int] = {}
    for number, key in enumerate(keys):
        share = number if key.name == UNNAMED else shares.setdefault(key.name, number)
        counted_by = ledger if key.limits.tokens_per_minute else None
        callers[key.secret] = Tenant(key.name, share, counted_by)
    return callers


def _record(visit: RequestContext, route: str) -> None:
    visit.outcome = visit.outcome or "disconnected"
    if isinstance(visit, TracedRequestContext):
        visit.end()
    if visit.tenant.name not in (ANONYMOUS.name, UNNAMED):
        logger.info(
            "key=%s path=%s model=%s outcome=%s prompt_tokens=%d completion_tokens=%d",
            visit.tenant.name,
            route,
            visit.model,
            visit.outcome,
            visit.prompt_tokens,
            visit.completion_tokens,
        )
