"""Shares an engine among API keys, and a key's part among its requests.

vLLM serves sequences first come, first served, so one request for 128 choices, or one key's flood,
would hold every slot or cache block until it ended. Here a key's sequences stand in a line of their
own, where its requests alternate. A sequence's *turn* is its place in that line, and earlier turns
go first. A request that is alone still gets the whole engine.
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
    Scheduler = object  # a mixin, for whichever scheduler vLLM has chosen


def sequence_id(request_name: str, index: int, tenant_id: int = 0) -> str:
    """The engine's id for one of a request's choices. The name must have no hyphen."""
    return f"{request_name}-{tenant_id}-{index}"


class _Origin(NamedTuple):
    request: str
    tenant_id: str
    priority: int  # the client's


def _origin(sequence: Request) -> _Origin:
    name, _, rest = sequence.request_id.partition("-")
    share, has_index, _ = rest.partition("-")
    return _Origin(name, share if has_index else "", sequence.priority)


def _count_out(counts: Counter[str], name: str) -> None:
    counts[name] -= 1
    if not counts[name]:
        del counts[name]


class FairShares(Scheduler):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._origins: dict[Request, _Origin] = {}  # of unfinished sequences
        self._by_request: Counter[str] = Counter()
        self._by_share: Counter[str] = Counter()
        self._refused: Request | None = None  # first in line last step, and there was no room
        self._has_own_priorities = False

    def add_request(self, request: Request) -> None:
        self._origins[request] = origin = _origin(request)
        self._by_request[origin.request] += 1
        self._by_share[origin.tenant_id] += 1
        super().add_request(request)

    def _free_request(self, request: Request, *arguments: Any, **keywords: Any) -> Any:
        origin = self._origins.pop(request)
        self._refused = None  # there may be room now
        _count_out(self._by_request, origin.request)
        _count_out(self._by_share, origin.tenant_id)
        return super()._free_request(request, *arguments, **keywords)

    def schedule(self, *arguments: Any, **keywords: Any) -> SchedulerOutput:
        if not self._is_contested():
            self._refused = None
            if self._has_own_priorities:
                self._set_priorities({each: its.priority for each, its in self._origins.items()})
                self._has_own_priorities = False
            return super().schedule(*arguments, **keywords)
        self._take_turns()
        first = self.waiting.peek_request() if self.waiting else None
        step = super().schedule(*arguments, **keywords)
        was_passed_over = first is not None and first.request_id not in step.num_scheduled_tokens
        had_budget = step.total_num_scheduled_tokens < self.max_num_scheduled_tokens
        self._refused = first if was_passed_over and had_budget else None
        return step

    def _is_contested(self) -> bool:
        if len(self._by_share) > 1 and self.waiting:
            return True
        has_siblings = 1 < len(self._by_request) < len(self.requests)
        return has_siblings and self.policy == SchedulingPolicy.FCFS

    def _turns(self) -> dict[Request, tuple[int, int]]:
        """A priority orders a key's own line. One above 0 also gives way to other keys."""
        siblings: Counter[str] = Counter()
        wishes: dict[Request, tuple[int, int]] = {}
        for sequence in chain(self.running, self.waiting):
            origin = self._origins[sequence]
            wishes[sequence] = origin.priority, siblings[origin.request]
            siblings[origin.request] += 1
        ahead: Counter[str] = Counter()
        turns = {}
        for sequence in sorted(wishes, key=wishes.__getitem__):
            origin = self._origins[sequence]
            turns[sequence] = max(0, origin.priority), ahead[origin.tenant_id]
            ahead[origin.tenant_id] += 1
        return turns

    def _set_priorities(self, priorities: dict[Request, int]) -> None:
        line = list(self.waiting)
        self.waiting.remove_requests(line)
        for sequence, priority in priorities.items():
            sequence.priority = priority
        for sequence in line:
            self.waiting.add_request(sequence)

    def _take_turns(self) -> None:
        """Orders both queues by turn, and preempts late turns for early ones that find no room."""
        turns = self._turns()
        self.running.sort(key=turns.__getitem__)  # when vLLM preempts, it takes the last
        line = sorted(self.waiting, key=turns.__getitem__)
        ready = [sequence for sequence in line if sequence not in self.deferred_waiting]
        lacks_blocks = bool(ready) and ready[0] is self._refused
        free_slots = 0 if lacks_blocks else self.max_num_active_reqs - len(self.running)
        for sequence in ready[free_slots:]:
            if not self.running or turns[self.running[-1]] <= turns[sequence]:
                break
            self._preempt_request(self.running.pop(), time.monotonic())
        line = sorted(self.waiting, key=turns.__getitem__)
        if self.policy == SchedulingPolicy.PRIORITY:  # where vLLM heeds no other order
            order = sorted(chain(self.running, line), key=turns.__getitem__)
            self._set_priorities({sequence: place for place, sequence in enumerate(order)})
            self._has_own_priorities = True
        elif line != list(self.waiting):
            self.waiting.remove_requests(line)
            for sequence in line:
                self.waiting.add_request(sequence)
