"""Serve's queue for a model, shared among API keys.

Requests stay in Serve's own queue, where its autoscaler counts them. Serve has no public hook for
who gets a free place, or for who is refused when the queue is full.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any

from ray.serve.exceptions import BackPressureError
from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from deployments.serve_internals.reserved_slots import WithoutReserve, open_reserve_to
from deployments.tenancy.request_context import current_context

# Seconds that a request waits for the replica that suits it, before any place will do.
PATIENCE = 0.05


@dataclass
class _Waiter:
    pending: PendingRequest
    tenant_id: int
    is_quiet: bool  # its key has so few requests that it may use the reserve
    is_overdue: bool
    eviction: asyncio.Timeout
    timer: asyncio.TimerHandle | None = None


class FairQueue(RequestRouter):
    def initialize_state(
        self, *, max_queued: int | None = None, reserved_slots: int = 0, **_: Any
    ) -> None:
        """`reserve` is the places at each replica for keys with fewer requests than that."""
        self._max_queued, self._reserve = max_queued, reserved_slots
        self._waiters: dict[int, _Waiter] = {}  # by the identity of their metadata
        self._lines: dict[int, dict[int, _Waiter]] = defaultdict(dict)  # the same, by share
        self._last_turns: dict[int, int] = defaultdict(int)  # by share
        self._used_turns: dict[int, int] = defaultdict(int)  # the last that a replica accepted
        self._turn_numbers = count(1)

    def create_replica_wrapper(self, replica_info: Any) -> RunningReplica:
        return WithoutReserve(replica_info, self._reserve)

    def on_request_routed(self, _: PendingRequest, replica_id: ReplicaID, result: Any) -> None:
        share = current_context().tenant.tenant_id
        self._used_turns[share] = self._last_turns[share] = next(self._turn_numbers)

    async def _choose_replica_for_request(
        self, pending_request: PendingRequest, *, is_retry: bool = False
    ) -> RunningReplica:
        visit = current_context()
        share, is_quiet = visit.tenant.tenant_id, visit.own_ahead < self._reserve
        if is_retry:  # the place was gone, so its key has not had that turn
            self._last_turns[share] = self._used_turns[share]
            visit.begin("queue")
        elif self._max_queued and len(self._waiters) >= self._max_queued:
            self._make_room(share)
        waiter = _Waiter(pending_request, share, is_quiet, is_retry, asyncio.timeout(None))
        try:
            async with waiter.eviction:
                self._enter(waiter)
                replica = await super()._choose_replica_for_request(
                    pending_request, is_retry=is_retry
                )
        except TimeoutError:
            raise self._refusal() from None
        finally:
            self._leave(waiter)
        visit.begin("generate")
        return replica

    def _fulfill_next_pending_request(
        self, replica: RunningReplica, request_metadata: Any = None
    ) -> None:
        """A request has found a place. If it is another key's turn, Serve lets it look again."""
        if finder := self._waiters.get(id(request_metadata)):
            firsts = (next(iter(line.values())) for line in self._lines.values())
            rivals = [each for each in firsts if each.is_overdue and not each.pending.future.done()]
            winner = min([finder, *rivals], key=lambda each: self._last_turns[each.tenant_id])
            if winner is not finder:
                self._stop_routing(winner)
                # So that the finder asks the replica, and does not count on the same place.
                self.replica_queue_len_cache.invalidate_key(replica.replica_id)
            self._place(winner, replica)

    def _enter(self, waiter: _Waiter) -> None:
        identity = id(waiter.pending.metadata)
        self._waiters[identity] = self._lines[waiter.tenant_id][identity] = waiter
        waiter.timer = self._event_loop.call_later(PATIENCE, self._lose_patience, waiter)

    def _leave(self, waiter: _Waiter) -> None:
        identity = id(waiter.pending.metadata)
        if waiter.timer:
            waiter.timer.cancel()
        if self._waiters.pop(identity, None):
            del self._lines[waiter.tenant_id][identity]
            if not self._lines[waiter.tenant_id]:
                del self._lines[waiter.tenant_id]

    def _place(self, waiter: _Waiter, replica: RunningReplica) -> None:
        self._last_turns[waiter.tenant_id] = next(self._turn_numbers)
        self._leave(waiter)
        super()._fulfill_next_pending_request(replica, waiter.pending.metadata)

    def _stop_routing(self, waiter: _Waiter) -> None:
        """Or Serve would route it twice, if the replica sent it back."""
        for place, pending in enumerate(self._pending_requests_to_route):
            if pending is waiter.pending:
                del self._pending_requests_to_route[place]
                return

    def _lose_patience(self, waiter: _Waiter) -> None:
        waiter.is_overdue = True
        if not waiter.is_quiet or waiter.pending.future.done():
            return
        replica = max(self.curr_replicas.values(), key=self._free_places, default=None)
        is_flooding = len(self._lines[waiter.tenant_id]) > self._reserve  # since this request came
        if replica and not is_flooding and self._free_places(replica) > 0:
            open_reserve_to(waiter.pending.metadata)
            self._stop_routing(waiter)
            self._place(waiter, replica)
        else:
            waiter.timer = self._event_loop.call_later(PATIENCE, self._lose_patience, waiter)

    def _free_places(self, replica: RunningReplica) -> int:
        """With the reserve, as last heard. If that is wrong, the replica sends a request back."""
        ongoing = self.replica_queue_len_cache.get(replica.replica_id)
        return self._reserve + (0 if ongoing is None else replica.max_ongoing_requests - ongoing)

    def _make_room(self, tenant_id: int) -> None:
        """The last in the longest line goes. That may be the newcomer."""
        longest = max(self._lines.values(), key=len)
        if len(longest) <= len(self._lines.get(tenant_id, ())) + 1:
            raise self._refusal()
        last = next(reversed(longest.values()))
        self._leave(last)
        last.eviction.reschedule(0)

    def _refusal(self) -> BackPressureError:
        return BackPressureError(len(self._waiters), self._max_queued)
