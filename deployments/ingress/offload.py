"""Threads for the work that grows with a request or a reply, so that the event loop stays free.

Threads share the interpreter's lock, so more of them would finish no sooner, and each would take
time from the loop. There are two, and one API key uses only one.
"""

from collections.abc import Callable
from typing import TypeVar

from deployments.tenancy.fair_threads import FairThreads

T = TypeVar("T")

THREADS = 2
LARGE = 64 << 10  # bytes; less than this takes about as long as the trip to a thread

_threads = FairThreads("offload", THREADS, per_key=1)
offload, turns = _threads.run, _threads.turns


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    """`size` is roughly the bytes that the work reads or writes."""
    return await offload(work) if size > LARGE else work()
