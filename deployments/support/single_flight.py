"""Does a piece of work once for all who wait for it, and cancels it when the last one leaves."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SingleFlight(Generic[T]):
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}
        self._waiters: Counter[Hashable] = Counter()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._tasks

    def __len__(self) -> int:
        return len(self._tasks)

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]], key: Hashable = None) -> T:
        """Starts `work`, unless others are already waiting for the work of this key."""
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
        task = self._tasks[key]
        self._waiters[key] += 1
        try:
            await asyncio.wait([task])  # Unlike awaiting the task, this does not cancel it.
            return task.result()
        finally:
            self._waiters[key] -= 1
            if not self._waiters[key]:
                del self._waiters[key], self._tasks[key]
                task.cancel()
