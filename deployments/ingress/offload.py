"""Threads for the work that grows with a request or a reply, so that the event loop stays free.

Threads share the interpreter's lock, so more of them would finish no sooner, and each would take
time from the loop. There are two, and one API key uses only one.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from deployments.turns import Turns

T = TypeVar("T")

THREADS = 2
LARGE = 64 << 10  # bytes; less than this takes about as long as the trip to a thread

_threads = ThreadPoolExecutor(THREADS, "offload")
turns = Turns(THREADS, per_key=1)


async def offload(work: Callable[[], T]) -> T:
    """Work whose caller leaves before its turn is never started."""
    async with turns.take():
        running = asyncio.get_running_loop().run_in_executor(_threads, work)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:  # A thread cannot be stopped, so its key keeps the turn.
            await asyncio.gather(running, return_exceptions=True)
            raise


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    """`size` is roughly the bytes that the work reads or writes."""
    return await offload(work) if size > LARGE else work()
