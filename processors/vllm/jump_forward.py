"""Jump-forward: tokens that the masks would force are appended without asking the model.

Say the schema is `{name, age}`, and the model has just closed the name with `",`. The run ` "age":`
is forced, so it joins the output at once. The next step feeds `",` and the whole run as one chunk,
and samples the age. A runner expects one token a step from a running request, so that step hands it
the request again, as if it were new, with its cache blocks intact.

The asynchronous scheduler has already started the step that feeds `",`. That step keeps its
position and loses its sample, which could only be the run's first token.
"""

from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vllm.v1.core.sched.output import CachedRequestData, NewRequestData, SchedulerOutput
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.metrics.stats import PrefillStats
from vllm.v1.request import Request, RequestStatus

from processors.batch.params import ARGUMENT, ReplyParams
from processors.batch.rows import Row
from processors.vllm.loading import store_of_this_process
from processors.vllm.odds import padded

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
else:
    Scheduler = object  # a mixin, for whichever scheduler vLLM has chosen


@dataclass
class _Reply:
    row: Row  # it may be ahead of the request, by a run that was too short to jump
    skipped: int  # tokens that cost no step
    reported: int = 0  # tokens that the front end has been given


class Jumps(Scheduler):
    """It also ends a reply that is complete, which spares the step that would sample an end token.

    The last output's `stop_reason` is the number of tokens that cost no step, as a string.
    """

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._grammars = store_of_this_process(self.vllm_config.model_config)
        self._replies: dict[str, _Reply] = {}
        self._jumped: set[str] = set()  # the runner has yet to see these requests' runs
        self._sampled: dict[str, range] = {}  # which of this step's tokens have log probabilities

    def add_request(self, request: Request) -> None:
        if params := ReplyParams.read(request.sampling_params.extra_args):
            row = self._grammars.row(params)
            self._replies[request.request_id] = _Reply(row, len(params.output))
            if params.output:
                request.append_output_token_ids(list(params.output))
                request.prefill_stats = None  # vLLM asserts that a cache hit ends in the prompt
        super().add_request(request)

    def _free_request(self, request: Request, *arguments: Any, **keywords: Any) -> Any:
        self._replies.pop(request.request_id, None)
        self._jumped.discard(request.request_id)
        return super()._free_request(request, *arguments, **keywords)

    def update_from_output(self, *arguments: Any, **keywords: Any) -> Any:
        by_client = super().update_from_output(*arguments, **keywords)
        for outputs in by_client.values() if self._sampled else ():
            for output in outputs.outputs:
                if (places := self._sampled.get(output.request_id)) and output.new_logprobs:
                    output.new_logprobs = padded(output.new_logprobs, output.new_token_ids, places)
        self._sampled.clear()
        return by_client

    def _update_request_with_output(
        self, request: Request, new_token_ids: list[int], is_stale: bool = False
    ) -> tuple[list[int], bool]:
        sampled, stopped = super()._update_request_with_output(request, new_token_ids, is_stale)
        reply = self._replies.get(request.request_id)
        if reply is None:
            return sampled, stopped
        known = request.num_output_tokens - len(sampled)
        # The budget's last token may be the one that completes the reply.
        if not stopped or request.status == RequestStatus.FINISHED_LENGTH_CAPPED:
            stopped = self._follow(request, reply)
        if stopped:
            request.stop_reason = str(reply.skipped)
        fresh = request.output_token_ids[reply.reported :]
        if request.sampling_params.logprobs is not None and len(fresh) > len(sampled):
            self._sampled[request.request_id] = range(known - reply.reported, len(fresh))[
                : len(sampled)
            ]
        reply.reported = request.num_output_tokens
        return fresh, stopped

    def _follow(self, request: Request, reply: _Reply) -> bool:
        """Jumps if that saves a step. Returns whether the request has finished."""
        row = reply.row
        limit = min(request.max_tokens, self.max_model_len - request.num_prompt_tokens)
        row.extend(request.output_token_ids[len(row.tokens) :])
        if row.params.may_jump:
            row.run_ahead(limit)
        run = row.tokens[request.num_output_tokens :]
        if row.is_over or len(row.tokens) == limit:
            request.append_output_token_ids(run)
            reply.skipped += len(run)
            if not row.is_over:
                return check_stop(request, self.max_model_len)
            request.status = RequestStatus.FINISHED_STOPPED
            return True
        if len(run) > request.num_output_placeholders:  # more than the steps in flight can yield
            reply.skipped += len(run) - bool(request.num_output_placeholders)
            self._jump(request, run)
        return False

    def _jump(self, request: Request, run: list[int]) -> None:
        # Of the positions in flight, the last sampled token's stands. Any after it hold drafts.
        request.num_computed_tokens = min(request.num_computed_tokens, request.num_tokens)
        request.append_output_token_ids(run)
        request.is_prefill_chunk, request.spec_token_ids = True, []
        request.num_output_placeholders = request.num_output_placeholder_steps = 0
        request.drop_stale_output = True
        request.num_stale_output_tokens = request.num_in_flight_tokens
        self._jumped.add(request.request_id)

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        """Here the step is complete, and no request has counted it as computed yet."""
        scheduled = self._jumped & step.num_scheduled_tokens.keys()
        self._jumped -= scheduled
        for request_id in _take_out(step.scheduled_cached_reqs, scheduled):
            request = self.requests[request_id]
            blocks = self.kv_cache_manager.get_block_ids(request_id)
            step.scheduled_new_reqs.append(
                NewRequestData.from_request(
                    request, blocks, request._all_token_ids, uses_mrope=self.model_uses_mrope
                )
            )
        for new in step.scheduled_new_reqs:
            if reply := self._replies.get(new.req_id):
                self._introduce(new, self.requests[new.req_id], reply)
        super()._update_after_schedule(step)

    def _introduce(self, new: NewRequestData, request: Request, reply: _Reply) -> None:
        """Tells the processor the reply so far, which it could not read without waiting."""
        params = reply.row.params._replace(output=tuple(request.output_token_ids[:]))
        new.sampling_params = copy(request.sampling_params)
        new.sampling_params.extra_args = request.sampling_params.extra_args | {ARGUMENT: params}
        if not reply.reported and request.prefill_stats is None:
            prompt = request.num_prompt_tokens
            request.prefill_stats = PrefillStats()
            request.prefill_stats.set(prompt, min(request.num_computed_tokens, prompt), 0)


def _take_out(cached: CachedRequestData, request_ids: set[str]) -> list[str]:
    """Removes those of them that are among the requests that the runner knows, and lists them."""
    if not request_ids:
        return []
    places = [place for place, each in enumerate(cached.req_ids) if each in request_ids]
    taken = [cached.req_ids[place] for place in places]
    for place in reversed(places):
        del cached.req_ids[place], cached.new_block_ids[place]
        del cached.num_computed_tokens[place], cached.num_output_tokens[place]
        if cached.new_token_ids:  # only under pipeline parallelism
            del cached.new_token_ids[place]
    return taken
