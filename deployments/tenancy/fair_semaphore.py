"""A semaphore at which keys take turns, so that a long line of one key delays no other."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from deployments.tenancy.request_context import current_context


class FairSemaphore:
    """The key is that of the current visit. It holds at most `per_key` places at once."""

    def __init__(self, size: int, per_key: int | None = None) -> None:
        self._free, self._per_key = size, per_key or size
        self._held: Counter[int] = Counter()  # by share
        # The lines are by share, the next one first. Each is an ordered set of waiters.
        self._lines: dict[int, dict[asyncio.Future[None], None]] = {}

    @property
    def own_waiting(self) -> int:
        return len(self._lines.get(current_context().tenant.tenant_id, ()))

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        share, turn = current_context().tenant.tenant_id, asyncio.get_running_loop().create_future()
        self._lines.setdefault(share, {})[turn] = None
        self._grant()
        try:
            await asyncio.shield(turn)
            yield
        finally:
            if turn.done():
                self._free += 1
                self._held[share] -= 1
                self._grant()
            else:
                del self._lines[share][turn]
                if not self._lines[share]:
                    del self._lines[share]

    def _grant(self) -> None:
        """Gives a free place to the first key that may have one, and sends that key to the back."""
        ready = (share for share in self._lines if self._held[share] < self._per_key)
        if self._free and (share := next(ready, None)) is not None:
            line = self._lines.pop(share)
            del line[turn := next(iter(line))]
            if line:
                self._lines[share] = line
            self._free -= 1
            self._held[share] += 1
            turn.set_result(None)
