"""A replica's last places, which it keeps for API keys with few requests.

Routers act on old news in a burst, so only the replica can keep a flood out of them. Serve has no
public hook for what a replica accepts.
"""

from typing import Any

from ray.serve._private.replica import Replica
from ray.serve.request_router import RunningReplica

_PASS = "strictserve_may_use_reserve"  # on a call's metadata, which Serve pickles whole


class WithoutReserve(RunningReplica):
    """A replica as a router sees it: full while its reserve is still free."""

    def __init__(self, info: Any, reserve: int) -> None:
        super().__init__(info)
        self._reserve = reserve

    @property
    def max_ongoing_requests(self) -> int:
        return super().max_ongoing_requests - self._reserve


def open_reserve_to(metadata: Any) -> None:
    setattr(metadata, _PASS, True)


def may_use_reserve(metadata: Any) -> bool:
    return hasattr(metadata, _PASS)


def keep_reserve(ordinary_places: int) -> None:
    """In a replica's process. What it turns away goes back to its place in the router's queue."""
    serve_accepts = Replica._can_accept_request

    def accepts(replica: Replica, metadata: Any) -> bool:
        has_place = replica.get_num_ongoing_requests() < ordinary_places
        return (has_place or may_use_reserve(metadata)) and serve_accepts(replica, metadata)

    Replica._can_accept_request = accepts
