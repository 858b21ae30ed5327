"""Which rows have a line in the output. A row's id does not depend on its place in the input."""

import hashlib
import pickle
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from deployments.jobs.batch.rows import BadRow, Row


def id_of_custom_id(custom_id: str) -> str:
    return _id(b"custom_id", custom_id.encode())


def id_of_line(text: bytes) -> str:
    """For a row with no usable `custom_id`."""
    return _id(b"line", text)


def id_of_repeat(first_id: str, occurrence: int) -> str:
    """For the second row with one id, the third, and so on."""
    return _id(b"repeat", f"{first_id} {occurrence}".encode())


def _id(kind: bytes, content: bytes) -> str:
    return "batch_req_" + hashlib.sha256(kind + b" " + content).hexdigest()[:32]


class Entry(NamedTuple):
    """What is known of one id."""

    occurrence: int  # how often the input has had it so far
    succeeded: bool | None  # None if the output has no line for it
    request_sha256: str | None  # None if its line does not say what was asked


class CompletedRows:
    """In a temporary file, so that memory does not grow with the number of rows either."""

    def __init__(self) -> None:
        self.uncompared = 0  # output lines that say what was asked, and whose row is still unread
        self._database = sqlite3.connect("")
        self._database.executescript(
            "CREATE TABLE ids (id TEXT PRIMARY KEY, seen INT, succeeded INT, request TEXT) "
            "WITHOUT ROWID;"
            "CREATE TABLE changed (id TEXT PRIMARY KEY) WITHOUT ROWID;"
            "CREATE TABLE held (row BLOB);"
        )

    def note_output(self, row_id: str, succeeded: bool, request_sha256: str | None) -> None:
        added = self._database.execute(
            "INSERT OR IGNORE INTO ids VALUES (?, 0, ?, ?)", (row_id, succeeded, request_sha256)
        )
        if request_sha256:
            self.uncompared += added.rowcount

    def note_input(self, row_id: str) -> Entry:
        found = self._database.execute(
            "INSERT INTO ids VALUES (?, 1, NULL, NULL) ON CONFLICT DO UPDATE SET seen = seen + 1 "
            "RETURNING seen, succeeded, request",
            (row_id,),
        )
        entry = Entry(*found.fetchone())
        if entry.request_sha256 and entry.occurrence == 1:
            self.uncompared -= 1
        return entry

    def note_changed(self, row_id: str) -> None:
        self._database.execute("INSERT INTO changed VALUES (?)", (row_id,))

    def is_changed(self, row_id: str) -> bool:
        found = self._database.execute("SELECT 1 FROM changed WHERE id = ?", (row_id,))
        return found.fetchone() is not None

    def hold(self, row_id: str, row: Row | BadRow) -> None:
        """Keeps a row that was read too early to be sent. A pipe cannot be read again."""
        self._database.execute("INSERT INTO held VALUES (?)", (pickle.dumps((row_id, row)),))

    def held(self) -> Iterator[tuple[str, Row | BadRow]]:
        for (data,) in self._database.execute("SELECT row FROM held ORDER BY rowid"):
            yield pickle.loads(data)

    def close(self) -> None:
        self._database.close()
