"""When a request's text leaves the replica. Every message costs each tier CPU time."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from deployments.protocol.events import Event
from deployments.replica.output.output_processor import OutputProcessor

GAP_PER_STREAM = 0.016  # seconds, so that a replica sends about 60 messages a second in all
UNWATCHED_TOKENS = 32  # in one output of the engine, when nobody is waiting for each
STREAMED_TOKENS = 8  # the most in one output for a stream
ENGINES_SHARE = 0.5  # of a stream's gap, for which vLLM may gather its tokens


class StreamInterval(NamedTuple):
    """A stream's tokens are gathered twice: by vLLM for some steps, and then here."""

    tokens_per_output: int
    seconds_between_messages: float


def stream_pace(requests: int, longest_gap: float, step_seconds: float) -> StreamInterval:
    """The more requests a replica has, the longer each waits. A slow engine gathers nothing."""
    gap = min(GAP_PER_STREAM * requests, longest_gap)
    steps = min(int(ENGINES_SHARE * gap / step_seconds), STREAMED_TOKENS)
    return StreamInterval(max(steps, 1), gap)


class SequenceGroup:
    """One request's, while they are decoded."""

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

    def deltas(self) -> list[Event]:
        """What is new since the last call."""
        return [delta for each in self.processors for delta in each.take()]

    def finishes(self) -> Iterable[Event]:
        return (each.finish for each in self.processors)

    async def streamed(
        self, opening: list[Event], pace: Callable[[], StreamInterval]
    ) -> AsyncGenerator[list[Event], None]:
        """Until all have finished: the model's first text at once, and later text in batches."""
        everything = self._everything()
        if opening:
            yield opening
        while not everything.done():
            await self._progress.wait()
            self._progress.clear()
            if not everything.done() and (deltas := self.deltas()):
                yield deltas
                await asyncio.wait([everything], timeout=pace().seconds_between_messages)
        everything.result()

    async def finished(self, has_text: bool) -> float:
        """Waits for all. Returns how many seconds ago a stream would have had its first text."""
        everything = self._everything()
        if not has_text:
            await self._progress.wait()
        first_text = time.monotonic()
        await everything
        return time.monotonic() - first_text

    def _everything(self) -> asyncio.Future[Any]:
        everything = asyncio.gather(*self._tasks)
        everything.add_done_callback(self._wake)
        return everything

    def _wake(self, everything: asyncio.Future[Any]) -> None:
        everything.exception()  # retrieved, for when the request has gone
        self._progress.set()
