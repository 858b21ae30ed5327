"""Estimates tokens per second on a GPU from measured steps. Every cost here is an assumption."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

CudaGraph = Literal["full", "piecewise", "none"]
EngineKind = Literal["ours", "stock", "unconstrained"]

RUNNER_MS = 1.0  # the host's work that is not measured: preparing inputs, and launching kernels
POOL_THREADS = 8  # Stock vLLM's most threads for masks. They are assumed to share work evenly.
# This many tokens beyond one a row double the device's time for a step.
DOUBLING_EXTRA_TOKENS = 500
LOST_GRAPH_MS = {"full": 0.0, "piecewise": 1.0, "none": 4.0}


class StepCost(NamedTuple):
    loop_seconds: float  # CPU time on the engine core's own thread
    pool_seconds: float  # CPU time on stock vLLM's threads for masks
    tokens: int  # the tokens of documents that the step produced
    extra_tokens: int  # the tokens that it fed to the model, beyond one a row
    graph: CudaGraph
    bytes_sent: int


def tokens_per_second(steps: Sequence[StepCost], device_ms: float) -> float:
    """The host works on one step while the device runs another, so the slower sets the pace."""
    total_ms = 0.0
    for step in steps:
        host_ms = 1000 * (step.loop_seconds + step.pool_seconds / POOL_THREADS) + RUNNER_MS
        busy_ms = device_ms * (1 + step.extra_tokens / DOUBLING_EXTRA_TOKENS)
        total_ms += max(host_ms, busy_ms + LOST_GRAPH_MS[step.graph])
    return 1000 * sum(step.tokens for step in steps) / total_ms
