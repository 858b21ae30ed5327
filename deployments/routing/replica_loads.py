"""What one router knows of each replica's load, from messages that Serve sends in any case."""

from collections.abc import Collection
from hashlib import sha256

from ray.serve.request_router import RunningReplica

from deployments.protocol.autoscaling import EXTRA_SEQUENCES

FRESH_SECONDS = 2


class ReplicaLoad:
    """Its own requests a router counts. Of others' it hears whenever the replica takes one."""

    def __init__(self, replica: RunningReplica) -> None:
        self.replica = replica
        self.seed = int.from_bytes(sha256(replica.replica_id.unique_id.encode()).digest()[:8])
        self.own_requests = 0  # this router's
        self.other_requests = 0
        self.heard_at = 0.0
        self.extra = 0  # sequences beyond one a request
        self._own_extra = self._reported_extra = 0  # the report is late, and covers our own too

    def update(self, replica: RunningReplica) -> None:
        self.replica = replica
        self._reported_extra = replica.routing_stats.get(EXTRA_SEQUENCES, 0)
        self.extra = max(self._own_extra, self._reported_extra)

    def hear(self, requests: int, now: float) -> None:
        self.other_requests, self.heard_at = max(0, requests - self.own_requests), now

    def add(self, requests: int, sequences: int) -> None:
        """This router's own. Negative when they end."""
        self.own_requests += requests
        self._own_extra += sequences - requests
        self.extra = max(self._own_extra, self._reported_extra)


class Loads:
    """All replicas' loads at one moment."""

    def __init__(self, replicas: Collection[ReplicaLoad], now: float) -> None:
        self._now = now
        self._usual_others = sum([each.other_requests for each in replicas]) / len(replicas)
        known = sum([each.own_requests + each.extra for each in replicas])
        self.mean = self._usual_others + known / len(replicas)

    def sequences(self, replica: ReplicaLoad) -> float:
        return self._requests(replica) + replica.extra

    def has_room(self, replica: ReplicaLoad) -> bool:
        return self._requests(replica) < replica.replica.max_ongoing_requests

    def _requests(self, replica: ReplicaLoad) -> float:
        """Old news of a high load is dropped, or no request would go there to bring newer."""
        others: float = replica.other_requests
        if self._now - replica.heard_at > FRESH_SECONDS:
            others = min(others, self._usual_others)
        return replica.own_requests + others
