"""A request's way through the ingress: compile, dispatch, check."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing
from functools import partial

from ray import serve
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import ServeStatus

from deployments.config import Settings
from deployments.ingress import final_check
from deployments.ingress.catalog import catalog
from deployments.ingress.compiler import Compiler, refusal
from deployments.ingress.dispatch import ask, dispatch, finishing_by
from deployments.ingress.images import with_files
from deployments.ingress.metrics import Metrics
from deployments.ingress.offload import offload_if_large
from deployments.ingress.reply_size import check_logprobs
from deployments.ingress.respacing import Respacer, is_respaced, masked_whitespace
from deployments.ingress.sandbox.pool import Pool
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.events import (
    Delta,
    Finish,
    GrammarCacheMiss,
    ModelCard,
    Text,
    Tokenized,
    Transcript,
)
from deployments.protocol.options import JsonOptions
from deployments.protocol.requests import (
    Chat,
    Compiled,
    Format,
    GrammarSpec,
    PromptRequest,
    ReplicaRequest,
    Tool,
    ValidatedRequest,
)
from deployments.support.single_flight import SingleFlight
from deployments.tenancy.cache_salt import in_namespace
from deployments.tenancy.request_context import current_context
from deployments.tenancy.usage import Usage
from processors.errors import SchemaError

MAX_DETOKENIZED = 1_000_000  # A tokenizer holds the interpreter's lock while it decodes.


def _spec(subject: Format | tuple[Tool, ...], options: JsonOptions) -> GrammarSpec:
    whitespace = masked_whitespace(options)
    return GrammarSpec(subject, whitespace, options.extra_keys, key_order=options.key_order)


class Service:
    def __init__(self, settings: Settings, handles: Mapping[str, DeploymentHandle]) -> None:
        self._limits = limits = settings.ingress
        self._bases = catalog(settings, handles)
        self._metrics = Metrics()
        self._compiler = Compiler(limits, self._metrics)
        # One key's slow checks always leave a process for the other keys.
        self._checkers = Pool(3, limits.schema_cpu_s, limits.schema_memory_mb, per_key=2)
        self._status = SingleFlight[ServeStatus]()

    @property
    def models(self) -> Collection[str]:
        return self._bases

    async def card(self, model: str) -> ModelCard:
        return await self._bases[model].card(model)

    def count(self, route: str, model: str, outcome: str) -> None:
        visit = current_context()
        visit.model, visit.outcome = model, outcome
        tags = {"path": route, "model": model, "outcome": outcome, "key": visit.tenant.name}
        self._metrics.requests.inc(tags=tags)

    async def close(self) -> None:
        await asyncio.gather(self._compiler.close(), self._checkers.close())

    async def check_ready(self) -> None:
        status = await self._status.run(partial(asyncio.to_thread, serve.status))
        for base in self._bases.values():
            handle = base.handle
            deployment = status.applications[handle.app_name].deployments[handle.deployment_name]
            if not (base.may_sleep or deployment.replica_states.get("RUNNING")):
                raise ApiError("no_replica", "A model has no running replica.")

    async def check_format(self, model: str, format: Format) -> Compiled:
        """Compiles it as a request to that model would, with no replica. Raises ApiError."""
        spec = _spec(format, self._bases[model].settings.json_options)
        async with finishing_by(self._deadline()):
            return (await self._compiler.compile(spec))[0]

    async def tokenize(self, task: ValidatedRequest, with_names: bool = False) -> Tokenized:
        """Its prompt, with the schema, tools and images that generating would put in it."""
        options = self._options(task)
        generation = await with_files(task.generation, self._limits.images)
        async with finishing_by(self._deadline()):
            _, document, _ = await self._replica_request(task, options, must_enclose=False)
        schema = document.schema if document else None
        request = PromptRequest(
            generation, schema, options.schema_in_prompt, current_context().tenant
        )
        method = self._bases[task.model].tokenize
        return await ask(method, request, with_names, patience=self._limits.queue_timeout_s)

    async def detokenize(self, model: str, ids: list[int]) -> str:
        if len(ids) > MAX_DETOKENIZED:
            rule = f"the limit is {MAX_DETOKENIZED:,} token ids; got {len(ids):,}"
            raise field_error("invalid_value", "tokens", rule)
        method, caller = self._bases[model].detokenize, current_context().tenant
        return await ask(method, ids, caller, patience=self._limits.queue_timeout_s)

    async def run(
        self, task: ValidatedRequest, transcript: Transcript
    ) -> AsyncGenerator[list[Delta], None]:
        """Yields only for a stream. A lost replica is retried once, if nothing has been sent."""
        clock = asyncio.get_running_loop().time
        arrived, deadline, visit = clock(), self._deadline(), current_context()
        tags = {"model": task.model, "key": visit.tenant.name}
        options, settings = self._options(task), self._bases[task.model].settings
        check_logprobs(task.generation, settings.default_max_tokens)
        if isinstance(task.generation.prompts, Chat) and task.generation.prompts.images:
            visit.begin("fetch_images")
        generation = await with_files(task.generation, self._limits.images)
        if visit.cache_namespace and not settings.share_prefix_cache:
            generation = in_namespace(generation, visit.cache_namespace)
        task = task._replace(generation=generation)
        attempt = partial(self._attempt, task, options, transcript, deadline)
        has_begun = False
        for may_retry in (True, False):
            try:
                async with aclosing(attempt()) as batches:
                    async for deltas in batches:
                        if not has_begun:
                            first_text = clock() - transcript.started.held_seconds
                            self._metrics.first_token_time.observe(first_text - arrived, tags)
                        has_begun = True
                        if task.generation.stream:
                            yield deltas
                break
            except ApiError as error:
                has_sent = has_begun and task.generation.stream
                if error.code != "replica_lost" or has_sent or not may_retry:
                    raise
                self._metrics.retries.inc(tags={"model": task.model})
        async with finishing_by(deadline):
            await self._check(task, options, transcript)

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self._limits.request_timeout_s

    def _options(self, task: ValidatedRequest) -> JsonOptions:
        return self._bases[task.model].settings.json_options.model_copy(update=task.options)

    async def _attempt(
        self, task: ValidatedRequest, options: JsonOptions, transcript: Transcript, deadline: float
    ) -> AsyncGenerator[list[Delta], None]:
        must_enclose, generate = False, self._bases[task.model].generate
        respacer = Respacer() if is_respaced(task, options) else None
        visit = current_context()
        while True:
            if task.format or task.tools:
                visit.begin("compile")
            async with finishing_by(deadline):
                request, document, calls = await self._replica_request(task, options, must_enclose)
            visit.begin("queue")
            admit_by = asyncio.get_running_loop().time() + self._limits.queue_timeout_s
            async with aclosing(
                dispatch(generate, request, admit_by=admit_by, deadline=deadline)
            ) as batches:
                async for events in batches:
                    if isinstance(events[0], SchemaError):
                        format = None if events[0].tool else task.format
                        raise refusal(events[0], format or task.tools)
                    if isinstance(events[0], GrammarCacheMiss):
                        must_enclose = True
                        break
                    visit.begin("generate")
                    if respacer:
                        size = sum(len(event.text) for event in events if isinstance(event, Text))
                        events = await offload_if_large(size, partial(respacer.respace, events))
                    if not events:
                        continue  # it was all whitespace
                    for event in events:
                        transcript.add(event)
                    if isinstance(events[-1], Finish):
                        self._count_tokens(task, transcript)
                        await anext(batches, None)  # so the last text leaves with the reply's end
                    if deltas := [event for event in events if isinstance(event, Delta)]:
                        yield deltas
                else:
                    break
        for choice in transcript.choices:
            is_call = choice.calls or (not document and choice.finish.reason == "truncated")
            if grammar := calls if is_call else document:
                choice.checked_after = grammar.checked_after
                choice.check_weight = grammar.check_weight

    async def _replica_request(
        self, task: ValidatedRequest, options: JsonOptions, must_enclose: bool
    ) -> tuple[ReplicaRequest, Compiled | None, Compiled | None]:
        chat = task.generation.prompts
        enclosed: list[Compiled] = []

        async def compiled(spec: GrammarSpec) -> Compiled:
            result, is_new = await self._compiler.compile(spec)
            if is_new or must_enclose:
                enclosed.append(result)
            return result

        document = calls = None
        if task.format:
            spec = _spec(task.format, options)
            if is_respaced(task, options):
                spec = spec._replace(whitespace="flexible")
            if task.generation.prefill:  # The client has chosen a layout and an order of keys.
                spec = spec._replace(
                    whitespace="flexible" if options.whitespace == "auto" else spec.whitespace,
                    key_order="any" if options.key_order == "auto" else spec.key_order,
                )
            document = await compiled(spec)
        if isinstance(chat, Chat) and task.tools:
            spec = _spec(task.tools, options)._replace(parallel_calls=chat.parallel_calls)
            if chat.tool_choice == "none":
                await self._compiler.compile(spec)
            else:
                calls = await compiled(spec)
        has_token_ids = not isinstance(chat, Chat) and not all(isinstance(p, str) for p in chat)
        if has_token_ids and document and document.asks_verbatim:
            raise field_error("invalid_value", "prompt", "`x-verbatim` needs text, not token ids")
        keys = [each.key if each else None for each in (document, calls)]
        request = ReplicaRequest(
            task.generation,
            options.on_length,
            options.schema_in_prompt,
            keys[0],
            keys[1],
            tuple(enclosed),
            options.confidence,
            options.mark_forced,
            self._bases[task.model].adapter(task.model),
            current_context().tenant,
            options.on_altered,
        )
        return request, document, calls

    def _count_tokens(self, task: ValidatedRequest, transcript: Transcript) -> None:
        """The replica counts those of a generation that was broken off."""
        visit = current_context()
        visit.prompt_tokens = transcript.started.prompt_tokens
        visit.completion_tokens = transcript.total("tokens")
        forced = sum(choice.finish.forced_tokens for choice in transcript.choices)
        usage = Usage(visit.prompt_tokens, visit.completion_tokens, forced)
        self._metrics.tokens.add(usage, task.model, visit.tenant)

    async def _check(
        self, task: ValidatedRequest, options: JsonOptions, transcript: Transcript
    ) -> None:
        metrics, tags = self._metrics, {"model": task.model}
        current_context().begin("check")
        if early_closes := sum(choice.finish.closed_early for choice in transcript.choices):
            metrics.early_closes.inc(early_closes, tags)
        finishes = [choice.finish for choice in transcript.choices]
        if rewritten := sum(len(finish.rewritten) for finish in finishes):
            metrics.bent_values.inc(rewritten, tags | {"outcome": "rewritten"})
        if altered := sum(len(finish.altered) for finish in finishes):
            outcome = "accepted" if options.on_altered == "accept" else "refused"
            metrics.bent_values.inc(altered, tags | {"outcome": outcome})
        try:
            if options.on_altered == "error":
                final_check.refuse_altered(task, transcript)
            await final_check.check(task, transcript, options.on_length, self._checkers)
        except ApiError as error:
            metrics.check_failures.inc(tags=tags | {"reason": error.facts["reason"]})
            raise
