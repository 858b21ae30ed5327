"""Drives the engine for one choice: plainly, or in segments with a jump between each two.

A jump uses vLLM's streaming input. The request pauses with its KV cache intact, and resumes with
the forced tokens added to its prompt, so that one forward pass takes them all in.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from vllm import RequestOutput, SamplingParams
from vllm.engine.protocol import StreamingInput
from vllm.inputs import tokens_input

from deployments.protocol.errors import ApiError
from deployments.protocol.events import Logprob
from deployments.replica.engine import Engine
from deployments.replica.reader import Reader
from processors.batch.rows import ARGUMENT, Order
from processors.reply.jumps import next_pause

MAX_SEGMENT = 256  # tokens
LEAST_LOGPROB = -9999.0  # JSON has no infinity


class Ledger:
    """KV cache promised to requests that may pause.

    vLLM cannot preempt a paused request. If those held the whole cache, none could resume.
    """

    def __init__(self, cache_config: Any) -> None:
        self._block = cache_config.block_size
        self._free = cache_config.kv_cache_size_tokens // self._block - 1  # one block is vLLM's own
        self._held: dict[str, int] = {}

    def reserve(self, name: str, tokens: int) -> bool:
        self.release(name)
        blocks = tokens // self._block + 1
        if blocks > self._free:
            return False
        self._held[name] = blocks
        self._free -= blocks
        return True

    def release(self, name: str) -> None:
        self._free += self._held.pop(name, 0)


class Decoding:
    def __init__(
        self,
        engine: Engine,
        prompt: list[int],
        order: Order,
        sampling: dict[str, Any],
        reader: Reader,
        on_progress: Callable[[], None],
    ) -> None:
        self._engine, self._prompt, self._order = engine, prompt, order
        self._sampling, self._reader, self._on_progress = sampling, reader, on_progress
        self._has_output = False

    async def run(self, ledger: Ledger | None) -> None:
        """With a ledger it jumps, for as long as the cache has room for pauses."""
        reader = self._reader
        if ledger:
            try:
                await self._in_segments(ledger)
            finally:
                ledger.release(self._order.name)
        if not reader.reason:
            await self._plainly()

    async def _plainly(self) -> None:
        reader = self._reader
        prompt, params = tokens_input(self._prompt + reader.tokens), self._params(reader.left)
        async with aclosing(self._engine.generate(prompt, params, self._order.name)) as outputs:
            async for output in outputs:
                self._read(output)
                if reader.reason:
                    return
                self._on_progress()
        raise ApiError("internal_error", "The engine ended the reply without a cause.")

    async def _in_segments(self, ledger: Ledger) -> None:
        reader = self._reader
        segments: asyncio.Queue[StreamingInput] = asyncio.Queue()

        async def inputs() -> AsyncGenerator[StreamingInput, None]:
            while True:
                yield await segments.get()

        def resume(tokens: list[int]) -> bool:
            if reader.reason:
                return False
            pause = next_pause(reader.matcher, self._engine.vocabulary)
            length = min(reader.left, pause.after or MAX_SEGMENT, MAX_SEGMENT)
            if not ledger.reserve(
                self._order.name, len(self._prompt) + len(reader.tokens) + length
            ):
                return False
            segments.put_nowait(
                StreamingInput(tokens_input(tokens), self._params(length, pause.on))
            )
            return True

        if not resume(self._prompt + reader.tokens):
            return
        async with aclosing(
            self._engine.generate(inputs(), self._params(1), self._order.name)
        ) as outputs:
            async for output in outputs:
                self._read(output)
                is_paused = output.outputs[0].finish_reason is not None
                # vLLM drops a segment's last token, so it is sent again.
                if reader.reason or (is_paused and not resume(reader.tokens[-1:] + reader.jump())):
                    return
                self._on_progress()

    def _params(self, length: int, pause_on: list[int] | None = None) -> SamplingParams:
        order = self._order._replace(given=list(self._reader.tokens))
        return SamplingParams(
            **self._sampling | ({"stop_token_ids": pause_on} if pause_on else {}),
            max_tokens=length,
            extra_args=None if order.script.is_plain else {ARGUMENT: order},
        )

    def _read(self, output: RequestOutput) -> None:
        reader, sample = self._reader, output.outputs[0]
        if sample.finish_reason in ("abort", "error"):
            raise ApiError("internal_error", "The engine dropped the request.")
        if not self._has_output:
            reader.cached_tokens = min(output.num_cached_tokens or 0, len(self._prompt))
            self._has_output = True
        for index, token in enumerate(sample.token_ids):
            if not reader.reason:
                reader.read(
                    token, self._logprob(token, sample.logprobs[index]) if sample.logprobs else None
                )

    def _logprob(self, token: int, entries: dict[int, Any]) -> Logprob:
        def of(token: int) -> Logprob:
            return Logprob(
                self._engine.vocabulary.text(token), max(LEAST_LOGPROB, entries[token].logprob)
            )

        ranked = sorted(entries, key=lambda each: entries[each].rank)
        return of(token)._replace(top=tuple(map(of, ranked[: self._sampling["logprobs"]])))
