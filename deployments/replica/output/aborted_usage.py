"""Counts the tokens of aborted requests. The ingress counts only those of finished ones."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

import ray

from deployments.protocol.requests import ReplicaRequest
from deployments.replica.output.output_processor import OutputProcessor
from deployments.tenancy.usage import TokenCounters, Usage


class AbortedUsageRecorder:
    def __init__(self, model: str) -> None:
        self._model, self._counters = model, TokenCounters()

    def record(
        self,
        request: ReplicaRequest,
        prompt_tokens: int,
        processors: Collection[OutputProcessor],
        prefill: tuple[int, ...] = (),
    ) -> None:
        tenant = request.tenant
        completion = sum(len(each.tokens[len(prefill) :]) for each in processors)
        forced = min(completion, sum(each.forced_tokens for each in processors))
        usage = Usage(prompt_tokens, completion, forced)
        self._counters.add(usage, request.adapter or self._model, tenant)
        if tenant.coordinator_name:
            asyncio.get_running_loop().run_in_executor(
                None, _charge, tenant.coordinator_name, tenant.name, prompt_tokens + completion
            )


def _charge(coordinator_name: str, name: str, tokens: int) -> None:
    with suppress(ValueError):  # The actor is not found while it is being replaced.
        ray.get_actor(coordinator_name).charge.remote(name, tokens)
