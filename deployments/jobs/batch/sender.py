"""Sends a job's rows concurrently, retries those that fail, and writes each row's final result."""

import asyncio
import random
import time
from collections.abc import AsyncIterator

from deployments.jobs.batch.client import Attempt, AttemptOutcome, BatchClient
from deployments.jobs.batch.concurrency_limiter import ConcurrencyLimiter
from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.batch.output_file import OutputFile
from deployments.jobs.batch.progress import JobProgress
from deployments.jobs.batch.row_ids import id_of_custom_id
from deployments.jobs.batch.rows import RequestRow

MAX_PENDING_BYTES = 256 << 20  # The total size of the rows that are in flight or await a retry.
# A row's error is final once this many of its retries have failed while its model was healthy.
MAX_FAILED_RETRIES = 3
INITIAL_BACKOFF_S = 0.5
MAX_BACKOFF_S = 30


class RowSender:
    def __init__(
        self,
        client: BatchClient,
        limiter: ConcurrencyLimiter,
        output: OutputFile,
        progress: JobProgress,
        patience_s: float,
    ) -> None:
        self._client = client
        self._limiter = limiter
        self._output = output
        self._progress = progress
        self._patience_s = patience_s
        self._server_failing_since: float | None = None
        self._pending_bytes = 0
        self._row_finished = asyncio.Event()

    async def send_all(
        self, first_window: list[RequestRow], later_windows: AsyncIterator[list[RequestRow]]
    ) -> None:
        """Sends every row, and returns when each has its line in the output.

        It reads the next window while it sends the current one, so that the server stays busy.
        """

        async def read_next_window() -> list[RequestRow]:
            return await anext(later_windows, [])

        window = first_window
        async with asyncio.TaskGroup() as tasks:
            while window:
                next_window = tasks.create_task(read_next_window())
                window.reverse()
                while window:  # Popping lets each row's memory be freed once it is answered.
                    row = window.pop()
                    await self._wait_for_capacity(row)
                    tasks.create_task(self._send_with_retries(row))
                window = await next_window

    async def _wait_for_capacity(self, row: RequestRow) -> None:
        """Reserves memory for the row, and a slot in the concurrency limiter."""
        while self._pending_bytes >= MAX_PENDING_BYTES:
            self._row_finished.clear()
            await self._row_finished.wait()
        await self._limiter.acquire()
        self._pending_bytes += row.size_bytes

    async def _send_with_retries(self, row: RequestRow) -> None:
        """Sends a row until its result is final, and writes that result.

        The row holds a slot in the limiter on entry. It gives the slot up while it waits to retry.
        """
        backoff_s = INITIAL_BACKOFF_S
        had_ambiguous_failure = False
        failed_retries = 0
        while (attempt := await self._client.send(row)).outcome is not AttemptOutcome.FINAL:
            is_ambiguous = attempt.outcome is AttemptOutcome.AMBIGUOUS_FAILURE
            if is_ambiguous:
                if had_ambiguous_failure and await self._client.is_model_healthy(row):
                    failed_retries += 1
                had_ambiguous_failure = True
                if failed_retries == MAX_FAILED_RETRIES:
                    break
            self._record_retry(attempt)
            delay_s = max(attempt.retry_after_s, backoff_s) * random.uniform(1, 1.25)
            if is_ambiguous:
                self._limiter.release_failed(delay_s)
            else:
                self._limiter.release_refused(attempt.retry_after_s or INITIAL_BACKOFF_S)
            await asyncio.sleep(delay_s)
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
            await self._limiter.acquire()
        self._limiter.release_answered()
        self._record_result(row, attempt)

    def _record_retry(self, attempt: Attempt) -> None:
        """Counts a retry, and raises JobError if the server has been failing for `patience_s`.

        A server that is only busy is not failing, and the job waits for it without a limit.
        """
        assert attempt.error
        self._progress.retries += 1
        self._progress.last_retry_error = attempt.error
        now = time.monotonic()
        if attempt.outcome is AttemptOutcome.SERVER_BUSY:
            self._server_failing_since = None
        elif self._server_failing_since is None:
            self._server_failing_since = now
        elif (failing_s := now - self._server_failing_since) >= self._patience_s:
            raise JobError(
                f"{self._client.url} has answered no row for {failing_s:.0f} s. "
                f"Its last error: {printable_excerpt(attempt.error.message)}"
            )

    def _record_result(self, row: RequestRow, attempt: Attempt) -> None:
        row_id, progress = id_of_custom_id(row.custom_id), self._progress
        self._output.write_line(row_id, row, attempt.response, attempt.error)
        if attempt.error:
            progress.add_failure(attempt.error)
        else:
            progress.succeeded += 1
        progress.prompt_tokens += attempt.prompt_tokens
        progress.output_tokens += attempt.output_tokens
        progress.bytes_answered += row.size_bytes
        progress.last_retry_error = None
        self._server_failing_since = None
        self._pending_bytes -= row.size_bytes
        self._row_finished.set()
