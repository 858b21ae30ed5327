"""Drives the engine for one choice, and hands its tokens to the choice's reader."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from vllm import SamplingParams

from deployments.protocol.errors import ApiError
from deployments.protocol.events import Logprob
from deployments.replica.engine import Engine
from deployments.replica.reader import Reader
from processors.tokens.vocabulary import Vocabulary

LEAST_LOGPROB = -9999.0  # JSON has no infinity


async def decode(
    engine: Engine,
    name: str,
    prompt: list[int],
    params: SamplingParams,
    reader: Reader,
    on_progress: Callable[[], None],
) -> None:
    if reader.reason:  # the whole reply was forced
        return
    known = len(reader.tokens)  # the forced opening, which the engine's first output repeats
    async with aclosing(engine.generate(prompt, params, name)) as outputs:
        async for output in outputs:
            (sample,) = output.outputs
            if sample.finish_reason in ("abort", "error"):
                raise ApiError("internal_error", "The engine dropped the request.")
            reader.cached_tokens = output.num_cached_tokens or 0
            for index, token in enumerate(sample.token_ids[known:]):
                logprob = None
                if sample.logprobs:
                    entries = sample.logprobs[index]
                    logprob = _logprob(token, entries, params.logprobs, engine.vocabulary)
                if not reader.reason:
                    reader.read(token, logprob)
            known = 0
            if isinstance(sample.stop_reason, str):  # see processors.vllm.jumps
                reader.forced_tokens = int(sample.stop_reason)
            if reader.reason:
                return
            on_progress()
    raise ApiError("internal_error", "The engine ended the reply without a cause.")


def _logprob(token: int, entries: dict[int, Any], top: int, vocabulary: Vocabulary) -> Logprob:
    def of(token: int) -> Logprob:
        return Logprob(vocabulary.text(token), max(LEAST_LOGPROB, entries[token].logprob))

    ranked = sorted(entries, key=lambda each: entries[each].rank)
    return of(token)._replace(top=tuple(map(of, ranked[:top])))
