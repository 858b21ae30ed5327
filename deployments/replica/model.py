"""A served model: it admits work, fans it out into choices, and paces their events."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Mapping
from functools import partial
from itertools import product
from typing import Any

from vllm.sampling_params import RequestOutputKind

from deployments.config import ModelSettings
from deployments.protocol.errors import field_error
from deployments.protocol.events import Event, Resend, Started
from deployments.protocol.requests import Chat, ReplicaRequest, Sampling
from deployments.replica import scripts
from deployments.replica.decoding import Decoding, Ledger
from deployments.replica.engine import Engine
from deployments.replica.library import Library
from deployments.replica.prompts import Prompt, Prompter
from deployments.replica.reader import Reader
from processors.batch.rows import Order
from processors.errors import BudgetError
from processors.matcher import Constraint
from processors.reply.matcher import ReplyMatcher, smallest_budgets
from processors.reply.script import Script

GAP_PER_STREAM = 0.008  # seconds, so that a replica sends about 125 messages a second in all
_DEFAULTED = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class Model:
    def __init__(self, settings: ModelSettings) -> None:
        engine = Engine(settings)
        llm = engine.llm
        self.engine, self._settings = engine, settings
        self._prompter = Prompter(llm.renderer, llm.model_config, engine.vocabulary, settings)
        self._library = Library(engine, settings.grammar_cache_mb * 2**20)
        self._ledger = Ledger(llm.vllm_config.cache_config)
        defaults = llm.model_config.get_diff_sampling_param()
        self._defaults = {name: defaults[name] for name in _DEFAULTED if name in defaults}
        self._requests = 0

    async def generate(self, request: ReplicaRequest) -> AsyncGenerator[list[Event], None]:
        """Yields `Resend` alone, or `Started`, deltas and every choice's `Finish`."""
        form = self._prompter.family.form
        if self._library.lacks(request) or (request.calls_key and request.form != form):
            yield [Resend(form)]
            return
        self._requests += 1
        tasks: list[asyncio.Task[None]] = []
        try:
            with self._library.lend(request) as loading:
                entries = {key: await entry for key, entry in loading.items()}
                schema = entries[request.document_key].schema if request.document_key else None
                prompts = await self._prompter.prompts(request, schema)
                constraints = {key: entry.constraint for key, entry in entries.items()}
                progress = asyncio.Event()
                readers = self._launch(request, prompts, constraints, progress, tasks)
                used = sum(len(prompt.tokens) for prompt in prompts)
                budget = min(reader.budget for reader in readers)
                yield [Started(used, budget, prompts[0].shows_schema), *_deltas(readers)]
                async for events in self._paced(
                    readers, tasks, progress, request.generation.stream
                ):
                    yield events
        finally:
            self._requests -= 1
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
        sampling, name = generation.sampling, secrets.token_hex(8)
        budgets = [self._prompter.budget(generation, prompt) for prompt in prompts]
        script = self._script(request, prompts[0], budgets[0], constraints)
        jumps = self._may_jump(sampling, constraints)
        readers = []
        for index, (which, sample) in enumerate(product(range(len(prompts)), range(generation.n))):
            tokens, budget = prompts[which].tokens, budgets[which]
            closing = budget if request.on_length == "close" and constraints else None
            try:
                matcher = ReplyMatcher(script, constraints, vocabulary, closing, track=jumps)
            except BudgetError as error:
                rule = f"the budget is {budget} tokens, but {error}"
                raise field_error("invalid_value", generation.budget_param, rule) from None
            readers.append(Reader(index, matcher, vocabulary, sampling, budget))
            if jumps:
                readers[-1].jump()  # the opening run, which joins the prompt
            order = Order(f"{name}-{index}", script, closing, len(tokens), [])
            decoding = Decoding(
                self.engine,
                tokens,
                order,
                self._sampling(sampling, sample, script),
                readers[-1],
                progress.set,
            )
            tasks.append(asyncio.create_task(decoding.run(self._ledger if jumps else None)))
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

    def _may_jump(self, sampling: Sampling, constraints: Mapping[str, Constraint]) -> bool:
        """A forced token has no logprob, and a jump hides earlier output from the penalties."""
        return (
            self._settings.jump_forward
            and sampling.logprobs is None
            and not (sampling.frequency_penalty or sampling.presence_penalty)
            and any(constraint.grammar.has_fixed_text for constraint in constraints.values())
        )

    def _sampling(self, sampling: Sampling, sample: int, script: Script) -> dict[str, Any]:
        given = {
            name: value for name in _DEFAULTED if (value := getattr(sampling, name)) is not None
        }
        if (
            given.get("top_p") == 0
        ):  # OpenAI allows it and vLLM does not: only the likeliest is left
            given |= {"top_p": 1.0, "top_k": 1}
        if sampling.seed is not None:
            given["seed"] = (sampling.seed + sample) % 2**63  # -1 would mean no seed
        if script.is_plain:
            given["stop_token_ids"] = list(sampling.stop_token_ids)
        return (
            self._defaults
            | given
            | {
                "frequency_penalty": sampling.frequency_penalty,
                "presence_penalty": sampling.presence_penalty,
                "logit_bias": sampling.logit_bias or None,
                "logprobs": sampling.logprobs,
                "min_tokens": sampling.min_tokens,
                "ignore_eos": sampling.ignore_eos,
                "detokenize": False,
                "output_kind": RequestOutputKind.DELTA,
                "skip_clone": True,
            }
        )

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
                gap = min(GAP_PER_STREAM * self._requests, self._settings.stream_gap_ms / 1000)
                await asyncio.wait([everything], timeout=gap if is_stream else None)
        everything.result()
        yield [*_deltas(readers), *(reader.finish() for reader in readers)]


def _deltas(readers: list[Reader]) -> list[Event]:
    return [delta for reader in readers for delta in reader.take()]


def _wake(progress: asyncio.Event, everything: asyncio.Future[Any]) -> None:
    everything.exception()  # retrieved, for when the request has gone
    progress.set()
