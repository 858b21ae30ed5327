"""Measures how the ingress's time and memory to admit a request grow with the request's size."""

import json
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

from benchmarks.common import print_table
from benchmarks.workloads import STRING, record
from deployments.ingress.dialects.chat.request import ChatRequest
from deployments.ingress.http import request_body
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.requests import GrammarSpec

Fields = dict[str, Any]
USER = {"role": "user", "content": "Some twenty words of an ordinary message. " * 3}


def _tool(number: int) -> Fields:
    parameters = record(**{f"argument_{number}_{index}": STRING for index in range(5)})
    return {"type": "function", "function": {"name": f"tool_{number}", "parameters": parameters}}


DIMENSIONS: dict[str, tuple[int, Callable[[int], Fields]]] = {
    "messages": (500, lambda size: {"messages": [USER] * size}),
    "characters": (500_000, lambda size: {"messages": [USER | {"content": "é" * size}]}),
    "tools": (50, lambda size: {"tools": list(map(_tool, range(size)))}),
    "properties": (
        200,
        lambda size: {"json_schema": record(**{f"p{i}": STRING for i in range(size)})},
    ),
    "optional properties": (
        200,
        lambda size: {"json_schema": {"properties": {f"p{i}": STRING for i in range(size)}}},
    ),
    "enum values": (1000, lambda size: {"json_schema": {"enum": [f"v{i}" for i in range(size)]}}),
}


def admit(data: bytes) -> None:
    """Parses and validates a request, and compiles its schemas, as the ingress does."""
    parsed = request_body.parse(data, ChatRequest)
    task = parsed.request.task(parsed.sent_as)
    if subject := task.format or task.tools:
        compile_spec("", GrammarSpec(subject, "spaced", False))


def cost(fields: Fields) -> tuple[float, float]:
    """The best of five times in ms, and the peak of Python's allocations in MB."""
    data = json.dumps({"model": "m", "messages": [USER]} | fields).encode()
    times = []
    for _ in range(5):
        started = time.process_time()
        admit(data)
        times.append(time.process_time() - started)
    tracemalloc.start()
    admit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times) * 1000, peak / 2**20


def main() -> None:
    rows = []
    for name, (size, make) in DIMENSIONS.items():
        (ms, mb), (large_ms, large_mb) = cost(make(size)), cost(make(10 * size))
        rows.append(
            [
                f"{size:,} {name}",
                f"{ms:.1f}",
                f"{mb:.1f}",
                f"{large_ms / ms:.1f}x",
                f"{large_mb / mb:.1f}x",
            ]
        )
    print_table(["request", "ms", "MB", "time at ten times that", "memory at ten times that"], rows)


if __name__ == "__main__":
    main()
