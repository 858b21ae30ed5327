"""The scheduler alone follows a request's tokens. It tells the workers and the replica the rest.

Under async scheduling, a step is scheduled before the last one's tokens are known. vLLM then starts
its forward pass, gives us those tokens, and only then asks for masks and samples. That is the hook
of vLLM's own structured output, so masks are looked up while the device is busy.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import msgspec
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.metrics.stats import PrefillStats
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from processors.backends.metering import ParserMeter
from processors.masking.device import Measurements
from processors.masking.step_masks import MaskIds, StepMasks
from processors.masking.token_mask import TokenMask
from processors.reply.params import ARGUMENT, ReplyParams
from processors.reply.request_state import RequestGrammarState
from processors.reply.tokens import MaskEffect, ReplyUpdate, SampledToken, TokenLogprobs
from processors.vllm.grammar_store import GrammarStore
from processors.vllm.messages import MeasuredOutput, OutputsWithUpdates, batch_shape

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
else:
    Scheduler = object  # a mixin, for whichever scheduler vLLM has chosen


@dataclass(eq=False, slots=True)
class Reply:
    """Places count the tokens of the request's output."""

    request: Request
    state: RequestGrammarState
    is_masked: bool
    limit: int  # the most tokens that it may have
    length: int  # of the request's output
    sent: int = 0  # tokens that the replica has been given
    reported: int = 0  # tokens whose reports it has been given, which may be ahead of them
    skipped_steps: int = 0
    dropped_sample: int = -1  # the place of a jumped token that a step in flight sampled too
    masks: list[TokenMask] = field(default_factory=list)  # of its latest step, before any bans


@dataclass(slots=True)
class _NewTokens:
    reply: Reply
    places: range  # that the replica has no reports of
    sampled: range  # those of them that came from this step


class ConstrainedScheduler(Scheduler):
    """It also ends a complete reply, which spares the step that would sample an end token."""

    def __init__(self, grammars: GrammarStore, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.grammars = grammars
        self._replies: dict[str, Reply] = {}
        self._meters = WeakValueDictionary[str, ParserMeter]()  # by `ReplyParams.request`
        self._mask_ids = MaskIds(batch_shape(self.vllm_config))
        self._sampling: list[Reply] = []  # the masked replies that the latest step samples for
        self._latest_step: dict[str, int] = {}  # the requests of the latest step that had any
        self._measurements: Measurements = {}  # of the step whose output is being read
        self._to_report: list[_NewTokens] = []

    def add_request(self, request: Request) -> None:
        extra_args = request.sampling_params.extra_args or {}
        if ARGUMENT in extra_args:
            params = ReplyParams.decode(extra_args[ARGUMENT])
            meter = self._meters.setdefault(params.request, ParserMeter(params.choices))
            grammars = self.grammars
            state = RequestGrammarState(params, grammars.lookup, grammars.vocabulary, meter)
            is_masked = params.bans is not None or not params.structure.is_plain
            limit = min(request.max_tokens, self.max_model_len - request.num_prompt_tokens)
            reply = Reply(request, state, is_masked, limit, len(params.output))
            self._replies[request.request_id] = reply
            extra_args[ARGUMENT] = is_masked  # the workers need no more
            if params.output:
                request.append_output_token_ids(list(params.output))
                request.prefill_stats = None  # vLLM asserts that a cache hit ends in the prompt
        super().add_request(request)

    def _free_request(self, request: Request, *arguments: Any, **keywords: Any) -> Any:
        self._replies.pop(request.request_id, None)
        return super()._free_request(request, *arguments, **keywords)

    def schedule(self, *arguments: Any, **keywords: Any) -> SchedulerOutput:
        if self.num_spec_tokens and self.scheduler_config.async_scheduling:
            self._drop_unknown_drafts()
        return super().schedule(*arguments, **keywords)

    def _drop_unknown_drafts(self) -> None:
        """Masks need the drafts, and vLLM 0.32 fetches only those of the step still in flight."""
        for request_id, reply in self._replies.items():
            request = reply.request
            if reply.is_masked and not (
                request.num_output_placeholders and request_id in self._latest_step
            ):
                request.spec_token_ids = []

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        """Here the step is complete, and no request has counted it as computed yet."""
        for new in step.scheduled_new_reqs:
            if (reply := self._replies.get(new.req_id)) and not reply.sent:
                _restore_prefill_stats(reply.request)
        scheduled = filter(None, map(self._replies.get, step.num_scheduled_tokens))
        masked = [reply for reply in scheduled if reply.is_masked]
        if any(reply.request.num_output_placeholders for reply in masked):
            step.pending_structured_output_tokens = True
        super()._update_after_schedule(step)
        self._sampling = [reply for reply in masked if not reply.request.is_prefill_chunk]
        self._latest_step = step.num_scheduled_tokens or self._latest_step
        if self._sampling:
            step.has_structured_output_requests = True  # so the runner lets us fetch its drafts
            step.has_structured_output_spec_decode = bool(step.scheduled_spec_decode_tokens)

    def get_grammar_bitmask(self, step: SchedulerOutput) -> StepMasks | None:
        """vLLM passes the result to the runner's `sample_tokens`, before it schedules again."""
        request_ids: list[str] = []
        masks, measured = [], []
        for reply in self._sampling:
            request_id, state = reply.request.request_id, reply.state
            if request_id not in self._replies:  # the step before has finished it
                continue
            drafts = step.scheduled_spec_decode_tokens.get(request_id, ())
            reply.masks = state.masks(reply.length, drafts)
            masks.append(state.with_bans(reply.masks, reply.length, drafts))
            if state.params.wants_mask_effects or state.watch:
                measured.append(len(request_ids))
            request_ids.append(request_id)
        return self._mask_ids.encode(request_ids, masks, measured) if masks else None

    def _update_request_with_output(
        self, request: Request, new_token_ids: list[int], is_stale: bool = False
    ) -> tuple[list[int], bool]:
        sampled, stopped = super()._update_request_with_output(request, new_token_ids, is_stale)
        reply = self._replies.get(request.request_id)
        if reply is None:
            return sampled, stopped
        state, first = reply.state, reply.length
        state.follow(first, sampled, self._measurements.get(request.request_id))
        if state.params.may_jump and not stopped:
            state.run_ahead(reply.limit)
        # The reply may be complete before the last of the drafts that were accepted.
        reply.length = end = min(first + len(sampled), len(state.tokens))
        if state.is_over or state.has_crashed or len(state.tokens) == reply.limit:
            stopped = self._finish(reply, stopped)
        elif not stopped and len(state.tokens) > end:
            self._offer_jump(reply)
        sent, settled, watch = reply.sent, reply.length, state.watch
        if watch and watch.held_from is not None and not stopped:
            settled = min(settled, watch.held_from)
        has_news = (watch and watch.conflicts) or (
            stopped and (reply.skipped_steps or state.exceeded_limit)
        )
        if has_news or state.params.wants_reports:
            places = range(reply.reported, reply.length)
            self._to_report.append(_NewTokens(reply, places, range(first, end)))
        reply.sent, reply.reported = settled, reply.length
        return state.tokens[sent:settled], stopped

    def _finish(self, reply: Reply, has_stopped: bool) -> bool:
        """Appends the forced ending, unless vLLM has ended the request at an earlier token."""
        request, state = reply.request, reply.state
        if not has_stopped and (run := state.tokens[reply.length :]):
            request.append_output_token_ids(run)
            reply.length += len(run)
            reply.skipped_steps += len(run)
        if state.has_crashed:
            request.status = RequestStatus.FINISHED_ERROR
        elif state.is_over and reply.length == len(state.tokens):
            request.status = RequestStatus.FINISHED_STOPPED
        else:
            return has_stopped or check_stop(request, self.max_model_len)
        return True

    def _offer_jump(self, reply: Reply) -> None:
        """The reply has a forced run ahead. Unless a subclass jumps, the masks will force it."""

    def update_from_output(self, step: SchedulerOutput, output: ModelRunnerOutput) -> Any:
        # vLLM expects log probabilities for every token, and a jumped one has none. So they travel
        # in our reports instead.
        logprobs, output.logprobs = output.logprobs, None
        self._measurements = output.measurements if isinstance(output, MeasuredOutput) else {}
        by_client = super().update_from_output(step, output)
        rows = {name: row for row, name in enumerate(output.req_ids)} if logprobs else {}
        for new in self._to_report:
            request, state = new.reply.request, new.reply.state
            outputs = by_client.get(request.client_index)
            if not isinstance(outputs, OutputsWithUpdates):
                outputs = OutputsWithUpdates(*msgspec.structs.astuple(outputs) if outputs else ())
                by_client[request.client_index] = outputs
            tokens = []
            if state.params.wants_reports:
                own = None
                if logprobs and request.sampling_params.logprobs is not None:
                    own = logprobs.slice_request(rows[request.request_id], len(new.sampled))
                tokens = _sampled_tokens(new, own, self._measurements.get(request.request_id))
            conflicts = state.watch.take_conflicts() if state.watch else ()
            outputs.reply_updates[state.params.name] = ReplyUpdate(
                tokens, new.reply.skipped_steps, state.exceeded_limit, conflicts
            )
        self._to_report.clear()
        return by_client


def _restore_prefill_stats(request: Request) -> None:
    if request.prefill_stats is None:
        prompt = request.num_prompt_tokens
        request.prefill_stats = PrefillStats()
        request.prefill_stats.set(prompt, min(request.num_computed_tokens, prompt), 0)


def _sampled_tokens(
    new: _NewTokens, logprobs: LogprobsLists | None, measurements: list[list[float]] | None
) -> list[SampledToken]:
    reply, state, tokens = new.reply, new.reply.state, []
    for place in range(max(new.places.start, len(state.params.output)), new.places.stop):
        token, report = state.tokens[place], state.reports.pop(place)
        if place not in new.sampled:
            tokens.append(SampledToken(token, report, took_step=place == reply.dropped_sample))
            continue
        row = place - new.sampled.start
        mask = reply.masks[row] if row < len(reply.masks) else None
        own_logprobs = effect = None
        if logprobs:
            own_logprobs = _logprobs_of(logprobs, row, reply.request.sampling_params.logprobs, mask)
        if measurements and mask:
            first_choice, removed = measurements[row]
            effect = MaskEffect(int(first_choice), not mask.allows(int(first_choice)), removed)
        tokens.append(SampledToken(token, report, own_logprobs, effect))
    return tokens


def _logprobs_of(lists: LogprobsLists, row: int, top: int, mask: TokenMask | None) -> TokenLogprobs:
    """A row has the sampled token, and then the likeliest, as many as any request asked for."""
    ids = lists.logprob_token_ids[row, 1 : top + 1].tolist()
    chosen, *others = lists.logprobs[row, : top + 1].tolist()
    masked = tuple([token for token in ids if not mask.allows(token)]) if mask else ()
    return TokenLogprobs(chosen, tuple(zip(ids, others, strict=True)), masked)
