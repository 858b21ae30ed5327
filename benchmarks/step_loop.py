"""Calls a scheduler and a model runner in the order that vLLM's engine core does."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any


class StepLoop:
    """Mirrors `EngineCore.step`, or `step_with_batch_queue` with two steps in flight.

    `timed` is entered around each call to the scheduler.
    """

    def __init__(
        self,
        scheduler: Any,
        runner: Any,
        timed: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._scheduler, self._runner, self._timed = scheduler, runner, timed
        self._is_async = scheduler.scheduler_config.async_scheduling
        self._has_drafts = bool(scheduler.num_spec_tokens)
        self._in_flight: deque[tuple[Any, Any]] = deque()

    def step(self) -> list[Any]:
        """Returns the `EngineCoreOutputs` of the step that it has finished, if any."""
        scheduler, runner = self._scheduler, self._runner
        with self._timed():
            step = scheduler.schedule()
        runner.execute_model(step)
        is_deferred = step.pending_structured_output_tokens
        if not is_deferred:
            self._sample(step)
            if self._is_async and len(self._in_flight) == 1:
                return []
        finished = self._in_flight.popleft()
        with self._timed():
            outputs = scheduler.update_from_output(*finished)
        if self._has_drafts and (is_deferred or not self._is_async):
            drafts = runner.take_draft_token_ids()
            with self._timed():
                if is_deferred:
                    scheduler.update_draft_token_ids_in_output(drafts, step)
                else:
                    scheduler.update_draft_token_ids(drafts)
        if is_deferred:
            self._sample(step)
        return list(outputs.values())

    def _sample(self, step: Any) -> None:
        with self._timed():
            masks = self._scheduler.get_grammar_bitmask(step)
        self._in_flight.append((step, self._runner.sample_tokens(masks)))
