"""Counts the tokens of generations that were broken off, for the ingress never hears of them."""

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

    def count(
        self,
        request: ReplicaRequest,
        prompt_tokens: int,
        sequences: Collection[OutputProcessor],
        prefill: tuple[int, ...] = (),
    ) -> None:
        caller = request.tenant
        completion = sum(len(each.tokens[len(prefill) :]) for each in sequences)
        forced = min(completion, sum(each.forced_tokens for each in sequences))
        usage = Usage(prompt_tokens, completion, forced)
        self._counters.add(usage, request.adapter or self._model, caller)
        if caller.ledger:
            asyncio.get_running_loop().run_in_executor(
                None, _charge, caller.ledger, caller.name, prompt_tokens + completion
            )


def _charge(ledger: str, name: str, tokens: int) -> None:
    with suppress(ValueError):  # the ledger is being replaced
        ray.get_actor(ledger).charge.remote(name, tokens)
