"""Jump-forward: tokens that the masks would force are appended without asking the model.

Say the schema is `{name, age}`, and the model has just closed the name with `",`. The run ` "age":`
is forced, so it joins the output before the next step is scheduled. That step feeds `",` and the
whole run as one chunk, and samples the age. The workers are sent those tokens and nothing else.

The asynchronous scheduler has already started the step that feeds `",`. The position which that
step computes is kept. Its sample is dropped, and could only have been the run's first token.
"""

from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request, RequestStatus

from processors.vllm.jump_policy import JumpCandidate, JumpPolicy
from processors.vllm.messages import FORCED_RUNS_ATTRIBUTE, ForcedRun
from processors.vllm.scheduler import ConstrainedScheduler, ScheduledReply


class JumpForwardScheduler(ConstrainedScheduler):
    """A scheduler mixin that appends forced runs to requests, and sends them to the workers."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._jump_policy = JumpPolicy.from_config(self.vllm_config)
        # An ordered set of the replies that have met a forced run since the last `schedule`.
        self._jump_offers: dict[ScheduledReply, None] = {}
        # By request id: the index from which the workers' copy of its tokens is out of date.
        self._unsent_from: dict[str, int] = {}

    def _offer_jump(self, reply: ScheduledReply) -> None:
        self._jump_offers[reply] = None

    def _free_request(self, request: Request, *arguments: Any, **keywords: Any) -> Any:
        self._unsent_from.pop(request.request_id, None)
        return super()._free_request(request, *arguments, **keywords)

    def schedule(self, *arguments: Any, **keywords: Any) -> SchedulerOutput:
        if self._jump_offers:
            self._take_worthwhile_jumps()
        return super().schedule(*arguments, **keywords)

    def _take_worthwhile_jumps(self) -> None:
        """Takes those of the offered jumps that the policy chooses.

        A reply that is not chosen is masked to its run's next token, and is offered again after it.
        """
        candidates: dict[ScheduledReply, JumpCandidate] = {}
        for reply in self._jump_offers:
            request, run_length = reply.request, len(reply.state.tokens) - reply.output_length
            # The steps in flight may yield one token for each placeholder, jump or no jump.
            in_flight = request.num_output_placeholders
            saved_steps = run_length - in_flight
            if saved_steps > 0 and request.status == RequestStatus.RUNNING:
                extra_tokens = run_length - 1 if in_flight else run_length
                candidates[reply] = JumpCandidate(saved_steps, extra_tokens)
        self._jump_offers.clear()
        if candidates:
            rows, has_prefill = len(self.running), self._expects_prefill()
            for reply in self._jump_policy.choose(candidates, rows, has_prefill):
                self._jump(reply)

    def _expects_prefill(self) -> bool:
        """Returns whether the next step is expected to feed part of a prompt, even with no jump."""
        if self.waiting and len(self.running) < self.max_num_running_reqs:
            return True
        return any(request.is_prefill_chunk for request in self.running)

    def _jump(self, reply: ScheduledReply) -> None:
        """Appends the reply's forced run, which vLLM then schedules like a chunk of a prefill."""
        request, run = reply.request, reply.state.tokens[reply.output_length :]
        if request.num_output_placeholders:  # A step in flight is sampling the run's first token.
            reply.dropped_sample_index = reply.output_length
            reply.skipped_steps += len(run) - 1
        else:
            reply.skipped_steps += len(run)
        reply.output_length += len(run)
        # A step in flight computes the last sampled token, which is kept. Its drafts are not.
        request.num_computed_tokens = min(request.num_computed_tokens, request.num_tokens)
        request.append_output_token_ids(run)
        request.is_prefill_chunk = True
        request.spec_token_ids = []
        # vLLM is told to discard what the steps in flight return, as after some preemptions.
        request.num_output_placeholders = 0
        request.num_output_placeholder_steps = 0
        request.drop_stale_output = True
        request.num_stale_output_tokens = request.num_in_flight_tokens
        self._unsent_from[request.request_id] = request.num_computed_tokens

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        """Attaches to the step the tokens that the workers lack of the requests in it."""
        unsent_from = self._unsent_from
        for new in step.scheduled_new_reqs:
            if new.prefill_token_ids is not None:  # The V2 runner gets a new request's output too.
                unsent_from.pop(new.req_id, None)
            elif self.requests[new.req_id].num_output_tokens:  # The V1 runner gets only the prompt.
                unsent_from[new.req_id] = self.requests[new.req_id].num_prompt_tokens
        runs = []
        for request_id in [each for each in unsent_from if each in step.num_scheduled_tokens]:
            start = unsent_from.pop(request_id)
            tokens = self.requests[request_id].all_token_ids[start:]
            runs.append(ForcedRun(request_id, start, tokens))
        if runs:
            setattr(step, FORCED_RUNS_ATTRIBUTE, runs)
        super()._update_after_schedule(step)
