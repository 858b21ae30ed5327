"""The rows that are still to be sent, in windows that are grouped by schema."""

import time
from collections.abc import AsyncIterator
from itertools import chain

from deployments.batch.ledger import Ledger, id_of_custom_id, id_of_line, id_of_repeat
from deployments.batch.lines import Line, read_lines
from deployments.batch.output import Output
from deployments.batch.progress import Tally
from deployments.batch.rows import Row, duplicate, parse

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

    def __init__(self, descriptor: int, ledger: Ledger, output: Output, tally: Tally) -> None:
        self._descriptor, self._ledger = descriptor, ledger
        self._output, self._tally = output, tally

    async def windows(self) -> AsyncIterator[list[Row]]:
        window = Window()
        async for lines in read_lines(self._descriptor):
            for line in lines:
                if row := self._to_send(line):
                    window.add(row)
                else:
                    self._tally.bytes_skipped += line.size
                if window.is_full:
                    yield window.rows()
                    window = Window()
            if window.is_overdue:
                yield window.rows()
                window = Window()
        if rows := window.rows():
            yield rows

    def _to_send(self, line: Line) -> Row | None:
        if not line.text:
            return None
        row = parse(line)
        row_id = id_of_custom_id(row.custom_id) if row.custom_id else id_of_line(line.text)
        occurrence, succeeded = self._ledger.note_input(row_id)
        if occurrence > 1:
            row_id = id_of_repeat(row_id, occurrence)
            _, succeeded = self._ledger.note_input(row_id)
            row = duplicate(line, row.custom_id) if row.custom_id else row
        if succeeded is not None:
            self._tally.done_before += 1
            self._tally.failed_before += not succeeded
        elif isinstance(row, Row):
            return row
        else:
            self._output.write(row_id, row.custom_id, None, row.error)
            self._tally.fail(row.error)
        return None
