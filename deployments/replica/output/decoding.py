"""Drives the engine for one choice, and hands its tokens to what follows them."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from itertools import count

from vllm import SamplingParams

from deployments.protocol.errors import ApiError
from deployments.replica.engine import Engine, EnginePrompt
from deployments.replica.output.processor import OutputProcessor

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
    async with aclosing(engine.generate(prompt, params, name)) as outputs:
        async for output in outputs:
            if sequence.cached_tokens is None:
                sequence.cached_tokens = output.cached_tokens
            if sequence.receive(output):
                return
            on_progress()
    raise ApiError("internal_error", "The engine ended the reply without a cause.")
