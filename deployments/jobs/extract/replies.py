"""Finds replies in a batch job's output by their `custom_id`, in bounded memory."""

import sqlite3
from pathlib import Path
from typing import Any

import msgspec

BatchLine = dict[str, Any]  # A line of the output, as docs/batch.md describes it.


class _LineId(msgspec.Struct):
    custom_id: str | None


class ReplyIndex:
    """Keeps the offset of each line in a temporary SQLite file."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE lines (id TEXT PRIMARY KEY, offset INT)")
        self._indexed_bytes = 0

    def read_new_lines(self) -> None:
        self._file.seek(self._indexed_bytes)
        for line in self._file:
            if line.strip():
                entry = msgspec.json.decode(line, type=_LineId).custom_id, self._indexed_bytes
                self._database.execute("REPLACE INTO lines VALUES (?, ?)", entry)
            self._indexed_bytes += len(line)

    def find(self, custom_id: str) -> BatchLine | None:
        query = "SELECT offset FROM lines WHERE id = ? AND offset IS NOT NULL"
        if not (found := self._database.execute(query, (custom_id,)).fetchone()):
            return None
        self._file.seek(found[0])
        return msgspec.json.decode(self._file.readline())

    def reserve(self, custom_id: str) -> bool:
        """Returns True only the first time for an id, so that equal texts are sent once."""
        query = "INSERT OR IGNORE INTO lines VALUES (?, NULL)"
        return self._database.execute(query, (custom_id,)).rowcount == 1

    def close(self) -> None:
        self._file.close()
        self._database.close()
