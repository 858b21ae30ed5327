"""When and how often the engine makes progress, whether or not a request is told of it."""

import time
from typing import Any

from vllm.v1.metrics.loggers import StatLoggerBase
from vllm.v1.metrics.stats import IterationStats

SMOOTHING = 0.2  # the weight of the latest step in the mean


class Pulse(StatLoggerBase):
    """vLLM hands a stat logger every step, and `iteration_stats` only if the step had output."""

    def __init__(self) -> None:
        self.step_seconds = 1.0  # a moving mean; until it knows better, the engine is slow
        self.beat()

    @property
    def silence(self) -> float:
        """In seconds."""
        return time.monotonic() - self._latest

    def beat(self) -> None:
        self._latest = time.monotonic()

    def record(
        self, scheduler_stats: Any, iteration_stats: IterationStats | None, *_: Any, **__: Any
    ) -> None:
        if iteration_stats:
            self.step_seconds += SMOOTHING * (self.silence - self.step_seconds)
            self.beat()

    def log_engine_initialized(self) -> None:
        pass
