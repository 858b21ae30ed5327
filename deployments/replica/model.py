"""Takes a request through a replica: admits it, prepares its prompts, and runs its choices."""

import asyncio
import logging
import pickle
import secrets
from collections.abc import AsyncGenerator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count, product
from typing import NamedTuple

from deployments.config import ModelSettings
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Event, Finish, GrammarCacheMiss, Started, Text, Tokenized
from deployments.protocol.requests import (
    Chat,
    GenerateRequest,
    PromptRequest,
    ReplicaRequest,
    Sampling,
    ShownSchema,
)
from deployments.replica.decoding import Decoder
from deployments.replica.echo import echoes
from deployments.replica.engine.engine import Engine, EnginePrompt
from deployments.replica.engine.grammar_cache import GrammarCache, check_verbatim_work
from deployments.replica.input.input_processor import LONG_TEXT_CHARS, InputProcessor, Prompt
from deployments.replica.input.prefill import split_prefill
from deployments.replica.input.rule_notes import with_notes
from deployments.replica.labels.choice_rating import ChoiceRater, wants_shares
from deployments.replica.labels.chooser import LabelChooser
from deployments.replica.labels.next_tokens import QueryCache
from deployments.replica.labels.questions import answer_questions
from deployments.replica.labels.weigher import PRIOR_CACHE_BYTES, LabelWeigher
from deployments.replica.load import ReplicaLoad
from deployments.replica.offload import offload, offload_if
from deployments.replica.output.aborted_usage import AbortedUsageRecorder
from deployments.replica.output.output_processor import output_processor_for
from deployments.replica.output.plan import Opening, ReplyPlan
from deployments.replica.output.review.context import ReviewContext
from deployments.replica.output.sequence_group import (
    UNSTREAMED_TOKENS_PER_OUTPUT,
    SequenceGroup,
    StreamInterval,
    stream_interval,
)
from deployments.replica.planner import ReplyPlanner, openings_of
from deployments.replica.sampling_params import SamplingTranslator, SharedParams, ban_params
from processors.vllm.fairness import sequence_id
from processors.vllm.setup import obstacle_to_jumps

logger = logging.getLogger("ray.serve")


class _PlannedPrompt(NamedTuple):
    """A prompt, with everything that its choices share."""

    prompt: Prompt
    plan: ReplyPlan
    opening: Opening
    review_context: ReviewContext


class ServedModel:
    def __init__(self, settings: ModelSettings) -> None:
        engine = Engine(settings)
        self.engine, self.settings = engine, settings
        self.load = ReplicaLoad(settings.max_ongoing_requests + settings.max_queued_requests)
        self.jumps = settings.jump_forward
        if self.jumps and (obstacle := obstacle_to_jumps(engine.config)):
            logger.warning("This model decodes without jumps: %s.", obstacle)
            self.jumps = False
        self.inputs = InputProcessor(engine.llm.renderer, engine.vocabulary, settings)
        self._grammars = GrammarCache(engine, settings, self.inputs.family)
        self._sampling = SamplingTranslator(engine.config)
        self._planner = ReplyPlanner(
            self.inputs,
            self._grammars,
            engine.vocabulary,
            may_jump=self.jumps,
            supports_confidence=self._sampling.confidence_logprobs > 0,
        )
        self._aborted_usage = AbortedUsageRecorder(settings.name)
        self._label_priors = QueryCache(PRIOR_CACHE_BYTES)

    async def generate(self, request: ReplicaRequest) -> AsyncGenerator[list[Event], None]:
        """Yields `GrammarCacheMiss` alone, or `Started`, deltas and every choice's `Finish`.

        Only a stream has more than one batch.
        """
        if self._grammars.lacks(request):
            yield [GrammarCacheMiss()]
            return
        request, prefill = split_prefill(request, self.engine.vocabulary)
        generation = request.generation
        self._check_options(generation)
        with ExitStack() as stack:
            stack.enter_context(self.load.admit(generation.choices, request.tenant.tenant_id))
            if generation.questions:
                self._planner.require_probabilities("model")
                family, vocabulary = self.inputs.family, self.engine.vocabulary
                yield await answer_questions(generation, self._weigher(request), family, vocabulary)
                return
            loading = stack.enter_context(self._grammars.acquire(request))
            grammars = {key: await load for key, load in loading.items()}
            check_verbatim_work(grammars.values(), generation)
            schema = grammars[request.document_key].schema if request.document_key else None
            prompts = await self.inputs.prompts(
                PromptRequest(generation, schema, request.schema_in_prompt)
            )
            prompts = [prompt._replace(prefill=prefill) for prompt in prompts]
            plans = [
                await self._planner.plan(request, index, prompt, grammars, stack)
                for index, prompt in enumerate(prompts)
            ]
            contexts = [self._review_context(request, schema, i) for i in range(len(prompts))]
            planned = list(map(_PlannedPrompt, prompts, plans, await openings_of(plans), contexts))
            echoed = await self._echoes(request, prompts) if generation.echo else []
            started = _started_event(generation, prompts, plans)
            if generation.max_tokens == 0:
                yield [
                    started,
                    *echoed,
                    *(Finish(i, "length", 0) for i in range(generation.choices)),
                ]
                return
            bans_handle = await self._load_bans(generation.sampling, stack)
            group = SequenceGroup()
            stack.callback(group.cancel)
            unsent: list[Event] = [started]
            try:
                first_events = [*echoed, *await self._launch(request, planned, bans_handle, group)]
                if generation.stream:
                    async for deltas in group.stream(first_events, self._stream_interval):
                        yield [*unsent, *deltas]
                        unsent = []
                else:
                    held_s = await group.wait_until_finished(has_text=bool(first_events))
                    unsent = [started._replace(held_seconds=held_s), *first_events]
            except BaseException:
                self._aborted_usage.record(
                    request, started.prompt_tokens, group.processors, prefill
                )
                raise
            yield [*unsent, *group.take_deltas(), *group.finishes()]

    async def tokenize(self, request: PromptRequest, with_names: bool) -> Tokenized:
        (prompt,) = await self.inputs.prompts(request)
        names = None
        if with_names:
            names = await offload(
                partial(self.inputs.tokenizer.convert_ids_to_tokens, prompt.tokens)
            )
        return Tokenized(prompt.tokens, names, self.inputs.context)

    async def detokenize(self, ids: list[int]) -> str:
        self.inputs.check_ids(ids, "tokens")
        return await offload(partial(self.inputs.tokenizer.decode, ids))

    def _check_options(self, generation: GenerateRequest) -> None:
        self._sampling.check(generation)
        for name in ("logit_bias", "stop_token_ids", "allowed_token_ids"):
            self.inputs.check_ids(getattr(generation.sampling, name), name)

    async def _load_bans(self, sampling: Sampling, stack: ExitStack) -> str | None:
        """Sends the request's token bans to the engine once, and returns their handle, if any."""
        if not (sampling.bad_words or sampling.allowed_token_ids):
            return None
        size = sum(map(len, sampling.bad_words)) + len(sampling.allowed_token_ids)
        pickled = await offload_if(
            size > LONG_TEXT_CHARS,
            lambda: pickle.dumps(ban_params(sampling, self.engine.vocabulary)),
        )
        return await self._grammars.load_for_request(pickled, stack)

    async def _echoes(self, request: ReplicaRequest, prompts: list[Prompt]) -> list[Text]:
        name_of = partial(sequence_id, secrets.token_hex(8), tenant_id=request.tenant.tenant_id)
        engine_prompts = [self._engine_prompt(request, prompt) for prompt in prompts]
        return await echoes(
            request.generation, engine_prompts, self.engine, self.detokenize, name_of
        )

    async def _launch(
        self,
        request: ReplicaRequest,
        planned_prompts: list[_PlannedPrompt],
        bans_handle: str | None,
        group: SequenceGroup,
    ) -> list[Event]:
        """Starts to decode each choice in `group`, and returns the forced openings' events."""
        generation, request_id = request.generation, secrets.token_hex(8)
        tokens_per_output = UNSTREAMED_TOKENS_PER_OUTPUT
        if generation.stream:
            tokens_per_output = self._stream_interval().tokens_per_output
        shared = SharedParams(request_id, generation.choices, tokens_per_output, bans_handle)
        weigher = (
            self._weigher(request) if request.choose == "debiased" or request.confidence else None
        )
        decoder, events = Decoder(self.engine, group.note_progress), list[Event]()
        for choice, (planned, sample) in enumerate(product(planned_prompts, range(generation.n))):
            if choice:
                await asyncio.sleep(0)  # The event loop serves other requests between two choices.
            plan = planned.plan
            processor = await offload_if(
                plan.is_heavy and plan.needs_reports,
                partial(output_processor_for, choice, plan, planned.opening),
            )
            events += processor.take()
            chooser = None
            if weigher and plan.debiases_labels:
                shown = planned.review_context.schema if planned.prompt.shows_schema else None
                chooser = LabelChooser(plan, weigher, self.inputs.family, shown)
            decoding = decoder.decode(
                name=sequence_id(request_id, choice, request.tenant.tenant_id),
                prompt=self._engine_prompt(request, planned.prompt),
                params_for_run=partial(self._sampling.params, plan, shared, sample),
                processor=processor,
                plan=plan,
                context=planned.review_context,
                chooser=chooser,
                rater=ChoiceRater(plan, weigher) if weigher and wants_shares(plan) else None,
            )
            group.add(processor, decoding)
        return events

    def _weigher(self, request: ReplicaRequest) -> LabelWeigher:
        name = sequence_id(secrets.token_hex(8), 0, request.tenant.tenant_id)
        return LabelWeigher(
            request,
            self.engine,
            self.inputs,
            self._label_priors,
            names=(f"{name}.{number}" for number in count()),
            for_engine=partial(self._engine_prompt, request),
        )

    def _engine_prompt(self, request: ReplicaRequest, prompt: Prompt) -> EnginePrompt:
        generation, adapter = request.generation, self.engine.adapters.lora_request(request.adapter)
        salt = {"cache_salt": generation.cache_salt} if generation.cache_salt else {}
        return EnginePrompt(prompt.input | salt, adapter, generation.priority)

    def _review_context(
        self, request: ReplicaRequest, schema: ShownSchema | None, index: int
    ) -> ReviewContext:
        generation = request.generation

        async def prompt_with_notes(notes: list[str], reply_tokens: int) -> EnginePrompt | None:
            noted = with_notes(generation, index, notes)
            with suppress(ApiError):  # as when the notes leave no room in the context
                (prompt,) = await self.inputs.prompts(
                    PromptRequest(noted, schema, request.schema_in_prompt)
                )
                if len(prompt.tokens) + reply_tokens < self.inputs.context:
                    return self._engine_prompt(request, prompt)
            return None

        tools = generation.prompts.tools if isinstance(generation.prompts, Chat) else []
        return ReviewContext(
            accepts_altered=request.on_altered == "accept",
            texts=generation.data_texts(index),
            schema=schema,
            tools=tools,
            prompt_with_notes=prompt_with_notes,
        )

    def _stream_interval(self) -> StreamInterval:
        longest_gap_s = self.settings.stream_gap_ms / 1000
        return stream_interval(
            self.load.requests, longest_gap_s, self.engine.heartbeat.median_step_s
        )


def _started_event(
    generation: GenerateRequest, prompts: list[Prompt], plans: list[ReplyPlan]
) -> Started:
    return Started(
        sum(len(prompt.tokens) + len(prompt.prefill) for prompt in prompts),
        min(plan.budget - len(plan.prefill) for plan in plans),
        prompts[0].shows_schema,
        tuple([*each.tokens, *each.prefill] for each in prompts if generation.return_token_ids),
    )
