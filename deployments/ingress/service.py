"""A request's way through the ingress: compile, dispatch, check."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing
from functools import partial

from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.config import Settings
from deployments.ingress import final_check
from deployments.ingress.compiler import Compiler, refusal
from deployments.ingress.dispatch import dispatch
from deployments.ingress.layout import Respacer, is_respaced, masked_whitespace
from deployments.ingress.metrics import Metrics
from deployments.ingress.sandbox.pool import Pool
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.events import Delta, Resend, Transcript
from deployments.protocol.options import JsonOptions
from deployments.protocol.requests import (
    Chat,
    Compiled,
    GrammarSpec,
    ReplicaRequest,
    Task,
)
from processors.errors import SchemaError


class Service:
    def __init__(self, settings: Settings, handles: Mapping[str, DeploymentHandle]) -> None:
        self._limits = limits = settings.ingress
        self._models = {model.name: model for model in settings.models}
        self._handles = {
            name: h.options(method_name="generate", stream=True) for name, h in handles.items()
        }
        self._metrics = Metrics()
        self._compiler = Compiler(limits, self._metrics)
        self._checkers = Pool(2, limits.schema_cpu_s, limits.schema_memory_mb)

    @property
    def models(self) -> Collection[str]:
        return self._models

    def count(self, route: str, model: str, outcome: str) -> None:
        self._metrics.requests.inc(tags={"path": route, "model": model, "outcome": outcome})

    async def close(self) -> None:
        await asyncio.gather(self._compiler.close(), self._checkers.close())

    async def check_ready(self) -> None:
        status = await asyncio.to_thread(serve.status)
        for name, handle in self._handles.items():
            deployment = status.applications[handle.app_name].deployments[handle.deployment_name]
            may_sleep = self._models[name].autoscaling.get("min_replicas") == 0
            if not (may_sleep or deployment.replica_states.get("RUNNING")):
                raise ApiError("no_replica", "A model has no running replica.")

    async def run(self, task: Task, transcript: Transcript) -> AsyncGenerator[list[Delta], None]:
        """Yields only for a stream. A lost replica is retried once, if nothing has been sent."""
        clock = asyncio.get_running_loop().time
        arrived, tags = clock(), {"model": task.model}
        options = self._models[task.model].json_options.model_copy(update=task.options)
        attempt = partial(
            self._attempt, task, options, transcript, arrived + self._limits.request_timeout_s
        )
        has_begun = False
        for may_retry in (True, False):
            try:
                async with aclosing(attempt()) as batches:
                    async for deltas in batches:
                        if not has_begun:
                            self._metrics.first_token_time.observe(clock() - arrived, tags)
                        has_begun = True
                        if task.generation.stream:
                            yield deltas
                break
            except ApiError as error:
                has_sent = has_begun and task.generation.stream
                if error.code != "replica_lost" or has_sent or not may_retry:
                    raise
                self._metrics.retries.inc(tags=tags)
        await self._check(task, options, transcript)

    async def _attempt(
        self, task: Task, options: JsonOptions, transcript: Transcript, deadline: float
    ) -> AsyncGenerator[list[Delta], None]:
        must_enclose = False
        respacer = Respacer() if is_respaced(task, options) else None
        while True:
            request, document, calls = await self._replica_request(task, options, must_enclose)
            admit_by = asyncio.get_running_loop().time() + self._limits.queue_timeout_s
            async with aclosing(
                dispatch(self._handles[task.model], request, admit_by, deadline)
            ) as batches:
                async for events in batches:
                    if isinstance(events[0], ApiError):
                        raise events[0]
                    if isinstance(events[0], SchemaError):
                        format = None if events[0].tool else task.format
                        raise refusal(events[0], format or task.tools)
                    if isinstance(events[0], Resend):
                        must_enclose = True
                        break
                    if respacer:
                        events = respacer.respace(events)
                    for event in events:
                        transcript.add(event)
                    if deltas := [event for event in events if isinstance(event, Delta)]:
                        yield deltas
                else:
                    break
        for choice in transcript.choices:
            is_call = choice.calls or (not document and choice.finish.reason == "truncated")
            if grammar := calls if is_call else document:
                choice.checked_after = grammar.checked_after

    async def _replica_request(
        self, task: Task, options: JsonOptions, must_enclose: bool
    ) -> tuple[ReplicaRequest, Compiled | None, Compiled | None]:
        chat = task.generation.prompts
        spec_of = partial(
            GrammarSpec,
            whitespace=masked_whitespace(options),
            extra_keys=options.extra_keys,
            key_order=options.key_order,
        )
        enclosed: list[Compiled] = []

        async def compiled(spec: GrammarSpec) -> Compiled:
            result, is_new = await self._compiler.compile(spec)
            if is_new or must_enclose:
                enclosed.append(result)
            return result

        document = calls = None
        if task.format:
            spec = spec_of(task.format)
            if is_respaced(task, options):
                spec = spec._replace(whitespace="flexible")
            document = await compiled(spec)
        if isinstance(chat, Chat) and task.tools:
            spec = spec_of(task.tools, parallel_calls=chat.parallel_calls)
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
        )
        return request, document, calls

    async def _check(self, task: Task, options: JsonOptions, transcript: Transcript) -> None:
        metrics, tags = self._metrics, {"model": task.model}
        finishes = [choice.finish for choice in transcript.choices]
        for counter, amount in (
            (metrics.tokens, transcript.total("tokens")),
            (metrics.forced_tokens, sum(finish.forced_tokens for finish in finishes)),
            (metrics.early_closes, sum(finish.closed_early for finish in finishes)),
        ):
            if amount:
                counter.inc(amount, tags)
        try:
            await final_check.check(task, transcript, options.on_length, self._checkers)
        except ApiError as error:
            metrics.check_failures.inc(tags=tags | {"reason": error.facts["reason"]})
            raise
