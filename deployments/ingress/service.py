"""Takes a validated request through the ingress: compile, dispatch to a replica, final check."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from ray import serve
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import ServeStatus

from deployments.config import Settings
from deployments.ingress import final_check
from deployments.ingress.catalog import catalog
from deployments.ingress.compiler import Compiler, refusal
from deployments.ingress.dispatch import ask, dispatch, enforce_deadline
from deployments.ingress.images import past_images, with_image_files, without_past_images
from deployments.ingress.metrics import Metrics
from deployments.ingress.offload import offload_if_large
from deployments.ingress.replica_request import PreparedRequest, grammar_spec, prepare
from deployments.ingress.reply_size import check_logprobs
from deployments.ingress.respacing import Respacer, is_respaced
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.ingress.sources import with_sources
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
    PromptRequest,
    ValidatedRequest,
)
from deployments.support.single_flight import SingleFlight
from deployments.tenancy.cache_salt import with_cache_namespace
from deployments.tenancy.request_context import current_context
from deployments.tenancy.usage import Usage
from processors.errors import SchemaError

MAX_DETOKENIZED_TOKENS = 1_000_000  # A tokenizer holds the interpreter's lock while it decodes.


class IngressService:
    def __init__(self, settings: Settings, handles: Mapping[str, DeploymentHandle]) -> None:
        self._limits = limits = settings.ingress
        self._models = catalog(settings, handles)
        self._metrics = Metrics()
        self._compiler = Compiler(limits, self._metrics)
        # One key's slow checks always leave a process for the other keys.
        self._checkers = SandboxPool(3, limits.schema_cpu_s, limits.schema_memory_mb, per_tenant=2)
        self._status = SingleFlight[ServeStatus]()

    @property
    def models(self) -> Collection[str]:
        return self._models

    async def card(self, model: str) -> ModelCard:
        return await self._models[model].card(model)

    def count(self, route: str, model: str, outcome: str) -> None:
        context = current_context()
        context.model, context.outcome = model, outcome
        tags = {"path": route, "model": model, "outcome": outcome, "key": context.tenant.name}
        self._metrics.requests.inc(tags=tags)

    async def close(self) -> None:
        await asyncio.gather(self._compiler.close(), self._checkers.close())

    async def check_ready(self) -> None:
        status = await self._status.run(partial(asyncio.to_thread, serve.status))
        for model in self._models.values():
            handle = model.handle
            deployment = status.applications[handle.app_name].deployments[handle.deployment_name]
            if not (model.scales_to_zero or deployment.replica_states.get("RUNNING")):
                raise ApiError("no_replica", "A model has no running replica.")

    async def check_format(self, model: str, format: Format) -> Compiled:
        """Compiles it as a request to that model would, with no replica. Raises ApiError."""
        spec = grammar_spec(format, self._models[model].settings.json_options)
        async with enforce_deadline(self._deadline()):
            return (await self._compiler.compile(spec))[0]

    async def tokenize(self, task: ValidatedRequest, with_names: bool = False) -> Tokenized:
        """Returns the request's prompt, with the schema, tools and images, as generating would."""
        options = self._options(task)
        task, _ = await self._with_inputs(task, options)
        async with enforce_deadline(self._deadline()):
            prepared, document, _, _ = await self._prepare(task, options)
        schema = document.schema if document else None
        request = PromptRequest(
            prepared.generation, schema, options.schema_in_prompt, current_context().tenant
        )
        method = self._models[task.model].tokenize
        return await ask(method, request, with_names, timeout_s=self._limits.queue_timeout_s)

    async def detokenize(self, model: str, ids: list[int]) -> str:
        if len(ids) > MAX_DETOKENIZED_TOKENS:
            rule = f"the limit is {MAX_DETOKENIZED_TOKENS:,} token ids; got {len(ids):,}"
            raise field_error("invalid_value", "tokens", rule)
        method, tenant = self._models[model].detokenize, current_context().tenant
        return await ask(method, ids, tenant, timeout_s=self._limits.queue_timeout_s)

    async def run(
        self, task: ValidatedRequest, transcript: Transcript
    ) -> AsyncGenerator[list[Delta], None]:
        """Fills the transcript, and yields its deltas if the request is a stream.

        If the replica is lost before anything has been sent to the client, it tries once more.
        """
        clock = asyncio.get_running_loop().time
        arrived, deadline, context = clock(), self._deadline(), current_context()
        tags = {"model": task.model, "key": context.tenant.name}
        options, settings = self._options(task), self._models[task.model].settings
        check_logprobs(task.generation, settings.default_max_tokens)
        task, left_out = await self._with_inputs(task, options)
        transcript.left_out += left_out
        if context.cache_namespace and not settings.share_prefix_cache:
            task = task._replace(
                generation=with_cache_namespace(task.generation, context.cache_namespace)
            )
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
        async with enforce_deadline(deadline):
            await self._check(task, options, transcript)

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self._limits.request_timeout_s

    def _options(self, task: ValidatedRequest) -> JsonOptions:
        return self._models[task.model].settings.json_options.model_copy(update=task.options)

    async def _attempt(
        self, task: ValidatedRequest, options: JsonOptions, transcript: Transcript, deadline: float
    ) -> AsyncGenerator[list[Delta], None]:
        must_inline, generate = False, self._models[task.model].generate
        respacer = Respacer() if is_respaced(task, options) else None
        context = current_context()
        while True:
            if task.format or task.tools:
                context.begin("compile")
            async with enforce_deadline(deadline):
                request, document, calls, left_out = await self._prepare(task, options, must_inline)
            transcript.left_out += left_out
            context.begin("queue")
            admit_by = asyncio.get_running_loop().time() + self._limits.queue_timeout_s
            async with aclosing(
                dispatch(generate, request, admit_by=admit_by, deadline=deadline)
            ) as batches:
                async for events in batches:
                    if isinstance(events[0], SchemaError):
                        format = None if events[0].tool else task.format
                        raise refusal(events[0], format or task.tools)
                    if isinstance(events[0], GrammarCacheMiss):
                        must_inline = True
                        break
                    context.begin("generate")
                    if respacer:
                        size = sum(len(event.text) for event in events if isinstance(event, Text))
                        events = await offload_if_large(size, partial(respacer.respace, events))
                    if not events:
                        continue  # The respacer dropped all their text.
                    for event in events:
                        transcript.add(event)
                    if isinstance(events[-1], Finish):
                        self._count_tokens(task, transcript)
                        # Waiting for the stream's end lets the last text share a write with it.
                        await anext(batches, None)
                    if deltas := [event for event in events if isinstance(event, Delta)]:
                        yield deltas
                else:
                    break
        for choice in transcript.choices:
            is_call = choice.calls or (not document and choice.finish.reason == "truncated")
            if grammar := calls if is_call else document:
                choice.checked_after = grammar.checked_after
                choice.check_weight = grammar.check_weight

    async def _with_inputs(
        self, task: ValidatedRequest, options: JsonOptions
    ) -> tuple[ValidatedRequest, list[str]]:
        """Adds its sources and its images' files. Also returns the paths of images left out."""
        generation, left_out = with_sources(task, options.sources), list[str]()
        if isinstance(chat := generation.prompts, Chat) and chat.images:
            current_context().begin("fetch_images")
            model, timeout_s = self._models[task.model], self._limits.queue_timeout_s
            if past_images(chat) and not await model.reads_images(timeout_s):
                left_out = [image.param for image in past_images(chat)]
                generation = replace(generation, prompts=without_past_images(chat))
            generation = await with_image_files(generation, self._limits.images)
        return task._replace(generation=generation), left_out

    async def _prepare(
        self, task: ValidatedRequest, options: JsonOptions, must_inline: bool = False
    ) -> PreparedRequest:
        adapter = self._models[task.model].adapter(task.model)
        return await prepare(task, options, self._compiler, adapter, must_inline)

    def _count_tokens(self, task: ValidatedRequest, transcript: Transcript) -> None:
        """Records a finished generation's usage. The replica records that of an aborted one."""
        context = current_context()
        context.prompt_tokens = transcript.started.prompt_tokens
        context.completion_tokens = transcript.total("tokens")
        forced = sum(choice.finish.forced_tokens for choice in transcript.choices)
        usage = Usage(context.prompt_tokens, context.completion_tokens, forced)
        self._metrics.tokens.add(usage, task.model, context.tenant)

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
