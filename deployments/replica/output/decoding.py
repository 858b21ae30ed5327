"""Drives the engine for one choice, and hands its tokens to what follows them."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from itertools import count

from vllm import SamplingParams

from deployments.protocol.errors import ApiError
from deployments.replica.engine import Engine, EnginePrompt
from deployments.replica.output.passthrough import OutputProcessor
from deployments.replica.output.processor import Output
from processors.vllm.odds import odds_of

LONG_REPLY = 256  # tokens; a longer one is rated on a thread


async def decode(
    engine: Engine,
    name: str,
    prompt: EnginePrompt,
    params_after: Callable[[str, list[int]], SamplingParams],
    sequence: OutputProcessor,
    on_progress: Callable[[], None],
) -> None:
    """A revision ends one run of the engine. The next finds most of its tokens cached."""
    for number in count():
        if sequence.is_finished:
            break
        params = params_after(f"{name}.{number}", sequence.tokens)
        await _run(engine, f"{name}.{number}", prompt, params, sequence, on_progress)
    if sequence.rates and len(sequence.tokens) > LONG_REPLY:
        await asyncio.to_thread(sequence.conclude)
    else:
        sequence.conclude()


async def _run(
    engine: Engine,
    name: str,
    prompt: EnginePrompt,
    params: SamplingParams,
    sequence: OutputProcessor,
    on_progress: Callable[[], None],
) -> None:
    given = known = len(sequence.tokens)  # which the engine's first output repeats
    async with aclosing(engine.generate(prompt, params, name)) as outputs:
        async for output in outputs:
            (sample,) = output.outputs
            if sample.finish_reason in ("abort", "error"):
                raise ApiError("internal_error", "The engine dropped the request.")
            if sequence.cached_tokens is None:
                sequence.cached_tokens = output.num_cached_tokens or 0
            if isinstance(sample.stop_reason, str):  # see processors.vllm.jump_forward
                sequence.forced_tokens += int(sample.stop_reason) - given
            tokens, odds = sample.token_ids[known:], None
            if sample.logprobs:
                scored = zip(tokens, sample.logprobs[known:], strict=False)
                odds = [odds_of(token, each, params.logprobs) for token, each in scored]
            if sequence.receive(Output(tokens, odds, sample.finish_reason == "stop")):
                return
            known = 0
            on_progress()
    raise ApiError("internal_error", "The engine ended the reply without a cause.")
