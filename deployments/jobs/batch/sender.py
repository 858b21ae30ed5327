"""Keeps the server full, and sees each row through to its line in the output."""

import asyncio
import random
import time
from collections.abc import AsyncIterator

from deployments.jobs.batch.client import Attempt, Client, Verdict
from deployments.jobs.batch.completed_rows import id_of_custom_id
from deployments.jobs.batch.errors import JobError, excerpt
from deployments.jobs.batch.output import Output
from deployments.jobs.batch.progress import Tally
from deployments.jobs.batch.rows import Row
from deployments.jobs.batch.throttle import Throttle

MAX_OPEN_BYTES = 256 << 20  # of rows that are in flight, or wait to be sent again
STRIKES = 3  # failures of a row on a server that works, which make its error final
FIRST_WAIT, LONGEST_WAIT = 0.5, 30  # seconds


class Sender:
    def __init__(
        self, client: Client, throttle: Throttle, output: Output, tally: Tally, patience: float
    ) -> None:
        self._client, self._throttle, self._output, self._tally = client, throttle, output, tally
        self._patience = patience
        self._failing_since: float | None = None
        self._open_bytes = 0
        self._row_closed = asyncio.Event()

    async def send_all(self, window: list[Row], later: AsyncIterator[list[Row]]) -> None:
        """Reads the next window while it sends one, so that the server never waits for it."""

        async def read_next() -> list[Row]:
            return await anext(later, [])

        async with asyncio.TaskGroup() as tasks:
            while window:
                following = tasks.create_task(read_next())
                window.reverse()
                while window:  # it lets go of each row as that is sent
                    row = window.pop()
                    await self._open(row)
                    tasks.create_task(self._see_through(row))
                window = await following

    async def _open(self, row: Row) -> None:
        while self._open_bytes >= MAX_OPEN_BYTES:
            self._row_closed.clear()
            await self._row_closed.wait()
        await self._throttle.acquire()
        self._open_bytes += row.size

    async def _see_through(self, row: Row) -> None:
        """Starts with a place in the throttle. It gives that up while it waits to try again."""
        backoff, strikes, has_failed = FIRST_WAIT, 0, False
        while (attempt := await self._client.send(row)).verdict is not Verdict.FINAL:
            if attempt.verdict is Verdict.UNCLEAR:
                strikes += has_failed and await self._client.works_without(row)
                has_failed = True
                if strikes == STRIKES:
                    break
            self._note_trouble(attempt)
            wait = max(attempt.retry_after, backoff) * random.uniform(1, 1.25)
            if attempt.verdict is Verdict.UNCLEAR:
                self._throttle.failed(wait)
            else:
                self._throttle.refused(attempt.retry_after or FIRST_WAIT)
            await asyncio.sleep(wait)
            backoff = min(2 * backoff, LONGEST_WAIT)
            await self._throttle.acquire()
        self._throttle.answered()
        self._record(row, attempt)

    def _note_trouble(self, attempt: Attempt) -> None:
        """A busy server is waited for without end, and one that fails only so long."""
        assert attempt.error
        self._tally.retries += 1
        self._tally.trouble = attempt.error
        now = time.monotonic()
        if attempt.verdict is Verdict.BUSY:
            self._failing_since = None
        elif self._failing_since is None:
            self._failing_since = now
        elif now - self._failing_since >= self._patience:
            raise JobError(
                f"{self._client.url} has answered no row for {now - self._failing_since:.0f} s. "
                f"Its last error: {excerpt(attempt.error.message)}"
            )

    def _record(self, row: Row, attempt: Attempt) -> None:
        row_id, tally = id_of_custom_id(row.custom_id), self._tally
        self._output.write(row_id, row, attempt.response, attempt.error)
        if attempt.error:
            tally.fail(attempt.error)
        else:
            tally.succeeded += 1
        tally.prompt_tokens += attempt.prompt_tokens
        tally.output_tokens += attempt.output_tokens
        tally.bytes_answered += row.size
        tally.trouble = self._failing_since = None
        self._open_bytes -= row.size
        self._row_closed.set()
