"""Limits the CPU time that a client's own grammar can take from the engine's steps.

llguidance limits the work on one mask, but a request needs a mask for each of its choices in each
step. So the choices share a token bucket of CPU time, which each mask refills a little. Only calls
to a backend are metered, and a token that hits the table of states makes no such call.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import thread_time

from processors.backends.interface import Backend, BackendStatus, WorkLimitError
from processors.tokens.bitmask import Mask

BURST_S = 1.0  # the bucket's capacity
REFILL_PER_STEP_S = 0.05  # divided among a request's choices
REFILL_PER_MASK_S = 0.002  # added to each choice's part of that


class BackendMeter:
    """The token bucket of one request."""

    def __init__(self, choices: int) -> None:
        self._refill_s = REFILL_PER_STEP_S / choices + REFILL_PER_MASK_S
        self._balance_s = BURST_S
        # Describes the limit that one choice has exceeded. Once it is set, all the choices end.
        self.exceeded_limit: str | None = None

    @contextmanager
    def charging(self, is_mask: bool = False) -> Iterator[None]:
        """Charges the block's CPU time. Once the bucket is empty, always raises WorkLimitError."""
        if self.exceeded_limit:
            raise WorkLimitError(self.exceeded_limit)
        if self._balance_s < 0:
            raise WorkLimitError(
                f"{REFILL_PER_STEP_S * 1000:g} ms of CPU time a step and "
                f"{REFILL_PER_MASK_S * 1000:g} ms a choice, after a burst of {BURST_S:g} s"
            )
        refill_s = self._refill_s if is_mask else 0.0
        started = thread_time()
        try:
            yield
        finally:
            gain_s = refill_s - (thread_time() - started)
            self._balance_s = min(self._balance_s + gain_s, BURST_S)


class MeteredBackend:
    """A `Backend` that charges each call of another backend to a meter."""

    def __init__(self, new_backend: Callable[[], Backend], meter: BackendMeter) -> None:
        self._backend, self._meter = new_backend(), meter
        self.tokens = self._backend.tokens  # A backend changes this list in place.

    def consume(self, tokens: list[int]) -> None:
        with self._meter.charging():
            self._backend.consume(tokens)

    def rollback(self, length: int) -> None:
        with self._meter.charging():
            self._backend.rollback(length)

    def status(self) -> BackendStatus:
        with self._meter.charging():
            return self._backend.status()

    def fill(self, mask: Mask) -> None:
        with self._meter.charging(is_mask=True):
            self._backend.fill(mask)
