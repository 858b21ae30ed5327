"""The request router of a model's deployment. Each ingress replica runs its own."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RunningReplica

from deployments.protocol.requests import ReplicaRequest
from deployments.routing.cache_affinity import RendezvousRanker
from deployments.routing.prefix_hashes import PrefixHash, prefix_hashes
from deployments.routing.replica_choice import choose_replica, sample_two
from deployments.routing.replica_loads import LoadSnapshot, ReplicaLoad
from deployments.tenancy.fair_queue import FairQueue

MAX_REMEMBERED_REQUESTS = 1024  # enough, because a resend follows its call within milliseconds


@dataclass
class _RoutedCall:
    """A call to a replica, from when it is queued until it ends."""

    prefixes: list[PrefixHash]
    sequences: int
    prefers: ReplicaID | None = None
    avoids: ReplicaID | None = None
    counted_at: ReplicaLoad | None = None

    def count_at(self, load: ReplicaLoad | None) -> None:
        """Moves the call into that replica's load. With None, it counts for no replica."""
        if self.counted_at:
            self.counted_at.add_inflight(-1, -self.sequences)
        if load:
            load.add_inflight(1, self.sequences)
        self.counted_at = load


class ModelRouter(FairQueue):
    """Says which replica to try first. Serve still does the queueing, probing and retrying."""

    def initialize_state(self, *, by_cache: bool = True, **queue_options: Any) -> None:
        super().initialize_state(**queue_options)
        self._by_cache = by_cache
        self._ranker = RendezvousRanker()
        self._loads: dict[ReplicaID, ReplicaLoad] = {}
        self._waiting: dict[int, _RoutedCall] = {}  # by the `id` of the call's metadata
        self._running: dict[tuple[ReplicaID, str], list[_RoutedCall]] = {}
        self._sent_to: OrderedDict[str, ReplicaID] = OrderedDict()  # by the HTTP request's id

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        known, self._loads = self._loads, {}
        for replica in replicas:
            load = known.get(replica.replica_id) or ReplicaLoad(replica)
            load.update(replica)
            self._loads[replica.replica_id] = load
        super().update_replicas(replicas)

    def on_replica_actor_died(self, replica_id: ReplicaID) -> None:
        self._loads.pop(replica_id, None)
        super().on_replica_actor_died(replica_id)

    def on_new_queue_len_info(self, replica_id: ReplicaID, num_ongoing_requests: int) -> None:
        self.on_queue_len_probed(replica_id, num_ongoing_requests)
        super().on_new_queue_len_info(replica_id, num_ongoing_requests)

    def on_queue_len_probed(self, replica_id: ReplicaID, num_ongoing_requests: int) -> None:
        if load := self._loads.get(replica_id):
            load.update_queue_len(num_ongoing_requests, self.now())

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        calls = self._running[replica_id, internal_request_id]
        calls.pop(0).count_at(None)
        if not calls:
            del self._running[replica_id, internal_request_id]

    async def wait_for_replica(self, pending: PendingRequest, is_retry: bool) -> RunningReplica:
        metadata = pending.metadata
        call = self._waiting[id(metadata)] = self._new_call(pending, is_retry)
        try:
            replica = await super().wait_for_replica(pending, is_retry)
        finally:
            self._waiting.pop(id(metadata)).count_at(None)
        call.count_at(self._loads.get(replica.replica_id))
        request_id = metadata.internal_request_id
        self._running.setdefault((replica.replica_id, request_id), []).append(call)
        self._sent_to[request_id] = replica.replica_id
        if len(self._sent_to) > MAX_REMEMBERED_REQUESTS:
            self._sent_to.popitem(last=False)
        return replica

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """The best replica, and then two random ones in case it is full.

        The call counts as the best one's load at once, because a whole burst is routed before any
        of it is sent.
        """
        assert pending_request
        pending_request.routing_context.should_backoff = True
        call = self._waiting[id(pending_request.metadata)]
        call.count_at(None)
        replicas = list(self._loads.values())
        best = self._best_replica(call, replicas)
        call.count_at(best)
        return [[best.replica] if best else [], [each.replica for each in sample_two(replicas)]]

    def _best_replica(self, call: _RoutedCall, replicas: list[ReplicaLoad]) -> ReplicaLoad | None:
        loads = LoadSnapshot(replicas, self.now())
        preferred = self._loads.get(call.prefers) if call.prefers else None
        if preferred and loads.has_room(preferred):
            return preferred
        if call.avoids and len(replicas) > 1:
            replicas = [each for each in replicas if each.replica.replica_id != call.avoids]
        return choose_replica(self._ranker.rank(call.prefixes, replicas), loads)

    def _new_call(self, pending: PendingRequest, is_retry: bool) -> _RoutedCall:
        request = pending.args[0] if pending.args else None
        if not isinstance(request, ReplicaRequest):  # such as tokenizing, which no cache helps
            return _RoutedCall(prefixes=[], sequences=1)
        prefixes = list(prefix_hashes(request)) if self._by_cache else []
        self._ranker.record(prefixes, len(self._loads))
        call = _RoutedCall(prefixes, request.generation.choices)
        previous = self._sent_to.get(pending.metadata.internal_request_id)
        if is_retry:  # The previous replica rejected the call, or could not be reached.
            call.avoids = previous
        elif request.inline_grammars:  # The previous replica asked for the grammar.
            call.prefers = previous
        return call
