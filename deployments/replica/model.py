"""A served model: it admits work, fans it out into choices, and paces their events."""

import asyncio
import logging
import secrets
from collections.abc import AsyncGenerator, Mapping
from functools import partial
from itertools import product
from typing import Any

from deployments.config import ModelSettings
from deployments.protocol.errors import field_error
from deployments.protocol.events import Event, Resend, Started
from deployments.protocol.requests import Chat, ReplicaRequest
from deployments.replica import scripts
from deployments.replica.decoding import decode
from deployments.replica.engine import Engine
from deployments.replica.grammars import GrammarCache
from deployments.replica.load import Load
from deployments.replica.prompts import Prompt, Prompter
from deployments.replica.reader import Reader
from deployments.replica.sampling import SamplingTranslator
from processors.batch.params import ReplyParams
from processors.errors import BudgetError
from processors.matcher import Constraint
from processors.reply.matcher import ReplyMatcher, smallest_budgets
from processors.reply.script import Script
from processors.vllm.fairness import sequence_id
from processors.vllm.setup import obstacle_to_jumps

logger = logging.getLogger("ray.serve")

GAP_PER_STREAM = 0.008  # seconds, so that a replica sends about 125 messages a second in all


class Model:
    def __init__(self, settings: ModelSettings) -> None:
        engine = Engine(settings)
        self.engine, self.settings = engine, settings
        self.load = Load(settings.max_ongoing_requests + settings.max_queued_requests)
        self.jumps = settings.jump_forward
        if self.jumps and (obstacle := obstacle_to_jumps(engine.config)):
            logger.warning("This model decodes without jumps: %s.", obstacle)
            self.jumps = False
        llm = engine.llm
        self._prompter = Prompter(llm.renderer, llm.model_config, engine.vocabulary, settings)
        self._grammars = GrammarCache(engine, settings.grammar_cache_mb * 2**20)
        self._sampling = SamplingTranslator(engine.config)

    async def generate(self, request: ReplicaRequest) -> AsyncGenerator[list[Event], None]:
        """Yields `Resend` alone, or `Started`, deltas and every choice's `Finish`."""
        form, generation = self._prompter.family.form, request.generation
        if self._grammars.lacks(request) or (request.calls_key and request.form != form):
            yield [Resend(form)]
            return
        tasks: list[asyncio.Task[None]] = []
        with self.load.admit(generation.choices), self._grammars.lend(request) as loading:
            try:
                entries = {key: await entry for key, entry in loading.items()}
                schema = entries[request.document_key].schema if request.document_key else None
                prompts = await self._prompter.prompts(request, schema)
                constraints = {key: entry.constraint for key, entry in entries.items()}
                progress = asyncio.Event()
                readers = self._launch(request, prompts, constraints, progress, tasks)
                used = sum(len(prompt.tokens) for prompt in prompts)
                budget = min(reader.budget for reader in readers)
                yield [Started(used, budget, prompts[0].shows_schema), *_deltas(readers)]
                async for events in self._paced(readers, tasks, progress, generation.stream):
                    yield events
            finally:
                for task in tasks:
                    task.cancel()

    def _launch(
        self,
        request: ReplicaRequest,
        prompts: list[Prompt],
        constraints: Mapping[str, Constraint],
        progress: asyncio.Event,
        tasks: list[asyncio.Task[None]],
    ) -> list[Reader]:
        generation, vocabulary = request.generation, self.engine.vocabulary
        sampling, request_name = generation.sampling, secrets.token_hex(8)
        budgets = [self._prompter.budget(generation, prompt) for prompt in prompts]
        script = self._script(request, prompts[0], budgets[0], constraints)
        may_jump = self.jumps and sampling.logprobs is None  # a skipped token has no logprob
        readers = []
        for index, (which, sample) in enumerate(product(range(len(prompts)), range(generation.n))):
            name, budget = sequence_id(request_name, index), budgets[which]
            closing = budget if request.on_length == "close" and constraints else None
            try:
                matcher = ReplyMatcher(script, constraints, vocabulary, closing)
            except BudgetError as error:
                rule = f"the budget is {budget} tokens, but {error}"
                raise field_error("invalid_value", generation.budget_param, rule) from None
            reader = Reader(index, matcher, vocabulary, sampling, budget)
            if may_jump:
                reader.read_opening()
            reply = ReplyParams(name, script, closing, may_jump, tuple(reader.tokens))
            params = self._sampling.params(sampling, sample, budget, reply)
            decoding = decode(
                self.engine, name, prompts[which].tokens, params, reader, progress.set
            )
            readers.append(reader)
            tasks.append(asyncio.create_task(decoding))
        return readers

    def _script(
        self,
        request: ReplicaRequest,
        prompt: Prompt,
        budget: int,
        constraints: Mapping[str, Constraint],
    ) -> Script:
        def shortest(script: Script) -> int:
            budgets = smallest_budgets(script, constraints, self.engine.vocabulary)
            return int(min(budgets[index] for index in script.first))

        given, markers = request.generation.prompts, self._prompter.markers
        chat = given if isinstance(given, Chat) else None
        answer = scripts.answer_script(
            chat, self._prompter.family, request.document_key, request.calls_key
        )
        if (
            not (chat and markers)
            or (state := scripts.thinking_state(markers, prompt.ending, chat)) == "off"
        ):
            return answer
        return scripts.with_thinking(answer, markers, state, budget, chat.thinking_budget, shortest)

    async def _paced(
        self,
        readers: list[Reader],
        tasks: list[asyncio.Task[None]],
        progress: asyncio.Event,
        is_stream: bool,
    ) -> AsyncGenerator[list[Event], None]:
        """The first text goes at once, and so does the last. A stream's other text is batched."""
        everything = asyncio.gather(*tasks)
        everything.add_done_callback(partial(_wake, progress))
        while not everything.done():
            await progress.wait()
            progress.clear()
            if not everything.done() and (deltas := _deltas(readers)):
                yield deltas
                gap = min(GAP_PER_STREAM * self.load.requests, self.settings.stream_gap_ms / 1000)
                await asyncio.wait([everything], timeout=gap if is_stream else None)
        everything.result()
        yield [*_deltas(readers), *(reader.finish() for reader in readers)]


def _deltas(readers: list[Reader]) -> list[Event]:
    return [delta for reader in readers for delta in reader.take()]


def _wake(progress: asyncio.Event, everything: asyncio.Future[Any]) -> None:
    everything.exception()  # retrieved, for when the request has gone
    progress.set()
