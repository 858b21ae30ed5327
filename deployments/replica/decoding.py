"""Runs the engine for each choice, and hands the tokens to the choice's output processor.

A *run* is one request to the engine. A backtrack, a rewrite or a debiased choice ends a run, and
the next run continues from the tokens that were kept.
"""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from functools import partial
from itertools import count

from vllm import SamplingParams

from deployments.protocol.errors import ApiError
from deployments.replica.engine.engine import Engine, EnginePrompt
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.labels.choice_rating import ChoiceRater
from deployments.replica.labels.chooser import LabelChooser
from deployments.replica.offload import offload, offload_if
from deployments.replica.output.output_processor import OutputProcessor, ParsingProcessor
from deployments.replica.output.plan import ReplyPlan
from deployments.replica.output.review.context import ReviewContext
from deployments.replica.output.review.probe import Prober
from deployments.replica.output.review.reviewer import ConflictReviewer, Restart

CHUNK_TOKENS = 32  # A choice reads so many tokens before the event loop serves others.
# Between two of its steps, the engine hashes and replays the tokens that a run starts from. So only
# a few of a request's runs that start from many tokens are sent to it at a time.
LONG_START_TOKENS = 256
LONG_STARTS_AT_ONCE = 8


class Decoder:
    """Decodes the choices of one request.

    They do their long work one at a time, so that a large `n` takes no more of the replica.
    """

    def __init__(self, engine: Engine, on_progress: Callable[[], None]) -> None:
        self._engine, self._on_progress = engine, on_progress
        self._long_work = asyncio.Lock()
        self._long_starts = asyncio.Semaphore(LONG_STARTS_AT_ONCE)

    async def decode(
        self,
        *,
        name: str,
        prompt: EnginePrompt,
        params_for_run: Callable[[str, list[int], Restart | None], SamplingParams],
        processor: OutputProcessor,
        plan: ReplyPlan,
        context: ReviewContext,
        chooser: LabelChooser | None,
        rater: ChoiceRater | None,
    ) -> None:
        """Runs the engine until one choice has ended, and sets `processor.finish`."""
        run_names = (f"{name}.{number}" for number in count())
        reviewer = ConflictReviewer(plan, context, prompt, Prober(self._engine, run_names))
        restart = None
        while not processor.is_finished:
            run_name = next(run_names)
            params = params_for_run(run_name, processor.tokens, restart)
            restart = await self._run(run_name, prompt, params, processor, reviewer, chooser)
            if restart and restart.prompt:
                prompt = restart.prompt
            elif restart:
                processor.truncate()
            elif (
                chooser and chooser.has_label_after(processor.tokens) and not processor.is_finished
            ):
                chosen = await chooser.choose(prompt, params.temperature, params.seed)
                await self._receive(processor, chosen)
                self._on_progress()
        if isinstance(processor, ParsingProcessor) and processor.is_slow_to_finalize:
            async with self._long_work:
                await offload(processor.finalize)
        else:
            processor.finalize()
        processor.finish = reviewer.with_findings(processor.finish)
        if chooser:
            processor.finish = chooser.with_probabilities(processor.finish, processor.tokens)
        if rater:
            processor.finish = await rater.with_shares(processor.finish, prompt, processor.tokens)

    async def _run(
        self,
        name: str,
        prompt: EnginePrompt,
        params: SamplingParams,
        processor: OutputProcessor,
        reviewer: ConflictReviewer,
        chooser: LabelChooser | None,
    ) -> Restart | None:
        """Follows one run to its end. Returns a `Restart` if the reviewer has ended it."""
        if chooser:
            await chooser.start_run(processor.tokens)
        outputs = self._engine.generate(prompt, params, name)
        async with aclosing(outputs), AsyncExitStack() as until_first_output:
            if len(processor.tokens) > LONG_START_TOKENS:
                await until_first_output.enter_async_context(self._long_starts)
            async for output in outputs:
                await until_first_output.aclose()
                if processor.cached_tokens is None:
                    processor.cached_tokens = output.cached_tokens
                if chooser:
                    output = await chooser.up_to_label(output)
                for conflict in output.conflicts:
                    # The tokens before a conflict are read first, as a backtrack there undoes it.
                    before, output = output.split(max(0, conflict.start - len(processor.tokens)))
                    if await self._receive(processor, before):
                        return None
                    committed = len(processor.tokens)
                    tokens = (processor.tokens + output.tokens)[: conflict.end]
                    if restart := await reviewer.review(conflict, tokens, committed):
                        kept, _ = output.split(max(0, restart.kept_tokens - committed))
                        return None if await self._receive(processor, kept) else restart
                if await self._receive(processor, output) or (chooser and chooser.is_at_label):
                    return None
                if output.finish_reason == "length":  # A rewrite's notes have filled the context.
                    processor.truncate()
                    return None
                self._on_progress()
        raise ApiError("internal_error", "The engine ended the reply without a cause.")

    async def _receive(self, processor: OutputProcessor, output: EngineOutput) -> bool:
        """Hands an output to the processor, and returns whether the run is over."""
        is_long = len(output.reported) > CHUNK_TOKENS
        if isinstance(processor, ParsingProcessor) and (processor.may_backtrack or is_long):
            return await self._receive_in_chunks(processor, output)
        return processor.receive(output)

    async def _receive_in_chunks(self, processor: ParsingProcessor, output: EngineOutput) -> bool:
        for start in range(0, len(output.reported), CHUNK_TOKENS):
            chunk = output._replace(reported=output.reported[start : start + CHUNK_TOKENS])
            async with self._long_work:
                processor.is_on_thread = processor.may_backtrack and processor.is_heavy
                receive = partial(processor.receive, chunk)
                is_over = await offload_if(processor.is_on_thread, receive)
                processor.is_on_thread = False
                await asyncio.sleep(0)
            if is_over:
                return True
        return False
