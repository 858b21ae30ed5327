"""Shares an engine fairly among tenants, and each tenant's part among its requests.

vLLM serves sequences first come, first served. One request for 128 choices, or one tenant's flood
of requests, would therefore hold every slot or cache block until it ended. Here each tenant has a
queue of its own, in which the sequences of its requests alternate. A sequence's *fair rank* is its
index in that queue, and lower ranks run first. A request that is alone still gets the whole engine.

Say tenant A has a request with the choices a1, a2, a3 and another with b1, and tenant C has c1, c2:

    fair rank   0    1    2    3
    tenant A    a1   b1   a2   a3
    tenant C    c1   c2

An engine with four slots runs a1, c1, b1 and c2. If a2 or a3 is running already, it is preempted.

vLLM calls a sequence a `Request`. In this file, "request" means a client's request.
"""

import time
from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.request_queue import SchedulingPolicy
from vllm.v1.request import Request

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
else:
    Scheduler = object  # The class is a mixin. `setup.py` adds the scheduler that vLLM has chosen.


def sequence_id(request_id: str, choice: int, tenant_id: int = 0) -> str:
    """Returns the engine's id for one choice of a request. `request_id` must have no hyphen."""
    return f"{request_id}-{tenant_id}-{choice}"


class _SequenceOrigin(NamedTuple):
    """The request and the tenant that a sequence belongs to."""

    request_id: str
    tenant_id: str
    client_priority: int  # Saved here because `_set_priorities` overwrites `Request.priority`.


def _origin_of(sequence: Request) -> _SequenceOrigin:
    """Parses a `sequence_id`. Ids of any other form all count as one tenant's."""
    request_id, _, rest = sequence.request_id.partition("-")
    tenant_id, has_choice, _ = rest.partition("-")
    return _SequenceOrigin(request_id, tenant_id if has_choice else "", sequence.priority)


def _decrement(counts: Counter[str], key: str) -> None:
    """Removes a key whose count reaches zero, so that `len(counts)` counts only the live keys."""
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


class FairShareScheduler(Scheduler):
    """A scheduler mixin that orders sequences by fair rank while they compete for the engine."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._origins: dict[Request, _SequenceOrigin] = {}  # of every unfinished sequence
        self._sequences_by_request: Counter[str] = Counter()
        self._sequences_by_tenant: Counter[str] = Counter()
        # The head of the waiting queue, if the last step had tokens to spare but no room for it.
        self._blocked_sequence: Request | None = None
        self._has_replaced_priorities = False

    def add_request(self, request: Request) -> None:
        self._origins[request] = origin = _origin_of(request)
        self._sequences_by_request[origin.request_id] += 1
        self._sequences_by_tenant[origin.tenant_id] += 1
        super().add_request(request)

    def _free_request(self, request: Request, *arguments: Any, **keywords: Any) -> Any:
        origin = self._origins.pop(request)
        self._blocked_sequence = None  # The freed blocks may be enough for it.
        _decrement(self._sequences_by_request, origin.request_id)
        _decrement(self._sequences_by_tenant, origin.tenant_id)
        return super()._free_request(request, *arguments, **keywords)

    def schedule(self, *arguments: Any, **keywords: Any) -> SchedulerOutput:
        if not self._is_contested():
            self._blocked_sequence = None
            if self._has_replaced_priorities:
                self._restore_client_priorities()
            return super().schedule(*arguments, **keywords)
        self._apply_fair_ranks()
        head = self.waiting.peek_request() if self.waiting else None
        step = super().schedule(*arguments, **keywords)
        was_passed_over = head is not None and head.request_id not in step.num_scheduled_tokens
        had_spare_tokens = step.total_num_scheduled_tokens < self.max_num_scheduled_tokens
        self._blocked_sequence = head if was_passed_over and had_spare_tokens else None
        return step

    def _is_contested(self) -> bool:
        """Returns whether vLLM's own order could be unfair in this step.

        That is so if several tenants are active while a sequence waits. Under first come, first
        served, it is also so if there are several requests and one has several sequences.
        """
        if len(self._sequences_by_tenant) > 1 and self.waiting:
            return True
        has_siblings = 1 < len(self._sequences_by_request) < len(self.requests)
        return has_siblings and self.policy == SchedulingPolicy.FCFS

    def _sort_keys(self) -> dict[Request, tuple[int, int]]:
        """Returns each sequence's key for sorting: its priority if above 0, then its fair rank.

        A client's priority orders its own tenant's queue. A priority above 0 also gives way to
        other tenants, but a priority below 0 does not get ahead of them.
        """
        seen_by_request: Counter[str] = Counter()
        order_in_tenant: dict[Request, tuple[int, int]] = {}
        for sequence in chain(self.running, self.waiting):
            origin = self._origins[sequence]
            order_in_tenant[sequence] = origin.client_priority, seen_by_request[origin.request_id]
            seen_by_request[origin.request_id] += 1
        next_rank: Counter[str] = Counter()
        keys = {}
        for sequence in sorted(order_in_tenant, key=order_in_tenant.__getitem__):
            origin = self._origins[sequence]
            keys[sequence] = max(0, origin.client_priority), next_rank[origin.tenant_id]
            next_rank[origin.tenant_id] += 1
        return keys

    def _apply_fair_ranks(self) -> None:
        """Sorts the running and the waiting queue, and preempts where a lower rank has no room."""
        keys = self._sort_keys()
        self.running.sort(key=keys.__getitem__)  # When vLLM itself preempts, it takes the last.
        self._preempt_for_lower_ranks(keys)
        waiting = sorted(self.waiting, key=keys.__getitem__)
        if self.policy == SchedulingPolicy.PRIORITY:  # This policy sorts by `Request.priority`.
            order = sorted(chain(self.running, waiting), key=keys.__getitem__)
            self._set_priorities({sequence: index for index, sequence in enumerate(order)})
            self._has_replaced_priorities = True
        elif waiting != list(self.waiting):
            self.waiting.remove_requests(waiting)
            for sequence in waiting:
                self.waiting.add_request(sequence)

    def _preempt_for_lower_ranks(self, keys: dict[Request, tuple[int, int]]) -> None:
        """Preempts one running sequence for each waiting one that outranks it and has no room."""
        waiting = sorted(self.waiting, key=keys.__getitem__)
        ready = [sequence for sequence in waiting if sequence not in self.deferred_waiting]
        lacks_blocks = bool(ready) and ready[0] is self._blocked_sequence
        free_slots = 0 if lacks_blocks else self.max_num_active_reqs - len(self.running)
        for sequence in ready[free_slots:]:
            if not self.running or keys[self.running[-1]] <= keys[sequence]:
                break
            self._preempt_request(self.running.pop(), time.monotonic())

    def _restore_client_priorities(self) -> None:
        self._set_priorities(
            {sequence: origin.client_priority for sequence, origin in self._origins.items()}
        )
        self._has_replaced_priorities = False

    def _set_priorities(self, priorities: dict[Request, int]) -> None:
        """Changes priorities. The waiting queue is a heap on them, so it is filled anew."""
        waiting = list(self.waiting)
        self.waiting.remove_requests(waiting)
        for sequence, priority in priorities.items():
            sequence.priority = priority
        for sequence in waiting:
            self.waiting.add_request(sequence)
