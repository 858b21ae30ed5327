"""A pool of threads at which API keys take turns, for work that would hold up an event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from deployments.tenancy.fair_semaphore import FairSemaphore

T = TypeVar("T")


class FairThreads:
    def __init__(self, name: str, size: int, per_key: int) -> None:
        self._threads = ThreadPoolExecutor(size, name)
        self.turns = FairSemaphore(size, per_key)

    async def run(self, work: Callable[[], T]) -> T:
        """Work whose caller leaves before its turn is never started."""
        async with self.turns.take():
            running = asyncio.get_running_loop().run_in_executor(self._threads, work)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:  # A thread cannot be stopped, so its key keeps the turn.
                await asyncio.gather(running, return_exceptions=True)
                raise
