"""Shares an engine among clients' requests, however many sequences each has.

vLLM serves sequences first come, first served, so one request for 128 choices would hold every
slot or cache block until it ended. Here a sequence's *turn* is the number of its siblings ahead of
it, and earlier turns go first. A request that is alone still gets the whole engine.
"""

import time
from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING, Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.request_queue import SchedulingPolicy
from vllm.v1.request import Request

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
else:
    Scheduler = object  # a mixin, for whichever scheduler vLLM has chosen


def sequence_id(request_name: str, index: int) -> str:
    """The engine's id for one of a request's choices. The name must have no hyphen."""
    return f"{request_name}-{index}"


def _request_name(sequence: Request) -> str:
    return sequence.request_id.partition("-")[0]


class FairShares(Scheduler):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._sizes: Counter[str] = Counter()  # unfinished sequences, by request
        self._refused: Request | None = None  # first in line last step, and there was no room

    def add_request(self, request: Request) -> None:
        self._sizes[_request_name(request)] += 1
        super().add_request(request)

    def _free_request(self, request: Request, *arguments: Any, **keywords: Any) -> Any:
        name = _request_name(request)
        self._refused = None  # there may be room now
        self._sizes[name] -= 1
        if not self._sizes[name]:
            del self._sizes[name]
        return super()._free_request(request, *arguments, **keywords)

    def schedule(self, *arguments: Any, **keywords: Any) -> SchedulerOutput:
        is_contested = 1 < len(self._sizes) < len(self.requests)
        if not is_contested or self.policy != SchedulingPolicy.FCFS:
            self._refused = None
            return super().schedule(*arguments, **keywords)
        self._take_turns()
        first = self.waiting.peek_request() if self.waiting else None
        step = super().schedule(*arguments, **keywords)
        was_passed_over = first is not None and first.request_id not in step.num_scheduled_tokens
        had_budget = step.total_num_scheduled_tokens < self.max_num_scheduled_tokens
        self._refused = first if was_passed_over and had_budget else None
        return step

    def _take_turns(self) -> None:
        """Orders both queues by turn, and preempts late turns for early ones that find no room."""
        seen: Counter[str] = Counter()
        turns: dict[Request, int] = {}
        for sequence in chain(self.running, self.waiting):
            name = _request_name(sequence)
            turns[sequence] = seen[name]
            seen[name] += 1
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
        if line != list(self.waiting):
            self.waiting.remove_requests(line)
            for sequence in line:
                self.waiting.add_request(sequence)
