"""The scheduler mixin for constrained decoding, which alone follows a request's tokens.

It tells the workers which mask each row gets, and tells the replica what each token meant.

Under async scheduling, a step is scheduled before the previous step's tokens are known. vLLM starts
the forward pass, then gives the scheduler those tokens, and only then asks for masks and samples.
We use the same hook as vLLM's own structured output, so masks are found while the device is busy.

`patches.py` lists the private methods and fields of vLLM that this file depends on.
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

from processors.backends.metering import BackendMeter
from processors.masking.device import Measurements
from processors.masking.step_masks import MaskIdAllocator, StepMasks
from processors.masking.token_mask import TokenMask
from processors.reply.params import EXTRA_ARGS_KEY, ReplyParams
from processors.reply.request_state import RequestGrammarState
from processors.reply.tokens import MaskEffect, ReplyUpdate, SampledToken, TokenLogprobs
from processors.vllm.grammar_store import GrammarStore
from processors.vllm.messages import (
    CoreOutputsWithUpdates,
    RunnerOutputWithMeasurements,
    batch_shape,
)

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
else:
    Scheduler = object  # The class is a mixin. `setup.py` adds the scheduler that vLLM has chosen.


@dataclass(eq=False, slots=True)
class ScheduledReply:
    """What the scheduler keeps for a request that has `ReplyParams`.

    Lengths and indices count output tokens, without the prompt. `state.tokens` may be longer than
    the request's output, by a forced run that has not been appended yet.
    """

    request: Request
    state: RequestGrammarState
    is_masked: bool
    max_tokens: int  # the client's budget, or what the context has left if that is less
    output_length: int  # how many output tokens vLLM's request has
    sent_length: int = 0  # how many tokens the replica has been sent
    reported_length: int = 0  # how many have been reported, which includes held-back tokens
    skipped_steps: int = 0
    dropped_sample_index: int = -1  # of a jumped token that a step in flight sampled as well
    masks: list[TokenMask] = field(default_factory=list)  # of the latest step, before token bans


@dataclass(slots=True)
class _PendingUpdate:
    """A reply for which the replica is to get a `ReplyUpdate` with the current step's output."""

    reply: ScheduledReply
    unreported: range  # the indices of the tokens that the replica has no reports of
    sampled: range  # those of the indices that this step sampled. The others were jumped


class ConstrainedScheduler(Scheduler):
    """A scheduler mixin that follows each reply's grammar, and gives each row of a step its mask.

    It also finishes a reply that is complete, which saves the step that would sample an end token.
    """

    def __init__(self, grammars: GrammarStore, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.grammars = grammars
        self._replies: dict[str, ScheduledReply] = {}  # by vLLM's request id
        self._meters = WeakValueDictionary[str, BackendMeter]()  # by `ReplyParams.request`
        self._mask_ids = MaskIdAllocator(batch_shape(self.vllm_config))
        self._replies_to_mask: list[ScheduledReply] = []  # that the latest step samples for
        self._last_scheduled: dict[str, int] = {}  # the request ids of the last non-empty step
        self._measurements: Measurements = {}  # of the step whose output is being processed
        self._pending_updates: list[_PendingUpdate] = []

    def add_request(self, request: Request) -> None:
        extra_args = request.sampling_params.extra_args or {}
        if EXTRA_ARGS_KEY in extra_args:
            params = ReplyParams.decode(extra_args[EXTRA_ARGS_KEY])
            reply = self._replies[request.request_id] = self._new_reply(request, params)
            # The workers need no more of the parameters than this.
            extra_args[EXTRA_ARGS_KEY] = reply.is_masked
            if params.output:
                request.append_output_token_ids(list(params.output))
                # vLLM asserts that a cache hit ends within the prompt, but here it may reach into
                # the output. `_restore_prefill_stats` fills the statistics in instead.
                request.prefill_stats = None
        super().add_request(request)

    def _new_reply(self, request: Request, params: ReplyParams) -> ScheduledReply:
        meter = self._meters.setdefault(params.request, BackendMeter(params.choices))
        return ScheduledReply(
            request,
            RequestGrammarState(params, self.grammars.lookup, self.grammars.vocabulary, meter),
            is_masked=bool(params.bans or params.forced) or not params.structure.is_plain,
            max_tokens=min(request.max_tokens, self.max_model_len - request.num_prompt_tokens),
            output_length=len(params.output),
        )

    def _free_request(self, request: Request, *arguments: Any, **keywords: Any) -> Any:
        self._replies.pop(request.request_id, None)
        return super()._free_request(request, *arguments, **keywords)

    def schedule(self, *arguments: Any, **keywords: Any) -> SchedulerOutput:
        if self.num_spec_tokens and self.scheduler_config.async_scheduling:
            self._drop_unknown_drafts()
        return super().schedule(*arguments, **keywords)

    def _drop_unknown_drafts(self) -> None:
        """Takes the draft tokens from each masked request whose drafts vLLM will not fetch.

        The masks depend on the drafts, and vLLM 0.32 fetches only those of the step in flight.
        """
        for request_id, reply in self._replies.items():
            request = reply.request
            if reply.is_masked and not (
                request.num_output_placeholders and request_id in self._last_scheduled
            ):
                request.spec_token_ids = []

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        """Notes which replies the step samples for, and flags the step as structured output.

        vLLM calls this when the step is complete, before any request counts it as computed.
        """
        for new in step.scheduled_new_reqs:
            if (reply := self._replies.get(new.req_id)) and not reply.sent_length:
                _restore_prefill_stats(reply.request)
        scheduled = filter(None, map(self._replies.get, step.num_scheduled_tokens))
        masked = [reply for reply in scheduled if reply.is_masked]
        if any(reply.request.num_output_placeholders for reply in masked):
            step.pending_structured_output_tokens = True  # Sampling waits for the previous step.
        super()._update_after_schedule(step)
        self._replies_to_mask = [reply for reply in masked if not reply.request.is_prefill_chunk]
        self._last_scheduled = step.num_scheduled_tokens or self._last_scheduled
        if self._replies_to_mask:
            # The runner copies its draft tokens to the host only for a step with these flags.
            step.has_structured_output_requests = True
            step.has_structured_output_spec_decode = bool(step.scheduled_spec_decode_tokens)

    def get_grammar_bitmask(self, step: SchedulerOutput) -> StepMasks | None:
        """Returns the mask ids of the latest step, or None if it has no masked row.

        vLLM passes the result to the runner's `sample_tokens`, before it schedules again.
        """
        request_ids: list[str] = []
        masks, measured = [], []
        for reply in self._replies_to_mask:
            request_id, state = reply.request.request_id, reply.state
            if request_id not in self._replies:  # The previous step has finished the request.
                continue
            drafts = step.scheduled_spec_decode_tokens.get(request_id, ())
            reply.masks = state.masks(reply.output_length, drafts)
            masks.append(state.with_bans(reply.masks, reply.output_length, drafts))
            if state.params.wants_mask_effects or state.watch:
                measured.append(len(request_ids))
            request_ids.append(request_id)
        return self._mask_ids.encode(request_ids, masks, measured) if masks else None

    def _update_request_with_output(
        self, request: Request, new_token_ids: list[int], is_stale: bool = False
    ) -> tuple[list[int], bool]:
        """Follows the sampled tokens. Returns the tokens for the replica, and whether it is over.

        The returned tokens include those that were jumped since the last output. They leave out
        a value that is held back until it is known whether a rule has altered it.
        """
        sampled, stopped = super()._update_request_with_output(request, new_token_ids, is_stale)
        reply = self._replies.get(request.request_id)
        if reply is None:
            return sampled, stopped
        state, start = reply.state, reply.output_length
        state.follow(start, sampled, self._measurements.get(request.request_id))
        if state.params.may_jump and not stopped:
            state.run_ahead(reply.max_tokens)
        # The reply may be complete before the last of the drafts that were accepted.
        reply.output_length = end = min(start + len(sampled), len(state.tokens))
        if state.is_over or state.has_crashed or len(state.tokens) == reply.max_tokens:
            stopped = self._finish_reply(reply, stopped)
        elif not stopped and len(state.tokens) > end:
            self._offer_jump(reply)

        send_from, send_to, watch = reply.sent_length, reply.output_length, state.watch
        if watch and watch.held_from is not None and not stopped:
            send_to = min(send_to, watch.held_from)
        if (
            state.params.wants_reports
            or (watch and watch.conflicts)
            or (stopped and (reply.skipped_steps or state.exceeded_limit))
        ):
            unreported = range(reply.reported_length, reply.output_length)
            self._pending_updates.append(_PendingUpdate(reply, unreported, range(start, end)))
        reply.sent_length, reply.reported_length = send_to, reply.output_length
        return state.tokens[send_from:send_to], stopped

    def _finish_reply(self, reply: ScheduledReply, has_stopped: bool) -> bool:
        """Appends the forced ending, sets the request's status, and returns whether it is over.

        `has_stopped` means that vLLM has ended the request already. Nothing is appended then.
        """
        request, state = reply.request, reply.state
        if not has_stopped and (run := state.tokens[reply.output_length :]):
            request.append_output_token_ids(run)
            reply.output_length += len(run)
            reply.skipped_steps += len(run)
        if state.has_crashed:
            request.status = RequestStatus.FINISHED_ERROR
        elif state.is_over and reply.output_length == len(state.tokens):
            request.status = RequestStatus.FINISHED_STOPPED
        else:
            return has_stopped or check_stop(request, self.max_model_len)
        return True

    def _offer_jump(self, reply: ScheduledReply) -> None:
        """A hook for a reply that has a forced run ahead. Unless it jumps, masks force the run."""

    def update_from_output(self, step: SchedulerOutput, output: ModelRunnerOutput) -> Any:
        """Lets vLLM process a step's output, and adds our `ReplyUpdate`s to what it sends back."""
        # vLLM expects log probabilities for every token, and a jumped token has none. So they are
        # hidden from vLLM, and travel in our updates instead.
        logprobs, output.logprobs = output.logprobs, None
        is_measured = isinstance(output, RunnerOutputWithMeasurements)
        self._measurements = output.measurements if is_measured else {}
        outputs_by_client = super().update_from_output(step, output)
        rows = {name: row for row, name in enumerate(output.req_ids)} if logprobs else {}
        for pending in self._pending_updates:
            request, state = pending.reply.request, pending.reply.state
            outputs = outputs_by_client.get(request.client_index)
            if not isinstance(outputs, CoreOutputsWithUpdates):
                vllm_fields = msgspec.structs.astuple(outputs) if outputs else ()
                outputs = CoreOutputsWithUpdates(*vllm_fields)
                outputs_by_client[request.client_index] = outputs
            tokens = []
            if state.params.wants_reports:
                request_logprobs = None
                if logprobs and request.sampling_params.logprobs is not None:
                    row = rows[request.request_id]
                    request_logprobs = logprobs.slice_request(row, len(pending.sampled))
                measurements = self._measurements.get(request.request_id)
                tokens = _take_reported_tokens(pending, request_logprobs, measurements)
            conflicts = state.watch.take_conflicts() if state.watch else ()
            outputs.reply_updates[state.params.name] = ReplyUpdate(
                tokens, pending.reply.skipped_steps, state.exceeded_limit, conflicts
            )
        self._pending_updates.clear()
        return outputs_by_client


def _restore_prefill_stats(request: Request) -> None:
    """Restores the statistics that `add_request` removed, with the cache hit cut at the prompt."""
    if request.prefill_stats is None:
        prompt_tokens = request.num_prompt_tokens
        request.prefill_stats = PrefillStats()
        request.prefill_stats.set(prompt_tokens, min(request.num_computed_tokens, prompt_tokens), 0)


def _take_reported_tokens(
    pending: _PendingUpdate, logprobs: LogprobsLists | None, measurements: list[list[float]] | None
) -> list[SampledToken]:
    """Returns each unreported token with its report, log probabilities and mask effect.

    The tokens that the reply started from are left out, because the replica sent them itself.
    """
    reply, state, tokens = pending.reply, pending.reply.state, []
    start = max(pending.unreported.start, len(state.params.output))
    for index in range(start, pending.unreported.stop):
        token, report = state.tokens[index], state.reports.pop(index)
        if index not in pending.sampled:
            took_step = index == reply.dropped_sample_index
            tokens.append(SampledToken(token, report, took_step=took_step))
            continue
        row = index - pending.sampled.start
        mask = reply.masks[row] if row < len(reply.masks) else None
        token_logprobs = effect = None
        if logprobs:
            top_count = reply.request.sampling_params.logprobs
            token_logprobs = _token_logprobs(logprobs, row, top_count, mask)
        if measurements and mask:
            first_choice, removed = measurements[row]
            effect = MaskEffect(int(first_choice), not mask.allows(int(first_choice)), removed)
        tokens.append(SampledToken(token, report, token_logprobs, effect))
    return tokens


def _token_logprobs(
    lists: LogprobsLists, row: int, top_count: int, mask: TokenMask | None
) -> TokenLogprobs:
    """Reads one row of vLLM's log probabilities, and notes which of the top tokens were masked.

    A row has the sampled token first. Then come the likeliest, as many as any request asked for.
    """
    top_ids = lists.logprob_token_ids[row, 1 : top_count + 1].tolist()
    chosen, *top_logprobs = lists.logprobs[row, : top_count + 1].tolist()
    masked = tuple([token for token in top_ids if not mask.allows(token)]) if mask else ()
    return TokenLogprobs(chosen, tuple(zip(top_ids, top_logprobs, strict=True)), masked)
