"""Measures when and how often the engine steps, even while no request is sent its tokens."""

import time
from collections import deque
from statistics import median
from typing import Any

from vllm.v1.metrics.loggers import StatLoggerBase
from vllm.v1.metrics.stats import IterationStats

WINDOW_STEPS = 32
ASSUMED_FIRST_STEP_S = 1.0  # A new engine counts as slow until it has been measured.


class EngineHeartbeat(StatLoggerBase):
    """A stat logger, which vLLM calls after every step."""

    def __init__(self) -> None:
        self._step_durations_s = deque([ASSUMED_FIRST_STEP_S], WINDOW_STEPS)
        self.restart_clock()

    @property
    def seconds_since_step(self) -> float:
        return time.monotonic() - self._last_step_time

    @property
    def median_step_s(self) -> float:
        """The duration of a usual step. A step that prefills takes longer."""
        return median(self._step_durations_s)

    def restart_clock(self) -> None:
        self._last_step_time = time.monotonic()

    def record(
        self, scheduler_stats: Any, iteration_stats: IterationStats | None, *_: Any, **__: Any
    ) -> None:
        if iteration_stats:  # vLLM passes these only if the step had output.
            self._step_durations_s.append(self.seconds_since_step)
            self.restart_clock()

    def log_engine_initialized(self) -> None:
        pass
