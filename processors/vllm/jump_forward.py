"""Jump-forward: tokens that the masks would force are appended without asking the model.

Say the schema is `{name, age}`, and the model has just closed the name with `",`. The run ` "age":`
is forced, so it joins the output before the next step is scheduled. That step feeds `",` and the
whole run as one chunk, and samples the age. The workers are sent those tokens and nothing else.

The asynchronous scheduler has already started the step that feeds `",`. That step keeps its
position and loses its sample, which could only be the run's first token.
"""

from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request, RequestStatus

from processors.vllm.jump_policy import Candidate, JumpPolicy
from processors.vllm.messages import FORCED_RUNS, ForcedRun
from processors.vllm.scheduler import ConstrainedScheduler, Reply


class JumpForward(ConstrainedScheduler):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._policy = JumpPolicy.of(self.vllm_config)
        self._offered: dict[Reply, None] = {}  # since the last step was scheduled, in order
        self._unsent: dict[str, int] = {}  # by request: where the workers' tokens are out of date

    def _offer_jump(self, reply: Reply) -> None:
        self._offered[reply] = None

    def _free_request(self, request: Request, *arguments: Any, **keywords: Any) -> Any:
        self._unsent.pop(request.request_id, None)
        return super()._free_request(request, *arguments, **keywords)

    def schedule(self, *arguments: Any, **keywords: Any) -> SchedulerOutput:
        if self._offered:
            self._jump_where_it_pays()
        return super().schedule(*arguments, **keywords)

    def _jump_where_it_pays(self) -> None:
        """A reply that is passed over is masked to its run's next token, and is offered again."""
        candidates: dict[Reply, Candidate] = {}
        for reply in self._offered:
            request, run = reply.request, len(reply.state.tokens) - reply.length
            saved = run - request.num_output_placeholders  # which the steps in flight may yield
            if saved > 0 and request.status == RequestStatus.RUNNING:
                candidates[reply] = Candidate(saved, run - bool(request.num_output_placeholders))
        self._offered.clear()
        if candidates:
            for reply in self._policy.choose(candidates, len(self.running), self._has_prefill()):
                self._jump(reply)

    def _has_prefill(self) -> bool:
        """Whether the next step is expected to feed part of a prompt, with or without jumps."""
        if self.waiting and len(self.running) < self.max_num_running_reqs:
            return True
        return any(request.is_prefill_chunk for request in self.running)

    def _jump(self, reply: Reply) -> None:
        request, run = reply.request, reply.state.tokens[reply.length :]
        if request.num_output_placeholders:
            reply.dropped_sample = reply.length
        reply.skipped_steps += len(run) - bool(request.num_output_placeholders)
        reply.length += len(run)
        # A step in flight computes the last sampled token, which is kept. Its drafts are not.
        request.num_computed_tokens = min(request.num_computed_tokens, request.num_tokens)
        request.append_output_token_ids(run)
        request.is_prefill_chunk, request.spec_token_ids = True, []
        request.num_output_placeholders = request.num_output_placeholder_steps = 0
        request.drop_stale_output = True
        request.num_stale_output_tokens = request.num_in_flight_tokens
        self._unsent[request.request_id] = request.num_computed_tokens

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        for new in step.scheduled_new_reqs:
            if new.prefill_token_ids is not None:  # V2 is sent all of a new or resumed request
                self._unsent.pop(new.req_id, None)
            elif self.requests[new.req_id].num_output_tokens:  # V1 is sent only the prompt
                self._unsent[new.req_id] = self.requests[new.req_id].num_prompt_tokens
        runs = []
        for request_id in [each for each in self._unsent if each in step.num_scheduled_tokens]:
            start = self._unsent.pop(request_id)
            tokens = self.requests[request_id].all_token_ids[start:]
            runs.append(ForcedRun(request_id, start, tokens))
        if runs:
            setattr(step, FORCED_RUNS, runs)
        super()._update_after_schedule(step)
