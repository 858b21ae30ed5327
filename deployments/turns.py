"""A semaphore at which keys take turns, so that a long line of one key delays no other."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from deployments.visit import current_visit


class Turns:
    """The key is that of the current visit."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._lines: dict[int, deque[asyncio.Future[None]]] = {}  # by share, the next one first

    @property
    def own_waiting(self) -> int:
        return len(self._lines.get(current_visit().caller.share, ()))

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            await self._wait(current_visit().caller.share)
        try:
            yield
        finally:
            self._pass_on()

    async def _wait(self, share: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._lines.setdefault(share, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # it came in the same moment
                self._pass_on()
            raise

    def _pass_on(self) -> None:
        while self._lines:
            share = next(iter(self._lines))
            line = self._lines.pop(share)
            turn = line.popleft()
            if line:
                self._lines[share] = line
            if not turn.cancelled():
                turn.set_result(None)
                return
        self._free += 1
