"""One run of a batch job: it reads the output, finds the rows that are missing, and sends them."""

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
from deployments.jobs.batch.client import BatchClient
from deployments.jobs.batch.completed_rows import CompletedRows
from deployments.jobs.batch.concurrency_limiter import ConcurrencyLimiter
from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.batch.output_file import OutputFile
from deployments.jobs.batch.progress import JobProgress
from deployments.jobs.batch.rows import RequestRow
from deployments.jobs.batch.sender import RowSender

FSYNC_INTERVAL_S = 1
TERMINAL_PROGRESS_INTERVAL_S = 1
LOG_PROGRESS_INTERVAL_S = 10  # This applies when standard error is not a terminal.
# A first window of at least this many rows stops the job if the server has none of their models.
WRONG_SERVER_MIN_ROWS = 100

# A function that takes the model that most rows name. It returns a context manager that gives a
# server's URL, and keeps that server available until it exits.
ServerProvider = Callable[[str], AbstractAsyncContextManager[str]]


@dataclass
class BatchJob:
    input_path: str  # `-` stands for standard input.
    output_path: Path
    provide_server: ServerProvider
    api_key: str | None
    max_concurrency: int
    patience_s: float  # How long the server may fail without answering any row.
    retry_failed: bool
    redo_changed: bool
    progress: JobProgress = field(default_factory=JobProgress)

    async def run(self) -> None:
        """Gives every input row a line in the output. Cancelling it loses no written line.

        Raises JobError, OSError or sqlite3.Error, alone or in an ExceptionGroup.
        """
        with (
            self._open_input() as input_descriptor,
            closing(OutputFile(self.output_path)) as output,
            closing(CompletedRows()) as completed,
        ):
            limiter = ConcurrencyLimiter(self.max_concurrency)
            backlog = Backlog(input_descriptor, completed, output, self.progress)
            windows = backlog.windows()
            async with _in_background(self._show_progress(limiter)):
                await output.read_completed_rows(completed, self.retry_failed)
                await backlog.find_changed_rows(self.redo_changed)
                output.remove_stale_lines(completed.is_changed if self.progress.changed else None)
                first_window = await anext(windows, None)
            if not first_window:
                return
            ((model, _),) = Counter(row.model for row in first_window).most_common(1)
            async with (
                self.provide_server(model) as url,
                aclosing(BatchClient(url, self.api_key)) as client,
            ):
                _check_models_are_served(first_window, await client.list_models())
                self.progress.started_at = time.monotonic()
                sender = RowSender(client, limiter, output, self.progress, self.patience_s)
                async with _in_background(
                    self._show_progress(limiter),
                    _fsync_periodically(output),
                    limiter.monitor_event_loop_lag(),
                ):
                    await sender.send_all(first_window, windows)

    async def _show_progress(self, limiter: ConcurrencyLimiter) -> None:
        is_terminal = sys.stderr.isatty()
        interval_s = TERMINAL_PROGRESS_INTERVAL_S if is_terminal else LOG_PROGRESS_INTERVAL_S
        try:
            while True:
                await asyncio.sleep(interval_s)
                text = self.progress.status_line(limiter.in_flight)
                if is_terminal:
                    _overwrite_terminal_line(text[: shutil.get_terminal_size().columns - 1])
                else:
                    print(text, file=sys.stderr)
        finally:
            if is_terminal:
                _overwrite_terminal_line("")

    @contextmanager
    def _open_input(self) -> Iterator[int]:
        path = self.input_path
        # Without O_NONBLOCK, opening a named pipe would wait for a writer and ignore Ctrl-C.
        descriptor = os.dup(0) if path == "-" else os.open(path, os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                raise JobError(f"{path} is a folder")
            if self.output_path.exists() and os.path.samestat(status, self.output_path.stat()):
                raise JobError(f"{self.output_path} is both the input and the output")
            self.progress.input_bytes = status.st_size
            yield descriptor
        finally:
            os.close(descriptor)


@asynccontextmanager
async def _in_background(*coroutines: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Runs the coroutines as tasks until the block ends. If one fails, the block fails too."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        yield
        for task in tasks:
            task.cancel()


async def _fsync_periodically(output: OutputFile) -> None:
    while True:
        await asyncio.sleep(FSYNC_INTERVAL_S)
        await asyncio.to_thread(output.fsync)


def _check_models_are_served(rows: list[RequestRow], served_models: list[str] | None) -> None:
    """Stops a job whose input was written for another server, and would yield only errors."""
    if not served_models or len(rows) < WRONG_SERVER_MIN_ROWS:
        return
    if all(row.model and row.model not in served_models for row in rows):
        raise JobError(
            f"none of the next {len(rows):,} rows is for a model of this server. "
            f"The first asks for '{printable_excerpt(rows[0].model)}', "
            f"and it has {printable_excerpt(str(served_models))}"
        )


def _overwrite_terminal_line(text: str) -> None:
    print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
