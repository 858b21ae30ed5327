"""The rows that are still to be sent, in windows that are grouped by schema."""

import time
from collections.abc import AsyncIterator, Iterable
from itertools import chain

from deployments.jobs.batch.completed_rows import (
    CompletedRows,
    id_of_custom_id,
    id_of_line,
    id_of_repeat,
)
from deployments.jobs.batch.errors import JobError, excerpt
from deployments.jobs.batch.lines import Line, read_lines
from deployments.jobs.batch.output import Output
from deployments.jobs.batch.progress import Tally
from deployments.jobs.batch.rows import BadRow, Row, duplicate, parse

WINDOW_ROWS = 8192
WINDOW_BYTES = 8 << 20
WINDOW_SECONDS = 1  # that a row waits for a slow pipe to fill its window


class Window:
    """All of it is sent before any of the next, so grouping cannot starve a rare schema."""

    def __init__(self) -> None:
        self._groups: dict[int, list[Row]] = {}
        self._count = self._size = 0
        self._opened = 0.0

    def add(self, row: Row) -> None:
        self._opened = self._opened or time.monotonic()
        self._groups.setdefault(row.group, []).append(row)
        self._count += 1
        self._size += row.size

    @property
    def is_full(self) -> bool:
        return self._count >= WINDOW_ROWS or self._size >= WINDOW_BYTES

    @property
    def is_overdue(self) -> bool:
        return self._count > 0 and time.monotonic() > self._opened + WINDOW_SECONDS

    def rows(self) -> list[Row]:
        return list(chain.from_iterable(self._groups.values()))


class Backlog:
    """Skips the rows that the output has, and writes the lines of those that cannot be sent."""

    def __init__(
        self, descriptor: int, ledger: CompletedRows, output: Output, tally: Tally
    ) -> None:
        self._chunks, self._ledger = read_lines(descriptor), ledger
        self._output, self._tally = output, tally
        self._first_changed = ""  # that row's line number and `custom_id`, for a message

    async def compare(self, redo_changed: bool) -> None:
        """Reads on until each row that the output has is compared with what it asked then.

        It sends and writes nothing. Raises JobError if a row has changed, unless `redo_changed`.
        """
        while self._ledger.uncompared and (lines := await anext(self._chunks, None)) is not None:
            for row_id, row in filter(None, map(self._if_unanswered, lines)):
                self._ledger.hold(row_id, row)
        if self._tally.changed and not redo_changed:
            raise JobError(
                f"{self._output.path} holds answers to other requests under "
                f"{self._tally.changed:,} of the input's ids, and was left as it is. The first is "
                f"{self._first_changed}. Pass --redo-changed to replace those answers, or name "
                "another output"
            )

    async def windows(self) -> AsyncIterator[list[Row]]:
        window = Window()
        async for rows in self._unanswered():
            for row_id, row in rows:
                if isinstance(row, Row):
                    window.add(row)
                else:
                    self._output.write(row_id, row, None, row.error)
                    self._tally.fail(row.error)
                if window.is_full:
                    yield window.rows()
                    window = Window()
            if window.is_overdue:
                yield window.rows()
                window = Window()
        if last := window.rows():
            yield last

    async def _unanswered(self) -> AsyncIterator[Iterable[tuple[str, Row | BadRow]]]:
        """The rows that `compare` has read, then the rest of the input."""
        yield self._ledger.held()
        async for lines in self._chunks:
            yield filter(None, map(self._if_unanswered, lines))

    def _if_unanswered(self, line: Line) -> tuple[str, Row | BadRow] | None:
        """The line's row with its id, unless the output has the answer to what it asks."""
        if not line.text:
            self._tally.bytes_skipped += line.size
            return None
        row = parse(line)
        row_id = id_of_custom_id(row.custom_id) if row.custom_id else id_of_line(line.text)
        entry = self._ledger.note_input(row_id)
        if entry.occurrence > 1:
            row_id = id_of_repeat(row_id, entry.occurrence)
            entry = self._ledger.note_input(row_id)
            row = duplicate(line, row.custom_id) if row.custom_id else row
        if entry.request_sha256 not in (None, row.request_sha256):
            self._ledger.note_changed(row_id)
            self._tally.changed += 1
            if not self._first_changed:
                self._first_changed = f"'{excerpt(row.custom_id or row_id)}', on line {line.number}"
        elif entry.succeeded is not None:
            self._tally.done_before += 1
            self._tally.failed_before += not entry.succeeded
            self._tally.bytes_skipped += line.size
            return None
        if isinstance(row, BadRow):
            self._tally.bytes_skipped += line.size
        return row_id, row
