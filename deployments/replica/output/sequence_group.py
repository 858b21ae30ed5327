"""Runs the choices of one request, and decides when their text leaves the replica.

Every message costs CPU time in each process on its way, so a busy replica sends text in batches.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from deployments.protocol.events import Event
from deployments.replica.output.output_processor import OutputProcessor

GAP_PER_STREAM_S = 0.016  # A replica then sends about 60 messages a second in all.
UNSTREAMED_TOKENS_PER_OUTPUT = 32
MAX_STREAMED_TOKENS_PER_OUTPUT = 8
ENGINE_SHARE_OF_GAP = 0.5  # vLLM may gather a stream's tokens for this part of its gap.


class StreamInterval(NamedTuple):
    """A stream's tokens are gathered twice: by vLLM for some steps, and then here."""

    tokens_per_output: int
    seconds_between_messages: float


def stream_interval(requests: int, longest_gap_s: float, step_s: float) -> StreamInterval:
    """Returns a stream's interval, which grows with the number of the replica's requests.

    An engine with slow steps yields each token by itself.
    """
    gap = min(GAP_PER_STREAM_S * requests, longest_gap_s)
    steps = min(int(ENGINE_SHARE_OF_GAP * gap / step_s), MAX_STREAMED_TOKENS_PER_OUTPUT)
    return StreamInterval(max(steps, 1), gap)


class SequenceGroup:
    """The choices of one request, while they are decoded."""

    def __init__(self) -> None:
        self.processors: list[OutputProcessor] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._progress = asyncio.Event()

    def add(self, processor: OutputProcessor, decoding: Coroutine[Any, Any, None]) -> None:
        self.processors.append(processor)
        self._tasks.append(asyncio.create_task(decoding))

    def note_progress(self) -> None:
        self._progress.set()

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def take_deltas(self) -> list[Event]:
        """Returns the deltas that are new since the last call."""
        return [delta for each in self.processors for delta in each.take()]

    def finishes(self) -> Iterable[Event]:
        return (each.finish for each in self.processors)

    async def stream(
        self, first_events: list[Event], interval: Callable[[], StreamInterval]
    ) -> AsyncGenerator[list[Event], None]:
        """Yields the first text at once and later text in batches, until all choices have ended."""
        all_choices = self._gather_choices()
        if first_events:
            yield first_events
        while not all_choices.done():
            await self._progress.wait()
            self._progress.clear()
            if not all_choices.done() and (deltas := self.take_deltas()):
                yield deltas
                await asyncio.wait([all_choices], timeout=interval().seconds_between_messages)
        all_choices.result()

    async def wait_until_finished(self, has_text: bool) -> float:
        """Waits for all choices. Returns how many seconds ago a stream would have had text."""
        all_choices = self._gather_choices()
        if not has_text:
            await self._progress.wait()
        first_text_time = time.monotonic()
        await all_choices
        return time.monotonic() - first_text_time

    def _gather_choices(self) -> asyncio.Future[Any]:
        all_choices = asyncio.gather(*self._tasks)
        all_choices.add_done_callback(self._on_all_done)
        return all_choices

    def _on_all_done(self, all_choices: asyncio.Future[Any]) -> None:
        all_choices.exception()  # Otherwise asyncio logs it, if the request has been cancelled.
        self._progress.set()
