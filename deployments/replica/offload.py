"""Keeps long work off a replica's event loop, which all its requests share.

Each tenant may use at most half of the threads, and a request uses one at a time.
"""

from collections.abc import Callable
from typing import TypeVar

from deployments.tenancy.fair_threads import FairThreads

T = TypeVar("T")

offload = FairThreads("replica", size=4, per_tenant=2).run


async def offload_if(is_long: bool, work: Callable[[], T]) -> T:
    """Runs long work on a thread. Short work runs inline, which costs less than the hand-over."""
    return await offload(work) if is_long else work()
