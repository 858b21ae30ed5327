"""A served model: it admits work, and fans it out into choices."""

import asyncio
import logging
import pickle
import secrets
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product

from deployments.config import ModelSettings
from deployments.protocol.content import texts_in
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.events import Event, GrammarCacheMiss, Started, Text, Tokenized
from deployments.protocol.requests import (
    Chat,
    GenerateRequest,
    PromptRequest,
    ReplicaRequest,
    Sampling,
)
from deployments.replica.engine.engine import Engine, EnginePrompt
from deployments.replica.engine.grammar_cache import Entry, GrammarCache, check_verbatim_work
from deployments.replica.engine.sampling_params import SamplingTranslator, SharedParams, bans_of
from deployments.replica.input import output_structures
from deployments.replica.input.input_processor import LONG_TEXT, InputProcessor, Prompt
from deployments.replica.input.prefill import split_prefill
from deployments.replica.input.rule_notes import with_notes
from deployments.replica.load import Load
from deployments.replica.offload import offload, offload_if
from deployments.replica.output.aborted_usage import AbortedUsageRecorder
from deployments.replica.output.conflict_review import RequestFacts
from deployments.replica.output.decoding import Decoder
from deployments.replica.output.output_processor import output_processor_for
from deployments.replica.output.plan import Opening, ReplyPlan
from deployments.replica.output.sequence_group import (
    UNWATCHED_TOKENS,
    SequenceGroup,
    StreamInterval,
    stream_pace,
)
from processors.reply.matcher import smallest_budget
from processors.reply.structure import OutputStructure
from processors.vllm.fairness import sequence_id
from processors.vllm.setup import obstacle_to_jumps

logger = logging.getLogger("ray.serve")


class Model:
    def __init__(self, settings: ModelSettings) -> None:
        engine = Engine(settings)
        self.engine, self.settings = engine, settings
        self.load = Load(settings.max_ongoing_requests + settings.max_queued_requests)
        self.jumps = settings.jump_forward
        if self.jumps and (obstacle := obstacle_to_jumps(engine.config)):
            logger.warning("This model decodes without jumps: %s.", obstacle)
            self.jumps = False
        self._prompter = InputProcessor(engine.llm.renderer, engine.vocabulary, settings)
        self._grammars = GrammarCache(engine, settings, self._prompter.family)
        self._sampling = SamplingTranslator(engine.config)
        self._abandoned = AbortedUsageRecorder(settings.name)

    async def generate(self, request: ReplicaRequest) -> AsyncGenerator[list[Event], None]:
        """Yields `GrammarCacheMiss` alone, or `Started`, deltas and every choice's `Finish`.

        Only a stream has more than one batch.
        """
        if self._grammars.lacks(request):
            yield [GrammarCacheMiss()]
            return
        request, prefill = split_prefill(request, self.engine.vocabulary)
        generation = request.generation
        self._check(generation)
        with ExitStack() as stack:
            stack.enter_context(self.load.admit(generation.choices, request.tenant.tenant_id))
            loading = stack.enter_context(self._grammars.acquire(request))
            entries = {key: await entry for key, entry in loading.items()}
            check_verbatim_work(entries.values(), generation)
            schema = entries[request.document_key].schema if request.document_key else None
            prompts = await self._prompter.prompts(
                PromptRequest(generation, schema, request.schema_in_prompt)
            )
            prompts = [prompt._replace(prefill=prefill) for prompt in prompts]
            plans = [
                await self._plan(request, index, prompt, entries, stack)
                for index, prompt in enumerate(prompts)
            ]
            openings = await _openings(plans)
            echoes = await self._echoes(generation, prompts) if generation.echo else []
            bans = await self._load_bans(generation.sampling, stack)
            choices = SequenceGroup()
            stack.callback(choices.cancel)
            started = _started(generation, prompts, plans)
            unsent: list[Event] = [started]
            try:
                facts = [self._facts(request, schema, index) for index in range(len(prompts))]
                first = await self._launch(request, plans, openings, prompts, facts, bans, choices)
                opening: list[Event] = [*echoes, *first]
                if generation.stream:
                    async for deltas in choices.streamed(opening, self._pace):
                        yield [*unsent, *deltas]
                        unsent = []
                else:
                    held = await choices.finished(has_text=bool(opening))
                    unsent = [started._replace(held_seconds=held), *opening]
            except BaseException:
                self._abandoned.count(request, started.prompt_tokens, choices.processors, prefill)
                raise
            yield [*unsent, *choices.deltas(), *choices.finishes()]

    async def tokenize(self, request: PromptRequest, with_names: bool) -> Tokenized:
        prompter = self._prompter
        (prompt,) = await prompter.prompts(request)
        names = None
        if with_names:
            names = await offload(partial(prompter.tokenizer.convert_ids_to_tokens, prompt.tokens))
        return Tokenized(prompt.tokens, names, prompter.context)

    async def detokenize(self, ids: list[int]) -> str:
        self._prompter.check_ids(ids, "tokens")
        return await offload(partial(self._prompter.tokenizer.decode, ids))

    def _check(self, generation: GenerateRequest) -> None:
        self._sampling.check(generation)
        for name in ("logit_bias", "stop_token_ids", "allowed_token_ids"):
            self._prompter.check_ids(getattr(generation.sampling, name), name)

    async def _load_bans(self, sampling: Sampling, stack: ExitStack) -> str | None:
        """The engine is sent them once, and each choice names them by the handle."""
        if not (sampling.bad_words or sampling.allowed_token_ids):
            return None
        size = sum(map(len, sampling.bad_words)) + len(sampling.allowed_token_ids)
        pickled = await offload_if(
            size > LONG_TEXT, lambda: pickle.dumps(bans_of(sampling, self.engine.vocabulary))
        )
        return await self._grammars.load_for_request(pickled, stack)

    async def _echoes(self, generation: GenerateRequest, prompts: list[Prompt]) -> list[Text]:
        """As in vLLM, a chat echoes its last message only if that is the assistant's."""
        given = generation.prompts
        if isinstance(given, Chat):
            last = given.messages[-1]
            texts = ["".join(texts_in(last["content"])) if last["role"] == "assistant" else ""]
        else:
            texts = [
                own
                if isinstance(own, str) and not generation.truncate_prompt_tokens
                else await self.detokenize(prompt.tokens)
                for own, prompt in zip(given, prompts, strict=True)
            ]
        choices = range(generation.choices)
        return [Text(index, text) for index in choices if (text := texts[index // generation.n])]

    async def _plan(
        self,
        request: ReplicaRequest,
        index: int,
        prompt: Prompt,
        entries: Mapping[str, Entry],
        stack: ExitStack,
    ) -> ReplyPlan:
        generation = request.generation
        budget = self._prompter.budget(generation, prompt) + len(prompt.prefill)
        handles, constraints, is_heavy = {}, {}, bool(prompt.prefill)
        for key, entry in entries.items():
            if entry.constraint.grammar.verbatim:
                entry = await self._grammars.bound(entry, generation.own_texts(index), stack)
            handles[key], constraints[entry.handle] = entry.handle, entry.constraint
            is_heavy |= entry.is_heavy
        rates = request.confidence and bool(constraints)
        if rates and not self._sampling.confidence_logprobs:
            rule = "this model's `logprobs_mode` or `max_logprobs` withholds the probabilities"
            raise field_error("unsupported_parameter", "json_options.confidence", rule)
        nulls = any(each.grammar.verbatim for each in constraints.values())
        document_key, calls_key = (
            handles.get(key or "") for key in (request.document_key, request.calls_key)
        )
        # A prefill has begun the document, so neither thinking nor a call can come.
        chat = generation.prompts if isinstance(generation.prompts, Chat) else None
        chat = None if prompt.prefill else chat
        shortest = partial(
            smallest_budget, constraints=constraints, vocabulary=self.engine.vocabulary
        )
        family = self._prompter.family
        structure = await offload_if(
            bool(chat and family.thinking and constraints),  # It may search for a shortest reply.
            lambda: output_structures.reply_structure(
                chat, family, prompt.ending, document_key, calls_key, budget, shortest
            ),
        )
        return ReplyPlan(
            output_structures.scored(
                structure, generation.sampling.logprobs is not None, rates or nulls
            ),
            constraints,
            self.engine.vocabulary,
            generation.sampling,
            budget,
            generation.budget_param,
            self.jumps,
            closes=request.on_length == "close" and bool(constraints),
            nulls=nulls,
            rates=rates,
            marks_forced=request.mark_forced,
            returns_ids=generation.return_token_ids,
            is_heavy=is_heavy,
            prefill=prompt.prefill,
        )

    async def _launch(
        self,
        request: ReplicaRequest,
        plans: list[ReplyPlan],
        openings: list[Opening],
        prompts: list[Prompt],
        facts: list[RequestFacts],
        bans: str | None,
        into: SequenceGroup,
    ) -> list[Event]:
        """Returns the openings' events. The event loop serves others between two choices."""
        generation, request_name = request.generation, secrets.token_hex(8)
        per_output = self._pace().tokens_per_output if generation.stream else UNWATCHED_TOKENS
        shared = SharedParams(request_name, generation.choices, per_output, bans)
        decoder, events = Decoder(self.engine, into.note_progress), list[Event]()
        for index, (which, sample) in enumerate(product(range(len(prompts)), range(generation.n))):
            if index:
                await asyncio.sleep(0)
            name, plan = sequence_id(request_name, index, request.tenant.tenant_id), plans[which]
            params_after = partial(self._sampling.params, plan, shared, sample)
            processor = await offload_if(
                plan.is_heavy and plan.needs_reports,
                partial(output_processor_for, index, plan, openings[which]),
            )
            events += processor.take()
            prompt = self._engine_prompt(request, prompts[which])
            decoding = decoder.decode(name, prompt, params_after, processor, plan, facts[which])
            into.add(processor, decoding)
        return events

    def _engine_prompt(self, request: ReplicaRequest, prompt: Prompt) -> EnginePrompt:
        generation, adapter = request.generation, self.engine.adapters.named(request.adapter)
        salt = {"cache_salt": generation.cache_salt} if generation.cache_salt else {}
        return EnginePrompt(prompt.input | salt, adapter, generation.priority)

    def _facts(self, request: ReplicaRequest, schema: str | None, index: int) -> RequestFacts:
        generation = request.generation

        async def prompt_with_notes(notes: list[str], reply_tokens: int) -> EnginePrompt | None:
            noted = with_notes(generation, index, notes)
            with suppress(ApiError):  # as when the notes leave no room in the context
                (prompt,) = await self._prompter.prompts(
                    PromptRequest(noted, schema, request.schema_in_prompt)
                )
                if len(prompt.tokens) + reply_tokens < self._prompter.context:
                    return self._engine_prompt(request, prompt)
            return None

        tools = generation.prompts.tools if isinstance(generation.prompts, Chat) else []
        accepts = request.on_altered == "accept"
        return RequestFacts(accepts, generation.own_texts(index), schema, tools, prompt_with_notes)

    def _pace(self) -> StreamInterval:
        longest_gap = self.settings.stream_gap_ms / 1000
        return stream_pace(self.load.requests, longest_gap, self.engine.pulse.step_seconds)


async def _openings(plans: list[ReplyPlan]) -> list[Opening]:
    """Prompts with the same structure and budget share one. Raises ApiError."""
    found: dict[tuple[OutputStructure, int], Opening] = {}
    for plan in plans:
        if (key := (plan.structure, plan.budget)) not in found:
            is_long = plan.is_heavy or plan.closes or bool(found)
            found[key] = await offload_if(is_long and bool(plan.constraints), plan.opening)
    return [found[plan.structure, plan.budget] for plan in plans]


def _started(generation: GenerateRequest, prompts: list[Prompt], plans: list[ReplyPlan]) -> Started:
    return Started(
        sum(len(prompt.tokens) + len(prompt.prefill) for prompt in prompts),
        min(plan.budget - len(plan.prefill) for plan in plans),
        prompts[0].shows_schema,
        tuple([*each.tokens, *each.prefill] for each in prompts if generation.return_token_ids),
    )
