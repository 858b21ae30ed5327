"""Asks the engine for the probabilities of the next token, in requests of one token each.

vLLM has `logprob_token_ids` for this. But its V1 runner then gives every other request in the batch
padding in place of its top tokens, and speculative decoding does not support it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import aclosing
from functools import partial

from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind

from deployments.protocol.limits import LABEL_LOGPROBS
from deployments.replica.engine.engine import Engine, EnginePrompt
from deployments.support.single_flight import SingleFlight
from deployments.support.sized_cache import SizedCache
from processors.labels.search import Tokens
from processors.reply.params import EXTRA_ARGS_KEY, ReplyParams
from processors.reply.structure import PROSE
from processors.reply.tokens import TokenLogprobs

MAX_QUERIES_AT_ONCE = 32  # of one request
_ENTRY_BYTES = 120 * LABEL_LOGPROBS


class QueryCache:
    """Remembers answers, and lets all who ask the same at the same time share one query."""

    def __init__(self, max_bytes: int) -> None:
        self._answers: SizedCache[Hashable, TokenLogprobs] = SizedCache(max_bytes)
        self._in_flight = SingleFlight[TokenLogprobs]()

    async def get(
        self, key: Hashable, query: Callable[[], Awaitable[TokenLogprobs]]
    ) -> TokenLogprobs:
        async def ask_and_keep() -> TokenLogprobs:
            return self._answers.put(key, await query(), _ENTRY_BYTES)

        return self._answers.get(key) or await self._in_flight.run(ask_and_keep, key)


class Queries:
    """Sends one request's queries to the engine, under the names in `names`."""

    def __init__(self, engine: Engine, names: Iterator[str]) -> None:
        self._engine, self._names = engine, names
        self._slots = asyncio.Semaphore(MAX_QUERIES_AT_ONCE)
        limit = engine.config.model_config.max_logprobs  # -1 means no limit.
        self._top_count = LABEL_LOGPROBS if limit < 0 else min(limit, LABEL_LOGPROBS)

    async def ask(self, prompt: EnginePrompt, tokens: Tokens, forced: Tokens) -> TokenLogprobs:
        """Continues the prompt and `tokens` by the likeliest token, or by the `forced` one."""
        name = next(self._names)
        params = SamplingParams(
            temperature=0,
            max_tokens=1,
            logprobs=self._top_count,
            extra_args={
                EXTRA_ARGS_KEY: ReplyParams(name, PROSE, wants_reports=True, forced=forced)
            },
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            skip_clone=True,
        )
        outputs = self._engine.generate(prompt.extended(tokens), params, name)
        async with self._slots, aclosing(outputs):
            (sampled,) = [each async for output in outputs for each in output.reported]
        assert sampled.logprobs and forced in ((), (sampled.token,))
        return sampled.logprobs


class EngineNextTokens:
    """Implements `NextTokens`. `key` must stand for all that `get_prompt` and `head` depend on."""

    def __init__(
        self,
        queries: Queries,
        get_prompt: Callable[[], Awaitable[EnginePrompt]],
        head: Tokens,
        cache: QueryCache,
        key: Hashable,
    ) -> None:
        self._queries, self._get_prompt, self._head = queries, get_prompt, head
        self._cache, self._key = cache, key

    async def likeliest(self, prefix: Tokens) -> dict[int, float]:
        return dict((await self._answer(prefix, forced=())).top)

    async def of_token(self, prefix: Tokens, token: int) -> float:
        return (await self._answer(prefix, forced=(token,))).chosen

    async def _answer(self, prefix: Tokens, forced: Tokens) -> TokenLogprobs:
        return await self._cache.get(
            (self._key, prefix, forced), partial(self._ask, prefix, forced)
        )

    async def _ask(self, prefix: Tokens, forced: Tokens) -> TokenLogprobs:
        return await self._queries.ask(await self._get_prompt(), self._head + prefix, forced)
