"""Threads for the work that grows with a request or a reply, so that the event loop stays free.

Threads share the GIL, so more of them would finish no sooner, and each would take time from the
loop. There are two, and a tenant uses only one at a time.
"""

from collections.abc import Callable
from typing import TypeVar

from deployments.tenancy.fair_threads import FairThreads

T = TypeVar("T")

THREADS = 2
LARGE_BYTES = 64 << 10  # Work on less data takes about as long as handing it to a thread.

_threads = FairThreads("offload", THREADS, per_tenant=1)
offload = _threads.run
semaphore = _threads.semaphore


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    """`size` is roughly the bytes that the work reads or writes."""
    return await offload(work) if size > LARGE_BYTES else work()
