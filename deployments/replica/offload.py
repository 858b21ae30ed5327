"""Keeps long work off a replica's event loop, which all its requests share.

Each API key uses at most half of the threads, and each request only one at a time.
"""

from collections.abc import Callable
from typing import TypeVar

from deployments.tenancy.fair_threads import FairThreads

T = TypeVar("T")

offload = FairThreads("replica", size=4, per_key=2).run


async def offload_if(is_long: bool, work: Callable[[], T]) -> T:
    """Short work costs less than the trip to a thread."""
    return await offload(work) if is_long else work()
