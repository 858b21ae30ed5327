"""Hooks into Serve's request router, beyond the public `choose_replicas`.

That public method can only rank replicas. We also need to see a call enter and leave the queue,
to decide which queued call gets a free slot, and to read the answers to Serve's probes.

Upstream: `RequestRouter` in `ray/serve/_private/request_router/request_router.py`. There,
`_choose_replica_for_request` queues a call, and waits. A few routing tasks each take a call from
`_pending_requests_to_route`, look for a replica with a free slot, and hand that replica to
`_fulfill_next_pending_request`.
"""

from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica


class HookedRouter(RequestRouter):
    """Subclasses override the public methods. By default, those do what Serve does."""

    def initialize_state(self, **_: Any) -> None:
        self._pending_by_metadata_id: dict[int, PendingRequest] = {}

    async def wait_for_replica(self, pending: PendingRequest, is_retry: bool) -> RunningReplica:
        """Queues a call. Once this returns, Serve calls `on_request_completed` exactly once."""
        return await super()._choose_replica_for_request(pending, is_retry=is_retry)

    def on_slot_found(self, pending: PendingRequest, replica: RunningReplica) -> None:
        """A routing task has found a free slot. Unless `pending` gets it, the task searches on."""
        self.assign(pending, replica)

    def on_queue_len_probed(self, replica_id: ReplicaID, num_ongoing_requests: int) -> None:
        """Serve probes a replica that is new, seems full, or has not reported for a while."""

    def assign(self, pending: PendingRequest, replica: RunningReplica) -> None:
        """Makes the call's `wait_for_replica` return this replica."""
        super()._fulfill_next_pending_request(replica, pending.metadata)

    def assign_out_of_order(self, pending: PendingRequest, replica: RunningReplica) -> None:
        """Like `assign`, for a call that may still be waiting for a routing task.

        If the call stayed in the tasks' queue, a rejection would make Serve route it twice.
        """
        for index, queued in enumerate(self._pending_requests_to_route):
            if queued is pending:
                del self._pending_requests_to_route[index]
                break
        self.assign(pending, replica)

    def now(self) -> float:
        """The time in seconds, on the clock by which Serve's queue lengths expire."""
        return self._get_curr_time_s()

    async def _choose_replica_for_request(
        self, pending_request: PendingRequest, *, is_retry: bool = False
    ) -> RunningReplica:
        metadata_id = id(pending_request.metadata)
        self._pending_by_metadata_id[metadata_id] = pending_request
        try:
            return await self.wait_for_replica(pending_request, is_retry)
        finally:
            del self._pending_by_metadata_id[metadata_id]

    def _fulfill_next_pending_request(
        self, replica: RunningReplica, request_metadata: Any = None
    ) -> None:
        if pending := self._pending_by_metadata_id.get(id(request_metadata)):
            self.on_slot_found(pending, replica)

    def _get_pending_request_matching_internal_request_id(
        self, request_metadata: Any = None
    ) -> PendingRequest | None:
        """Serve matches by an id that all calls for one HTTP request share, and so loses some."""
        pending = self._pending_by_metadata_id.get(id(request_metadata))
        return pending if pending and not pending.future.done() else None

    async def _probe_queue_lens(
        self, replicas: list[RunningReplica], backoff_index: int
    ) -> list[tuple[RunningReplica, int | None]]:
        answers = await super()._probe_queue_lens(replicas, backoff_index)
        for replica, num_ongoing_requests in answers:
            if num_ongoing_requests is not None:
                self.on_queue_len_probed(replica.replica_id, num_ongoing_requests)
        return answers
