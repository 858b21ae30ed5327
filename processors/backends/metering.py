"""Limits the CPU time that one request's own grammar takes from the engine's steps.

llguidance limits the work on one mask, but a request has a mask for each choice in each step. So
its choices share a token bucket of CPU time. Only a backend's calls are metered, and a token that
hits the table of states makes none.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import thread_time

from processors.backends.interface import Backend, Status, WorkLimitError
from processors.tokens.bitmask import Mask

BURST_SECONDS = 1.0
SECONDS_PER_STEP = 0.05  # for all of a request's choices together
SECONDS_PER_MASK = 0.002  # beyond that


class ParserMeter:
    def __init__(self, choices: int) -> None:
        self._refill = SECONDS_PER_STEP / choices + SECONDS_PER_MASK
        self._seconds_left = BURST_SECONDS
        self.exceeded_limit: str | None = None  # One choice has met it, so all of them end.

    @contextmanager
    def charging(self, is_mask: bool = False) -> Iterator[None]:
        """Raises WorkLimitError if the bucket is empty. It then stays empty."""
        if self.exceeded_limit:
            raise WorkLimitError(self.exceeded_limit)
        if self._seconds_left < 0:
            raise WorkLimitError(
                f"{SECONDS_PER_STEP * 1000:g} ms of CPU time a step and "
                f"{SECONDS_PER_MASK * 1000:g} ms a choice, after a burst of {BURST_SECONDS:g} s"
            )
        started = thread_time()
        try:
            yield
        finally:
            gain = self._refill * is_mask - (thread_time() - started)
            self._seconds_left = min(self._seconds_left + gain, BURST_SECONDS)


class MeteredBackend:
    def __init__(self, new_backend: Callable[[], Backend], meter: ParserMeter) -> None:
        self._backend, self._meter = new_backend(), meter
        self.tokens = self._backend.tokens  # A backend changes this list in place.

    def consume(self, tokens: list[int]) -> None:
        with self._meter.charging():
            self._backend.consume(tokens)

    def rollback(self, length: int) -> None:
        with self._meter.charging():
            self._backend.rollback(length)

    def status(self) -> Status:
        with self._meter.charging():
            return self._backend.status()

    def fill(self, mask: Mask) -> None:
        with self._meter.charging(is_mask=True):
            self._backend.fill(mask)
