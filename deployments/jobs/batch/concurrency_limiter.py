"""Adapts the number of requests in flight to what the server takes, like TCP's congestion control.

A *round* is as many replies as the limit. The limit doubles in each round until the server refuses
a request. It then falls to a fraction of what the server is still working on, and rises again:
slowly at first, and twice as fast in each round with no refusal. A server refuses only when its
queue is full, so its replicas stay full at that fraction.

For example, against a server that holds 400 requests, the limit goes 64, 128, 256, and is refused
just past 400. It falls to 320, and then gains about 3%, 6% and 12% in the next three rounds.
"""

import asyncio
import time
from collections import deque

INITIAL_LIMIT = 64
BACKOFF_RATIO = 0.8  # After a refusal, the limit is this fraction of the requests still in flight.
SLOW_STEP = 0.02  # The smallest change of the limit for one reply, which makes 2% in a round.
LAG_PROBE_INTERVAL_S = 0.02
LAG_THRESHOLD_S = 0.005  # A probe that wakes up later than this was delayed by other work.
OVERLOAD_LATE_PROBES = 5  # This many late probes in a row show that the event loop is never idle.


class ConcurrencyLimiter:
    """A first-come, first-served semaphore whose size follows the server's replies."""

    def __init__(self, max_limit: int) -> None:
        self.limit = float(min(INITIAL_LIMIT, max_limit))
        self.in_flight = 0
        self._max_limit = max_limit
        self._increase_per_reply = 1.0
        self._consecutive_late_probes = 0
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._pause_timer: asyncio.TimerHandle | None = None

    async def monitor_event_loop_lag(self) -> None:
        """Detects when this process cannot keep up with the replies. It runs until cancelled.

        More requests would then only queue up here, so `release_answered` lowers the limit.
        """
        while True:
            due = time.monotonic() + LAG_PROBE_INTERVAL_S
            await asyncio.sleep(LAG_PROBE_INTERVAL_S)
            if time.monotonic() > due + LAG_THRESHOLD_S:
                self._consecutive_late_probes += 1
            else:
                self._consecutive_late_probes = 0

    async def acquire(self) -> None:
        """Waits for a slot. The caller gives it back through one of the `release_` methods."""
        if not self._waiters and self._has_free_slot():
            self.in_flight += 1
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        await waiter

    def release_answered(self) -> None:
        """Releases the slot of a request that got its final reply, and usually raises the limit."""
        # While most slots are unused, a reply does not show that the server could take more.
        is_limit_in_use = self.in_flight >= self.limit / 2
        if self._consecutive_late_probes >= OVERLOAD_LATE_PROBES:
            self._increase_per_reply = SLOW_STEP
            self.limit = max(self.limit - SLOW_STEP, min(self.limit, INITIAL_LIMIT))
        elif is_limit_in_use:
            self.limit = min(self.limit + self._increase_per_reply, self._max_limit)
            # This factor doubles the increase over one round.
            self._increase_per_reply = min(self._increase_per_reply * 2 ** (1 / self.limit), 1)
        self.in_flight -= 1
        self._wake_waiters()

    def release_refused(self, pause_s: float) -> None:
        """Releases the slot of a request that found the server busy or down, and backs off."""
        self._increase_per_reply = SLOW_STEP
        self._release_and_lower(min(self.limit, BACKOFF_RATIO * (self.in_flight - 1)), pause_s)

    def release_failed(self, pause_s: float) -> None:
        """Releases the slot of a request whose failure may be the row's own fault.

        Such a failure says little about the server, so the limit falls by only one.
        """
        self._release_and_lower(self.limit - 1, pause_s)

    def _release_and_lower(self, new_limit: float, pause_s: float) -> None:
        """Lowers the limit. If not even one request gets through, all wait for `pause_s`."""
        self.in_flight -= 1
        self.limit = max(new_limit, 1)
        if new_limit < 1 and not self.in_flight:
            loop = asyncio.get_running_loop()
            resume_at = loop.time() + pause_s
            if self._pause_timer:
                resume_at = max(resume_at, self._pause_timer.when())
                self._pause_timer.cancel()
            self._pause_timer = loop.call_at(resume_at, self._end_pause)
        self._wake_waiters()

    def _end_pause(self) -> None:
        self._pause_timer = None
        self._wake_waiters()

    def _has_free_slot(self) -> bool:
        return not self._pause_timer and self.in_flight + 1 <= self.limit

    def _wake_waiters(self) -> None:
        while self._waiters and self._has_free_slot():
            waiter = self._waiters.popleft()
            if not waiter.cancelled():
                self.in_flight += 1
                waiter.set_result(None)
