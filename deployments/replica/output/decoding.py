"""Drives the engine for one choice, and hands its tokens to what follows them."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from functools import partial
from itertools import count

from vllm import SamplingParams

from deployments.protocol.errors import ApiError
from deployments.replica.engine import Engine, EnginePrompt
from deployments.replica.offload import offload, offload_if
from deployments.replica.output.engine_output import EngineOutput
from deployments.replica.output.processor import OutputProcessor, Sequence

TOKENS_IN_A_TURN = 32  # that a choice reads before the event loop serves others
# The engine hashes and replays the tokens that a choice starts from, between two of its steps.
LONG_START = 256  # tokens
LONG_STARTS_AT_ONCE = 8  # of one request


class Decoder:
    """One request's. Its choices do long work one at a time, so `n` takes no more of a replica."""

    def __init__(self, engine: Engine, on_progress: Callable[[], None]) -> None:
        self._engine, self._on_progress = engine, on_progress
        self._turn = asyncio.Lock()
        self._long_starts = asyncio.Semaphore(LONG_STARTS_AT_ONCE)

    async def decode(
        self,
        name: str,
        prompt: EnginePrompt,
        params_after: Callable[[str, list[int]], SamplingParams],
        sequence: OutputProcessor,
    ) -> None:
        """A revision ends one run of the engine. The next finds most of its tokens cached."""
        for number in count():
            if sequence.is_finished:
                break
            params = params_after(f"{name}.{number}", sequence.tokens)
            await self._run(f"{name}.{number}", prompt, params, sequence)
        if isinstance(sequence, Sequence) and (sequence.rates or sequence.is_edited):
            async with self._turn:
                await offload(sequence.conclude)
        else:
            sequence.conclude()

    async def _run(
        self, name: str, prompt: EnginePrompt, params: SamplingParams, sequence: OutputProcessor
    ) -> None:
        outputs = self._engine.generate(prompt, params, name)
        async with aclosing(outputs), AsyncExitStack() as until_first_output:
            if len(sequence.tokens) > LONG_START:
                await until_first_output.enter_async_context(self._long_starts)
            async for output in outputs:
                await until_first_output.aclose()
                if sequence.cached_tokens is None:
                    sequence.cached_tokens = output.cached_tokens
                is_long = len(output.reported) > TOKENS_IN_A_TURN
                if isinstance(sequence, Sequence) and (sequence.revises or is_long):
                    is_over = await self._receive_in_turns(sequence, output)
                else:
                    is_over = sequence.receive(output)
                if is_over:
                    return
                self._on_progress()
        raise ApiError("internal_error", "The engine ended the reply without a cause.")

    async def _receive_in_turns(self, sequence: Sequence, output: EngineOutput) -> bool:
        for start in range(0, len(output.reported), TOKENS_IN_A_TURN):
            part = output._replace(reported=output.reported[start : start + TOKENS_IN_A_TURN])
            async with self._turn:
                sequence.is_on_thread = sequence.revises and sequence.is_heavy
                is_over = await offload_if(sequence.is_on_thread, partial(sequence.receive, part))
                sequence.is_on_thread = False
                await asyncio.sleep(0)
            if is_over:
                return True
        return False
