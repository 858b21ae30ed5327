"""Turns measured steps into tokens a second on a GPU. Every cost here is an assumption."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Graph = Literal["full", "piecewise", "none"]
Kind = Literal["ours", "stock", "unconstrained"]

RUNNER_MS = 1.0  # the host's work that is not measured: preparing inputs, and launching kernels
POOL_THREADS = 8  # stock's most, which are taken to share their work perfectly
EXTRA_TOKENS_A_STEP = 500  # so many tokens beyond one a row double the device's time
LOST_GRAPH_MS = {"full": 0.0, "piecewise": 1.0, "none": 4.0}


class Step(NamedTuple):
    loop_seconds: float  # of CPU time, on the engine core's own thread
    pool_seconds: float  # on stock's threads for masks
    tokens: int  # of documents, that it has yielded
    extra_tokens: int  # that it has fed, beyond one a row
    graph: Graph
    bytes_sent: int


def tokens_per_second(steps: Sequence[Step], device_ms: float) -> float:
    """The host works on one step while the device runs another, so the slower sets the pace."""
    total_ms = 0.0
    for step in steps:
        host = 1000 * (step.loop_seconds + step.pool_seconds / POOL_THREADS) + RUNNER_MS
        device = device_ms * (1 + step.extra_tokens / EXTRA_TOKENS_A_STEP)
        total_ms += max(host, device + LOST_GRAPH_MS[step.graph])
    return 1000 * sum(step.tokens for step in steps) / total_ms
