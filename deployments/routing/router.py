"""Serve's request router for a model. Each ingress replica runs one of its own."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RunningReplica

from deployments.protocol.requests import ReplicaRequest
from deployments.routing.cache_affinity import RendezvousRanker
from deployments.routing.prefix_hashes import PrefixHash, keys_of
from deployments.routing.replica_choice import any_two, choose
from deployments.routing.replica_loads import Loads, ReplicaLoad
from deployments.tenancy.fair_queue import FairQueue

REMEMBERED_CALLS = 1024  # a resend follows its first call within milliseconds


@dataclass
class Call:
    """One call's way from the queue to its end."""

    pending: PendingRequest
    keys: list[PrefixHash]
    sequences: int
    prefers: ReplicaID | None = None
    avoids: ReplicaID | None = None
    booked: ReplicaLoad | None = None

    def book(self, load: ReplicaLoad | None) -> None:
        """Counts it as that replica's load, and no longer as another's."""
        if self.booked:
            self.booked.add(-1, -self.sequences)
        if load:
            load.add(1, self.sequences)
        self.booked = load


class ModelRouter(FairQueue):
    """Serve's own queue, probes, rejections and retries stay. This only says where to try first."""

    def initialize_state(self, *, by_cache: bool = True, **queueing: Any) -> None:
        super().initialize_state(**queueing)
        self._by_cache = by_cache
        self._homes = RendezvousRanker()
        self._loads: dict[ReplicaID, ReplicaLoad] = {}
        self._waiting: dict[int, Call] = {}  # by the identity of the call's metadata
        self._running: dict[tuple[ReplicaID, str], list[Call]] = {}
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
        self._hear(replica_id, num_ongoing_requests)
        super().on_new_queue_len_info(replica_id, num_ongoing_requests)

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        calls = self._running[replica_id, internal_request_id]
        calls.pop(0).book(None)
        if not calls:
            del self._running[replica_id, internal_request_id]

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """The choice is booked at once, for a burst is routed before any of it is sent."""
        assert pending_request
        pending_request.routing_context.should_backoff = True
        call = self._waiting[id(pending_request.metadata)]
        call.book(None)
        replicas = list(self._loads.values())
        best = self._best(call, replicas)
        call.book(best)
        return [[best.replica] if best else [], [each.replica for each in any_two(replicas)]]

    def _hear(self, replica_id: ReplicaID, requests: int) -> None:
        if load := self._loads.get(replica_id):
            load.hear(requests, self._get_curr_time_s())

    def _best(self, call: Call, replicas: list[ReplicaLoad]) -> ReplicaLoad | None:
        loads = Loads(replicas, self._get_curr_time_s())
        if call.prefers and (asked := self._loads.get(call.prefers)) and loads.has_room(asked):
            return asked
        if call.avoids and len(replicas) > 1:
            replicas = [each for each in replicas if each.replica.replica_id != call.avoids]
        return choose(self._homes.rank(call.keys, replicas), loads)

    def _call(self, pending: PendingRequest, is_retry: bool) -> Call:
        request = pending.args[0] if pending.args else None
        if not isinstance(request, ReplicaRequest):  # such as tokenizing, which no cache helps
            return Call(pending, keys=[], sequences=1)
        keys = list(keys_of(request)) if self._by_cache else []
        self._homes.note(keys, len(self._loads))
        call = Call(pending, keys, request.generation.choices)
        previous = self._sent_to.get(pending.metadata.internal_request_id)
        if is_retry:  # that replica refused it, or could not be reached
            call.avoids = previous
        elif request.inline_grammars:  # that replica asked for the grammar
            call.prefers = previous
        return call

    # Serve has no public hook for the rest.

    async def _probe_queue_lens(
        self, replicas: list[RunningReplica], backoff_index: int
    ) -> list[tuple[RunningReplica, int | None]]:
        """Serve probes a replica that is new to it, long unheard of, or full."""
        answers = await super()._probe_queue_lens(replicas, backoff_index)
        for replica, requests in answers:
            if requests is not None:
                self._hear(replica.replica_id, requests)
        return answers

    async def _choose_replica_for_request(
        self, pending_request: PendingRequest, *, is_retry: bool = False
    ) -> RunningReplica:
        """Once this returns, Serve calls `on_request_completed` exactly once."""
        metadata = pending_request.metadata
        call = self._waiting[id(metadata)] = self._call(pending_request, is_retry)
        try:
            replica = await super()._choose_replica_for_request(pending_request, is_retry=is_retry)
        finally:
            self._waiting.pop(id(metadata)).book(None)
        call.book(self._loads.get(replica.replica_id))
        request_id = metadata.internal_request_id
        self._running.setdefault((replica.replica_id, request_id), []).append(call)
        self._sent_to[request_id] = replica.replica_id
        if len(self._sent_to) > REMEMBERED_CALLS:
            self._sent_to.popitem(last=False)
        return replica

    def _get_pending_request_matching_internal_request_id(
        self, request_metadata: Any = None
    ) -> PendingRequest | None:
        """Serve would match by an id that all calls for one HTTP request share, and lose some."""
        call = self._waiting.get(id(request_metadata))
        return call.pending if call and not call.pending.future.done() else None
