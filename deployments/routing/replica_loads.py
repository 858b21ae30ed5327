"""What one router knows of each replica's load, from messages that Serve sends anyway."""

from collections.abc import Collection
from hashlib import sha256

from ray.serve.request_router import RunningReplica

from deployments.protocol.autoscaling import EXTRA_SEQUENCES

QUEUE_LEN_TTL_S = 2


class ReplicaLoad:
    """A router counts the requests that it sent to a replica.

    It learns of other routers' requests from the replica's reply to each new request or probe.
    """

    def __init__(self, replica: RunningReplica) -> None:
        self.replica = replica
        self.seed = int.from_bytes(sha256(replica.replica_id.unique_id.encode()).digest()[:8])
        self.own_requests = 0
        self.other_requests = 0
        self.queue_len_updated_at = 0.0
        self.extra_sequences = 0  # beyond the one that each request counts for
        # The replica's report is late, and includes our own, so the larger of the two counts.
        self._own_extra = self._reported_extra = 0

    def update(self, replica: RunningReplica) -> None:
        self.replica = replica
        self._reported_extra = replica.routing_stats.get(EXTRA_SEQUENCES, 0)
        self.extra_sequences = max(self._own_extra, self._reported_extra)

    def update_queue_len(self, requests: int, now: float) -> None:
        self.other_requests, self.queue_len_updated_at = max(0, requests - self.own_requests), now

    def add_inflight(self, requests: int, sequences: int) -> None:
        """Counts this router's own requests. The numbers are negative when requests end."""
        self.own_requests += requests
        self._own_extra += sequences - requests
        self.extra_sequences = max(self._own_extra, self._reported_extra)


class LoadSnapshot:
    """All replicas' loads at one moment."""

    def __init__(self, replicas: Collection[ReplicaLoad], now: float) -> None:
        self._now = now
        self._mean_other_requests = sum([each.other_requests for each in replicas]) / len(replicas)
        known = sum([each.own_requests + each.extra_sequences for each in replicas])
        self.mean = self._mean_other_requests + known / len(replicas)

    def sequences(self, replica: ReplicaLoad) -> float:
        return self._requests(replica) + replica.extra_sequences

    def has_room(self, replica: ReplicaLoad) -> bool:
        return self._requests(replica) < replica.replica.max_ongoing_requests

    def _requests(self, replica: ReplicaLoad) -> float:
        """A high reading expires, down to the mean.

        Otherwise no request would go to that replica, and the reading would never be refreshed.
        """
        others: float = replica.other_requests
        if self._now - replica.queue_len_updated_at > QUEUE_LEN_TTL_S:
            others = min(others, self._mean_other_requests)
        return replica.own_requests + others
