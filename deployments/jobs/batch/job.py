"""One run: resume from the output, read what is missing, find the server, and send."""

import asyncio
import os
import shutil
import stat
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    aclosing,
    asynccontextmanager,
    closing,
    contextmanager,
)
from dataclasses import dataclass, field
from pathlib import Path

from deployments.jobs.batch.backlog import Backlog
from deployments.jobs.batch.client import Client
from deployments.jobs.batch.completed_rows import CompletedRows
from deployments.jobs.batch.errors import JobError, excerpt
from deployments.jobs.batch.output import Output
from deployments.jobs.batch.progress import Tally
from deployments.jobs.batch.rows import Row
from deployments.jobs.batch.sender import Sender
from deployments.jobs.batch.throttle import Throttle

SYNC_SECONDS = 1
TERMINAL_SECONDS, LOG_SECONDS = 1, 10  # between lines of progress
MISDIRECTED_ROWS = 100  # so many rows for unknown models, and none for a known one, stop a job

# Takes the model that the rows name, and gives a URL for as long as it is held.
Server = Callable[[str], AbstractAsyncContextManager[str]]


@dataclass
class Job:
    source: str  # a path, or - for standard input
    target: Path
    server: Server
    key: str | None
    max_concurrency: int
    patience: float
    retry_failed: bool
    redo_changed: bool
    tally: Tally = field(default_factory=Tally)

    async def run(self) -> None:
        """Raises JobError or OSError, alone or in a group. Cancelling it loses no written line."""
        with (
            self._input() as descriptor,
            closing(Output(self.target)) as output,
            closing(CompletedRows()) as ledger,
        ):
            throttle = Throttle(self.max_concurrency)
            backlog = Backlog(descriptor, ledger, output, self.tally)
            windows = backlog.windows()
            async with _beside(self._report(throttle)):
                await output.read(ledger, self.retry_failed)
                await backlog.compare(self.redo_changed)
                output.prepare(ledger.is_changed if self.tally.changed else None)
                first = await anext(windows, None)
            if not first:
                return
            ((model, _),) = Counter(row.model for row in first).most_common(1)
            async with self.server(model) as url, aclosing(Client(url, self.key)) as client:
                _check_models(first, await client.models())
                self.tally.started = time.monotonic()
                sender = Sender(client, throttle, output, self.tally, self.patience)
                chores = self._report(throttle), _keep_synced(output), throttle.watch_the_loop()
                async with _beside(*chores):
                    await sender.send_all(first, windows)

    async def _report(self, throttle: Throttle) -> None:
        is_terminal = sys.stderr.isatty()
        try:
            while True:
                await asyncio.sleep(TERMINAL_SECONDS if is_terminal else LOG_SECONDS)
                text = self.tally.progress(throttle.in_flight)
                if is_terminal:
                    _overwrite(text[: shutil.get_terminal_size().columns - 1])
                else:
                    print(text, file=sys.stderr)
        finally:
            if is_terminal:
                _overwrite("")

    @contextmanager
    def _input(self) -> Iterator[int]:
        # Without the flag, opening a named pipe would wait for its writer, deaf to Ctrl-C.
        descriptor = os.dup(0) if self.source == "-" else os.open(self.source, os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                raise JobError(f"{self.source} is a folder")
            if self.target.exists() and os.path.samestat(status, self.target.stat()):
                raise JobError(f"{self.target} is both the input and the output")
            self.tally.input_bytes = status.st_size
            yield descriptor
        finally:
            os.close(descriptor)


@asynccontextmanager
async def _beside(*chores: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Runs them for as long as the block does. If one fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(chore) for chore in chores]
        yield
        for task in tasks:
            task.cancel()


async def _keep_synced(output: Output) -> None:
    while True:
        await asyncio.sleep(SYNC_SECONDS)
        await asyncio.to_thread(output.sync)


def _check_models(rows: list[Row], served: list[str] | None) -> None:
    """A file that was written for another server would become nothing but errors."""
    if served and len(rows) >= MISDIRECTED_ROWS and not {"", *served} & {r.model for r in rows}:
        raise JobError(
            f"none of the next {len(rows):,} rows is for a model of this server. "
            f"The first asks for '{excerpt(rows[0].model)}', and it has {excerpt(str(served))}"
        )


def _overwrite(text: str) -> None:
    print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
