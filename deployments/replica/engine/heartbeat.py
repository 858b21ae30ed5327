"""When and how often the engine makes progress, whether or not a request is told of it."""

import time
from collections import deque
from statistics import median
from typing import Any

from vllm.v1.metrics.loggers import StatLoggerBase
from vllm.v1.metrics.stats import IterationStats

REMEMBERED_STEPS = 32


class EngineHeartbeat(StatLoggerBase):
    """vLLM hands a stat logger every step, and `iteration_stats` only if the step had output."""

    def __init__(self) -> None:
        self._steps = deque([1.0], REMEMBERED_STEPS)  # seconds; a new engine counts as slow
        self.beat()

    @property
    def silence(self) -> float:
        """In seconds."""
        return time.monotonic() - self._latest

    @property
    def step_seconds(self) -> float:
        """Of a usual step. One that prefills takes longer."""
        return median(self._steps)

    def beat(self) -> None:
        self._latest = time.monotonic()

    def record(
        self, scheduler_stats: Any, iteration_stats: IterationStats | None, *_: Any, **__: Any
    ) -> None:
        if iteration_stats:
            self._steps.append(self.silence)
            self.beat()

    def log_engine_initialized(self) -> None:
        pass
