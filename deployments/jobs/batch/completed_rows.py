"""An index of the rows that the output already has, with which a job resumes."""

import pickle
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from deployments.jobs.batch.rows import InvalidRow, RequestRow


class RowStatus(NamedTuple):
    """What the input so far and the output say about one row id."""

    input_occurrences: int  # How many input rows have had this id, including the current one.
    succeeded: bool | None  # None if the output has no line with this id.
    request_sha256: str | None  # The request that the output's line answers, if it records one.


class CompletedRows:
    """Matches input rows with the output's lines, by row id.

    The index is a temporary SQLite file, so that memory does not grow with the number of rows.
    """

    def __init__(self) -> None:
        # The number of output lines that have a `request_sha256`, and whose input row has not been
        # read yet. While any is left, the rest of the input may hold a changed row.
        self.uncompared_count = 0
        self._database = sqlite3.connect("")
        self._database.executescript(
            "CREATE TABLE ids (id TEXT PRIMARY KEY, seen INT, succeeded INT, request TEXT) "
            "WITHOUT ROWID;"
            "CREATE TABLE changed (id TEXT PRIMARY KEY) WITHOUT ROWID;"
            "CREATE TABLE deferred (row BLOB);"
        )

    def add_output_line(self, row_id: str, succeeded: bool, request_sha256: str | None) -> None:
        inserted = self._database.execute(
            "INSERT OR IGNORE INTO ids VALUES (?, 0, ?, ?)", (row_id, succeeded, request_sha256)
        )
        if request_sha256:
            self.uncompared_count += inserted.rowcount

    def add_input_row(self, row_id: str) -> RowStatus:
        """Counts one more input row with this id, and returns what is known about the id."""
        cursor = self._database.execute(
            "INSERT INTO ids VALUES (?, 1, NULL, NULL) ON CONFLICT DO UPDATE SET seen = seen + 1 "
            "RETURNING seen, succeeded, request",
            (row_id,),
        )
        status = RowStatus(*cursor.fetchone())
        if status.request_sha256 and status.input_occurrences == 1:
            self.uncompared_count -= 1
        return status

    def mark_changed(self, row_id: str) -> None:
        """Records that the output's line for this id answers another request than the input's."""
        self._database.execute("INSERT INTO changed VALUES (?)", (row_id,))

    def is_changed(self, row_id: str) -> bool:
        cursor = self._database.execute("SELECT 1 FROM changed WHERE id = ?", (row_id,))
        return cursor.fetchone() is not None

    def defer_row(self, row_id: str, row: RequestRow | InvalidRow) -> None:
        """Stores an unanswered row that was read during the search for changed rows.

        Nothing may be sent until that search ends, and an input that is a pipe cannot be reread.
        """
        self._database.execute("INSERT INTO deferred VALUES (?)", (pickle.dumps((row_id, row)),))

    def deferred_rows(self) -> Iterator[tuple[str, RequestRow | InvalidRow]]:
        for (data,) in self._database.execute("SELECT row FROM deferred ORDER BY rowid"):
            yield pickle.loads(data)

    def close(self) -> None:
        self._database.close()
