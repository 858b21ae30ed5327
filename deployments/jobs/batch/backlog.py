"""Reads the rows that still have to be sent, and orders them so that equal schemas are adjacent."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import chain

from deployments.jobs.batch.completed_rows import CompletedRows
from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.batch.line_reader import InputLine, read_lines
from deployments.jobs.batch.output_file import OutputFile
from deployments.jobs.batch.progress import JobProgress
from deployments.jobs.batch.row_ids import id_of_custom_id, id_of_line, id_of_repeat
from deployments.jobs.batch.rows import InvalidRow, RequestRow, duplicate_id_row, parse_row

WINDOW_MAX_ROWS = 8192
WINDOW_MAX_BYTES = 8 << 20
WINDOW_MAX_WAIT_S = 1  # How long a row waits for a slow pipe to fill the rest of its window.

_RowWithId = tuple[str, RequestRow | InvalidRow]


class _RowWindow:
    """Consecutive input rows, reordered so that those with one model and schema are sent together.

    They then find their grammar and their prefix in the server's caches. A whole window is sent
    before the next one starts, so a row with a rare schema waits for one window at most.
    """

    def __init__(self) -> None:
        self._groups: dict[int, list[RequestRow]] = {}
        self._row_count = 0
        self._size_bytes = 0
        self._first_row_at = 0.0

    def add(self, row: RequestRow) -> None:
        if not self._row_count:
            self._first_row_at = time.monotonic()
        self._groups.setdefault(row.group_key, []).append(row)
        self._row_count += 1
        self._size_bytes += row.size_bytes

    @property
    def is_full(self) -> bool:
        return self._row_count >= WINDOW_MAX_ROWS or self._size_bytes >= WINDOW_MAX_BYTES

    @property
    def is_overdue(self) -> bool:
        return self._row_count > 0 and time.monotonic() > self._first_row_at + WINDOW_MAX_WAIT_S

    def grouped_rows(self) -> list[RequestRow]:
        return list(chain.from_iterable(self._groups.values()))


class Backlog:
    """The input rows that the output does not answer yet.

    A job calls `find_changed_rows` once, and then iterates over `windows`.
    """

    def __init__(
        self,
        input_descriptor: int,
        completed: CompletedRows,
        output: OutputFile,
        progress: JobProgress,
    ) -> None:
        self._line_chunks = read_lines(input_descriptor)
        self._completed = completed
        self._output = output
        self._progress = progress
        self._first_changed_row = ""  # Its id and line number, as the error message shows them.

    async def find_changed_rows(self, redo_changed: bool) -> None:
        """Reads the input until each answer in the output has been compared with its row's request.

        It sends and writes nothing. Raises JobError if a row has changed, unless `redo_changed`.
        """
        while self._completed.uncompared_count:
            if (lines := await anext(self._line_chunks, None)) is None:
                break
            for row_id, row in self._unanswered_rows(lines):
                self._completed.defer_row(row_id, row)
        if self._progress.changed and not redo_changed:
            raise JobError(
                f"{self._output.path} holds answers to other requests under "
                f"{self._progress.changed:,} of the input's ids, and was left as it is. "
                f"The first is {self._first_changed_row}. "
                "Pass --redo-changed to replace those answers, or name another output"
            )

    async def windows(self) -> AsyncIterator[list[RequestRow]]:
        """Yields the rows to send, a window at a time, and writes the errors of invalid rows."""
        window = _RowWindow()
        async for rows in self._unanswered_chunks():
            for row_id, row in rows:
                if isinstance(row, RequestRow):
                    window.add(row)
                else:
                    self._output.write_line(row_id, row, response=None, error=row.error)
                    self._progress.add_failure(row.error)
                if window.is_full:
                    yield window.grouped_rows()
                    window = _RowWindow()
            if window.is_overdue:
                yield window.grouped_rows()
                window = _RowWindow()
        if last_rows := window.grouped_rows():
            yield last_rows

    async def _unanswered_chunks(self) -> AsyncIterator[Iterable[_RowWithId]]:
        """Yields the rows that `find_changed_rows` has read, and then the rest of the input."""
        yield self._completed.deferred_rows()
        async for lines in self._line_chunks:
            yield self._unanswered_rows(lines)

    def _unanswered_rows(self, lines: list[InputLine]) -> Iterator[_RowWithId]:
        for line in lines:
            if row_with_id := self._row_if_unanswered(line):
                yield row_with_id

    def _row_if_unanswered(self, line: InputLine) -> _RowWithId | None:
        """Parses a line. Returns None if it is blank, or if the output answers the same request."""
        progress = self._progress
        if not line.text:
            progress.bytes_skipped += line.size_bytes
            return None
        row = parse_row(line)
        row_id = id_of_custom_id(row.custom_id) if row.custom_id else id_of_line(line.text)
        status = self._completed.add_input_row(row_id)
        if status.input_occurrences > 1:
            row_id = id_of_repeat(row_id, status.input_occurrences)
            status = self._completed.add_input_row(row_id)
            if row.custom_id:
                row = duplicate_id_row(line, row.custom_id)
        if status.request_sha256 not in (None, row.request_sha256):
            self._completed.mark_changed(row_id)
            progress.changed += 1
            if not self._first_changed_row:
                shown_id = printable_excerpt(row.custom_id or row_id)
                self._first_changed_row = f"'{shown_id}', on line {line.number}"
        elif status.succeeded is not None:
            progress.done_before += 1
            if not status.succeeded:
                progress.failed_before += 1
            progress.bytes_skipped += line.size_bytes
            return None
        if isinstance(row, InvalidRow):
            progress.bytes_skipped += line.size_bytes
        return row_id, row
