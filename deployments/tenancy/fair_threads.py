"""A thread pool that tenants share fairly, for work that would block an event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from deployments.tenancy.fair_semaphore import FairSemaphore

T = TypeVar("T")


class FairThreads:
    def __init__(self, name: str, size: int, per_tenant: int) -> None:
        self._threads = ThreadPoolExecutor(size, name)
        self.semaphore = FairSemaphore(size, per_tenant)

    async def run(self, work: Callable[[], T]) -> T:
        """If the caller is cancelled while it waits for a thread, the work never starts."""
        async with self.semaphore.take():
            running = asyncio.get_running_loop().run_in_executor(self._threads, work)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                # A thread cannot be stopped, so the tenant keeps its permit until the work ends.
                await asyncio.gather(running, return_exceptions=True)
                raise
