"""A semaphore that serves tenants in round-robin order, so one's backlog delays no other."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from deployments.tenancy.request_context import current_context


class FairSemaphore:
    """The tenant is that of the current request. It holds at most `per_tenant` permits at once."""

    def __init__(self, size: int, per_tenant: int | None = None) -> None:
        self._free, self._per_tenant = size, per_tenant or size
        self._held: Counter[int] = Counter()  # permits, by tenant
        # By tenant, in the order in which they will be served. Each queue is an ordered set.
        self._queues: dict[int, dict[asyncio.Future[None], None]] = {}

    @property
    def tenant_queue_len(self) -> int:
        """How many of the current tenant's requests wait for a permit."""
        return len(self._queues.get(current_context().tenant.tenant_id, ()))

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        tenant_id = current_context().tenant.tenant_id
        permit = asyncio.get_running_loop().create_future()
        self._queues.setdefault(tenant_id, {})[permit] = None
        self._grant_next()
        try:
            await asyncio.shield(permit)
            yield
        finally:
            if permit.done():
                self._free += 1
                self._held[tenant_id] -= 1
                self._grant_next()
            else:
                del self._queues[tenant_id][permit]
                if not self._queues[tenant_id]:
                    del self._queues[tenant_id]

    def _grant_next(self) -> None:
        """Gives a free permit to the first tenant under its limit, and moves that one last."""
        eligible = (each for each in self._queues if self._held[each] < self._per_tenant)
        if not self._free or (tenant_id := next(eligible, None)) is None:
            return
        queue = self._queues.pop(tenant_id)
        permit = next(iter(queue))
        del queue[permit]
        if queue:
            self._queues[tenant_id] = queue
        self._free -= 1
        self._held[tenant_id] += 1
        permit.set_result(None)
