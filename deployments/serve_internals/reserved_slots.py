"""Keeps a replica's last slots for light tenants, which are those with few requests.

In a burst, routers act on outdated queue lengths, so only the replica itself can keep a flood out
of those slots. Serve has no public hook for which calls a replica accepts.

Upstream: `Replica._can_accept_request` in `ray/serve/_private/replica.py`, `RequestMetadata` in
`ray/serve/_private/common.py`, and the constructor of `RunningReplica`.
"""

from typing import Any

from ray.serve._private.replica import Replica
from ray.serve.request_router import RunningReplica

# An attribute of a call's metadata. Serve pickles the whole object, so it reaches the replica.
_MARK = "strictserve_may_use_reserve"


class ReplicaWithoutReservedSlots(RunningReplica):
    """A router's view of a replica, which is full when only its reserved slots are free."""

    def __init__(self, info: Any, reserved_slots: int) -> None:
        super().__init__(info)
        self._reserved_slots = reserved_slots

    @property
    def max_ongoing_requests(self) -> int:
        return super().max_ongoing_requests - self._reserved_slots


def allow_reserved_slot(metadata: Any) -> None:
    setattr(metadata, _MARK, True)


def may_use_reserved_slot(metadata: Any) -> bool:
    return hasattr(metadata, _MARK)


def enforce_reserved_slots(ordinary_slots: int) -> None:
    """Patches Serve in a replica's process. A rejected call goes back to the router's queue."""
    serve_accepts = Replica._can_accept_request

    def accepts(replica: Replica, metadata: Any) -> bool:
        has_slot = replica.get_num_ongoing_requests() < ordinary_slots
        return (has_slot or may_use_reserved_slot(metadata)) and serve_accepts(replica, metadata)

    Replica._can_accept_request = accepts
