"""Wraps each request in its `RequestContext`: applies its key's limits, traces it and logs it."""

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
from deployments.tenancy.limits.limiter import Limiter, SyncLeases
from deployments.tenancy.request_context import REQUEST_CONTEXT, RequestContext

logger = logging.getLogger("ray.serve")

_GENERATING_PATHS = {dialect.path for dialect in DIALECTS}


class Admission:
    def __init__(
        self,
        keys: Sequence[ApiKey],
        count: Callable[[str, str, str], None],
        sync: SyncLeases,
        coordinator_name: str,
        traces: Traces | None = None,
    ) -> None:
        """`count` records a request's route, model and outcome.

        `coordinator_name` is the name of the rate limit coordinator, which `sync` calls.
        """
        self._tenants = _tenants(keys, coordinator_name)
        self._namespaces = {key.secret: cache_namespace(key) for key in keys}
        self._count = count
        self._ongoing: Counter[int] = Counter()  # by tenant_id
        self._limits = {key.name: key.limits for key in keys if key.limits != NO_LIMITS}
        self._limiter = Limiter(self._limits, sync)
        self._tracing = Tracing(traces) if traces else None

    @property
    def has_limits(self) -> bool:
        return bool(self._limits)

    @asynccontextmanager
    async def attend(self, scope: Scope) -> AsyncIterator[None]:
        """Raises ApiError if the request's key is at a limit."""
        key, route = key_of(scope), route_path(scope)
        tenant = self._tenants[key.secret] if key else ANONYMOUS
        if self._tracing and route in _GENERATING_PATHS:
            context: RequestContext = self._tracing.start_request(
                tenant, route, Headers(scope=scope)
            )
        else:
            context = RequestContext(tenant)
        context.cache_namespace = self._namespaces[key.secret] if key else None
        context.tenant_ongoing_at_arrival = self._ongoing[tenant.tenant_id]
        self._ongoing[tenant.tenant_id] += 1
        token, holds_slot = REQUEST_CONTEXT.set(context), False
        try:
            if tenant.name in self._limits:
                await self._admit(tenant.name, route)
                holds_slot = True
            yield
        finally:
            REQUEST_CONTEXT.reset(token)
            self._ongoing[tenant.tenant_id] -= 1
            if holds_slot:
                self._limiter.release(
                    tenant.name, context.prompt_tokens + context.completion_tokens
                )
            if route in _GENERATING_PATHS:
                _log_request(context, route)

    async def close(self) -> None:
        self._limiter.close()
        if self._tracing:
            await asyncio.to_thread(self._tracing.close)

    async def _admit(self, name: str, route: str) -> None:
        try:
            await self._limiter.admit(name)
        except ApiError as error:
            if route in _GENERATING_PATHS:
                self._count(route, "", error.code)
            raise


def _tenants(keys: Sequence[ApiKey], coordinator_name: str) -> dict[str, Tenant]:
    """Maps each key's secret to its tenant. Keys that share a name are one tenant."""
    tenants = {}
    ids_by_name: dict[str, int] = {}
    for number, key in enumerate(keys):
        tenant_id = number if key.name == UNNAMED else ids_by_name.setdefault(key.name, number)
        counted_by = coordinator_name if key.limits.tokens_per_minute else None
        tenants[key.secret] = Tenant(key.name, tenant_id, counted_by)
    return tenants


def _log_request(context: RequestContext, route: str) -> None:
    context.outcome = context.outcome or "disconnected"
    if isinstance(context, TracedRequestContext):
        context.end()
    if context.tenant.name not in (ANONYMOUS.name, UNNAMED):
        logger.info(
            "key=%s path=%s model=%s outcome=%s prompt_tokens=%d completion_tokens=%d",
            context.tenant.name,
            route,
            context.model,
            context.outcome,
            context.prompt_tokens,
            context.completion_tokens,
        )
