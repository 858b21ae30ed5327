"""Finds how many requests the server takes at once, as TCP finds a link's capacity.

The limit doubles with each round of replies until the server pushes back. It then falls to a share
of what the server is still working on, and rises slowly at first and faster with each calm round.
A server refuses only when its queue is full, so the replicas stay full at that share.
"""

import asyncio
import time
from collections import deque

FIRST_LIMIT = 64
SHARE_AFTER_REFUSAL = 0.8
GENTLE_STEP = 0.02  # for each reply, and so a share of the limit in each round
NAP, OVERSLEPT = 0.02, 0.005  # seconds
LATE_NAPS = 5  # in a row, which show that the event loop is never idle


class Throttle:
    def __init__(self, most: int) -> None:
        self.limit = float(min(FIRST_LIMIT, most))
        self.in_flight = 0
        self._most = most
        self._growth = 1.0  # what one reply adds to the limit
        self._late_naps = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._pause: asyncio.TimerHandle | None = None

    async def watch_the_loop(self) -> None:
        """While this process cannot keep up with the replies, requests only queue, so fewer go."""
        while True:
            due = time.monotonic() + NAP
            await asyncio.sleep(NAP)
            self._late_naps = self._late_naps + 1 if time.monotonic() > due + OVERSLEPT else 0

    async def acquire(self) -> None:
        """Waits for a place, in turn. One of the three methods below gives it back."""
        if not self._waiting and self._has_room():
            self.in_flight += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        await turn

    def answered(self) -> None:
        is_used = self.in_flight >= self.limit / 2  # or the reply proves nothing about the limit
        if self._late_naps >= LATE_NAPS:
            self._growth = GENTLE_STEP
            self.limit = max(self.limit - GENTLE_STEP, min(self.limit, FIRST_LIMIT))
        elif is_used:
            self.limit = min(self.limit + self._growth, self._most)
            self._growth = min(self._growth * 2 ** (1 / self.limit), 1)
        self.in_flight -= 1
        self._admit()

    def refused(self, wait: float) -> None:
        self._growth = GENTLE_STEP
        self._lower(min(self.limit, SHARE_AFTER_REFUSAL * (self.in_flight - 1)), wait)

    def failed(self, wait: float) -> None:
        """A failure that may be the row's fault says little about the server."""
        self._lower(self.limit - 1, wait)

    def _lower(self, limit: float, wait: float) -> None:
        """If not even one request gets through, all wait."""
        self.in_flight -= 1
        self.limit = max(limit, 1)
        if limit < 1 and not self.in_flight:
            loop = asyncio.get_running_loop()
            until = loop.time() + wait
            if self._pause:
                until = max(until, self._pause.when())
                self._pause.cancel()
            self._pause = loop.call_at(until, self._resume)
        self._admit()

    def _resume(self) -> None:
        self._pause = None
        self._admit()

    def _has_room(self) -> bool:
        return not self._pause and self.in_flight + 1 <= self.limit

    def _admit(self) -> None:
        while self._waiting and self._has_room():
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self.in_flight += 1
                turn.set_result(None)
