"""Which rows have a line in the output. A row's id does not depend on its place in the input."""

import hashlib
import sqlite3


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


class Ledger:
    """In a temporary file, so that memory does not grow with the number of rows either."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE ids (id TEXT PRIMARY KEY, seen INT, succeeded INT) WITHOUT ROWID"
        )

    def note_output(self, row_id: str, succeeded: bool) -> None:
        self._database.execute("INSERT OR IGNORE INTO ids VALUES (?, 0, ?)", (row_id, succeeded))

    def note_input(self, row_id: str) -> tuple[int, bool | None]:
        """How often the input has had this id now, and whether an earlier run succeeded with it.

        The second is None if the output has no line for it.
        """
        return self._database.execute(
            "INSERT INTO ids VALUES (?, 1, NULL) ON CONFLICT DO UPDATE SET seen = seen + 1 "
            "RETURNING seen, succeeded",
            (row_id,),
        ).fetchone()

    def close(self) -> None:
        self._database.close()
