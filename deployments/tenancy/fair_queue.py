"""Shares Serve's queue for a model among tenants.

- Free slots go to the waiting tenants in round-robin order.
- When the queue is full, the tenant with the most waiting requests loses its newest.
- A light tenant, which has fewer requests than a replica has reserved slots, may use those slots.

Requests stay in Serve's own queue, so that its autoscaler counts them.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any

from ray.serve.exceptions import BackPressureError
from ray.serve.request_router import PendingRequest, ReplicaID, RunningReplica

from deployments.serve_internals.reserved_slots import (
    ReplicaWithoutReservedSlots,
    allow_reserved_slot,
)
from deployments.serve_internals.router_hooks import HookedRouter
from deployments.tenancy.request_context import current_context

# How long a request waits for the replica that suits it. After that, it takes any free slot.
OVERDUE_AFTER_S = 0.05


@dataclass
class _Waiter:
    pending: PendingRequest
    tenant_id: int
    is_light: bool  # whether its tenant was light when it arrived
    is_overdue: bool
    eviction: asyncio.Timeout  # made to expire, to refuse the request
    timer: asyncio.TimerHandle | None = None


class FairQueue(HookedRouter):
    def initialize_state(
        self, *, max_queued: int | None = None, reserved_slots: int = 0, **_: Any
    ) -> None:
        super().initialize_state()
        self._max_queued, self._reserved_slots = max_queued, reserved_slots
        self._waiters: dict[int, _Waiter] = {}  # by the `id` of their metadata
        self._queues: dict[int, dict[int, _Waiter]] = defaultdict(dict)  # the same, by tenant
        # By tenant, the sequence numbers of its last assignment, and of its last accepted one.
        self._last_assigned: dict[int, int] = defaultdict(int)
        self._last_accepted: dict[int, int] = defaultdict(int)
        self._sequence_numbers = count(1)

    def create_replica_wrapper(self, replica_info: Any) -> RunningReplica:
        return ReplicaWithoutReservedSlots(replica_info, self._reserved_slots)

    def on_request_routed(self, _: PendingRequest, replica_id: ReplicaID, result: Any) -> None:
        tenant_id, number = current_context().tenant.tenant_id, next(self._sequence_numbers)
        self._last_accepted[tenant_id] = self._last_assigned[tenant_id] = number

    async def wait_for_replica(self, pending: PendingRequest, is_retry: bool) -> RunningReplica:
        context = current_context()
        tenant_id = context.tenant.tenant_id
        if is_retry:  # The replica rejected the call, so that assignment does not count.
            self._last_assigned[tenant_id] = self._last_accepted[tenant_id]
            context.begin("queue")
        elif self._max_queued and len(self._waiters) >= self._max_queued:
            self._evict_or_refuse(tenant_id)
        waiter = _Waiter(
            pending,
            tenant_id,
            is_light=context.tenant_ongoing_at_arrival < self._reserved_slots,
            is_overdue=is_retry,
            eviction=asyncio.timeout(None),
        )
        try:
            async with waiter.eviction:
                self._enqueue(waiter)
                replica = await super().wait_for_replica(pending, is_retry)
        except TimeoutError:
            raise self._queue_full_error() from None
        finally:
            self._dequeue(waiter)
        context.begin("generate")
        return replica

    def on_slot_found(self, pending: PendingRequest, replica: RunningReplica) -> None:
        """The finder competes with overdue requests. The least recently served tenant wins."""
        if not (finder := self._waiters.get(id(pending.metadata))):
            return
        heads = (next(iter(queue.values())) for queue in self._queues.values())
        overdue = [each for each in heads if each.is_overdue and not each.pending.future.done()]
        winner = min([finder, *overdue], key=lambda each: self._last_assigned[each.tenant_id])
        self._record_assignment(winner)
        if winner is finder:
            self.assign(pending, replica)
        else:
            # The finder must now probe this replica. The cached length still shows the free slot.
            self.replica_queue_len_cache.invalidate_key(replica.replica_id)
            self.assign_out_of_order(winner.pending, replica)

    def _enqueue(self, waiter: _Waiter) -> None:
        metadata_id = id(waiter.pending.metadata)
        self._waiters[metadata_id] = self._queues[waiter.tenant_id][metadata_id] = waiter
        self._start_timer(waiter)

    def _dequeue(self, waiter: _Waiter) -> None:
        metadata_id = id(waiter.pending.metadata)
        if waiter.timer:
            waiter.timer.cancel()
        if self._waiters.pop(metadata_id, None):
            del self._queues[waiter.tenant_id][metadata_id]
            if not self._queues[waiter.tenant_id]:
                del self._queues[waiter.tenant_id]

    def _record_assignment(self, waiter: _Waiter) -> None:
        self._last_assigned[waiter.tenant_id] = next(self._sequence_numbers)
        self._dequeue(waiter)

    def _start_timer(self, waiter: _Waiter) -> None:
        loop = asyncio.get_running_loop()
        waiter.timer = loop.call_later(OVERDUE_AFTER_S, self._on_overdue, waiter)

    def _on_overdue(self, waiter: _Waiter) -> None:
        """A light tenant's request now tries for a reserved slot, until it has left the queue."""
        waiter.is_overdue = True
        if not waiter.is_light or waiter.pending.future.done():
            return
        replica = max(self.curr_replicas.values(), key=self._free_slots, default=None)
        is_still_light = len(self._queues[waiter.tenant_id]) <= self._reserved_slots
        if replica and is_still_light and self._free_slots(replica) > 0:
            allow_reserved_slot(waiter.pending.metadata)
            self._record_assignment(waiter)
            self.assign_out_of_order(waiter.pending, replica)
        else:
            self._start_timer(waiter)

    def _free_slots(self, replica: RunningReplica) -> int:
        """An estimate that includes the reserved slots. If it is too high, the replica rejects."""
        ongoing = self.replica_queue_len_cache.get(replica.replica_id)
        if ongoing is None:
            return self._reserved_slots
        return self._reserved_slots + replica.max_ongoing_requests - ongoing

    def _evict_or_refuse(self, tenant_id: int) -> None:
        """Drops the newest request of the longest queue, which may be the one that is arriving."""
        longest = max(self._queues.values(), key=len)
        if len(longest) <= len(self._queues.get(tenant_id, ())) + 1:
            raise self._queue_full_error()
        newest = next(reversed(longest.values()))
        self._dequeue(newest)
        newest.eviction.reschedule(0)

    def _queue_full_error(self) -> BackPressureError:
        return BackPressureError(len(self._waiters), self._max_queued)
