"""Drives the engine for one choice, and hands its tokens to what follows them."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, aclosing
from functools import partial
from itertools import count

from vllm import SamplingParams

from deployments.protocol.errors import ApiError
from deployments.replica.engine.engine import Engine, EnginePrompt
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.engine.sampling_params import probe_params
from deployments.replica.offload import offload, offload_if
from deployments.replica.output.conflict_review import ConflictReviewer, RequestFacts, Restart
from deployments.replica.output.output_processor import OutputProcessor, Sequence
from deployments.replica.output.plan import ReplyPlan
from processors.reply.tokens import SampledToken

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
        params_after: Callable[[str, list[int], Restart | None], SamplingParams],
        sequence: OutputProcessor,
        plan: ReplyPlan,
        facts: RequestFacts,
    ) -> None:
        """A revision or a rewrite ends one run of the engine, and the next goes on from there."""
        names = (f"{name}.{number}" for number in count())
        reviewer = ConflictReviewer(plan, facts, prompt, partial(self._probe, names))
        restart = None
        while not sequence.is_finished:
            run_name = next(names)
            params = params_after(run_name, sequence.tokens, restart)
            restart = await self._run(run_name, prompt, params, sequence, reviewer)
            if restart and restart.prompt is None:
                sequence.break_off()
            prompt = (restart and restart.prompt) or prompt
        if isinstance(sequence, Sequence) and (sequence.rates or sequence.is_edited):
            async with self._turn:
                await offload(sequence.conclude)
        else:
            sequence.conclude()
        sequence.finish = reviewer.reported_in(sequence.finish)

    async def _run(
        self,
        name: str,
        prompt: EnginePrompt,
        params: SamplingParams,
        sequence: OutputProcessor,
        reviewer: ConflictReviewer,
    ) -> Restart | None:
        outputs = self._engine.generate(prompt, params, name)
        async with aclosing(outputs), AsyncExitStack() as until_first_output:
            if len(sequence.tokens) > LONG_START:
                await until_first_output.enter_async_context(self._long_starts)
            async for output in outputs:
                await until_first_output.aclose()
                if sequence.cached_tokens is None:
                    sequence.cached_tokens = output.cached_tokens
                # What comes before a conflict is read first, as a revision there would undo it.
                for conflict in output.conflicts:
                    before, output = output.split(max(0, conflict.start - len(sequence.tokens)))
                    if await self._receive(sequence, before):
                        return None
                    passed_on = len(sequence.tokens)
                    tokens = (sequence.tokens + output.tokens)[: conflict.end]
                    if restart := await reviewer.review(conflict, tokens, passed_on):
                        kept, _ = output.split(max(0, restart.kept - passed_on))
                        return None if await self._receive(sequence, kept) else restart
                if await self._receive(sequence, output):
                    return None
                if output.finish_reason == "length":  # A rewrite's notes have filled the context.
                    sequence.break_off()
                    return None
                self._on_progress()
        raise ApiError("internal_error", "The engine ended the reply without a cause.")

    async def _probe(
        self,
        names: Iterator[str],
        prompt: EnginePrompt,
        head: list[int],
        receive: Callable[[list[SampledToken]], bool],
    ) -> None:
        name, ids = next(names), prompt.input["prompt_token_ids"] + head
        extended = prompt._replace(input=prompt.input | {"prompt_token_ids": ids})
        params = probe_params(name, self._engine.config)
        async with aclosing(self._engine.generate(extended, params, name)) as outputs:
            async for output in outputs:
                if receive(output.reported):
                    return

    async def _receive(self, sequence: OutputProcessor, output: EngineOutput) -> bool:
        """Returns whether this run of the engine is over."""
        is_long = len(output.reported) > TOKENS_IN_A_TURN
        if isinstance(sequence, Sequence) and (sequence.revises or is_long):
            return await self._receive_in_turns(sequence, output)
        return sequence.receive(output)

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
