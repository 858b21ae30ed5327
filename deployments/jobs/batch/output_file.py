"""A job's output file, which is also the only state that a job keeps between runs.

The format is stored data. docs/batch.md specifies it, and later releases must resume from it.
"""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from deployments.jobs.batch.completed_rows import CompletedRows
from deployments.jobs.batch.errors import JobError, RowError
from deployments.jobs.batch.line_reader import strip_line
from deployments.jobs.batch.row_ids import id_of_custom_id
from deployments.jobs.batch.rows import JSON_DECODE_ERRORS, InvalidRow, RequestRow

_LINE_PREFIX = b'{"id":"batch_req_'
# JSON allows these characters in a string, but `str.splitlines` and some editors end a line there.
_LINE_BREAK_ESCAPES = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}


class RowResponse(msgspec.Struct):
    """The `response` member of an output line."""

    status_code: int
    request_id: str
    body: msgspec.Raw  # JSON with no line break in it.


class _StoredResponse(msgspec.Struct):
    status_code: int


class _StoredLine(msgspec.Struct):
    """The members of an output line that resuming needs.

    All others are ignored, so that files from OpenAI and from later releases can be read too.
    """

    id: str
    custom_id: str | None
    response: _StoredResponse | None
    error: dict[str, msgspec.Raw] | None
    request_sha256: str | None = None  # Files from OpenAI and from release 0.1.0 lack this member.

    @property
    def row_id(self) -> str:
        """The id that we give this line's row. In a file from OpenAI, `id` holds another."""
        return self.id if self.custom_id is None else id_of_custom_id(self.custom_id)

    @property
    def succeeded(self) -> bool:
        return self.error is None and self.response is not None and self.response.status_code == 200


_decode_line = msgspec.json.Decoder(_StoredLine).decode


class OutputFile:
    """The open output, which stays locked until it is closed or the process dies.

    A job calls `read_completed_rows`, which changes nothing in the file, then `remove_stale_lines`,
    and then `write_line` for each row.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise JobError(f"{path} is not a regular file, which a job needs to resume from")
        self._file = _open_locked(path)
        self._intact_bytes = 0  # The size of the file without a half-written last line.
        self._has_failures_to_remove = False
        self._write_error: JobError | None = None

    async def read_completed_rows(self, completed: CompletedRows, retry_failed: bool) -> None:
        """Adds the file's lines to `completed`, except for error lines if `retry_failed`.

        Raises JobError if the file is not a batch output.
        """
        for index, (_, line) in enumerate(self._intact_lines()):
            if index % 1000 == 0:
                await asyncio.sleep(0)  # This lets the event loop handle Ctrl-C.
            if line.succeeded or not retry_failed:
                completed.add_output_line(line.row_id, line.succeeded, line.request_sha256)
            else:
                self._has_failures_to_remove = True

    def remove_stale_lines(self, is_changed: Callable[[str], bool] | None = None) -> None:
        """Removes a half-written last line, and the lines of rows that are to be done again.

        `is_changed` takes a row id. Afterwards the file is empty or ends with a newline.
        """

        def is_kept(line: _StoredLine) -> bool:
            if self._has_failures_to_remove and not line.succeeded:
                return False
            return not (is_changed and is_changed(line.row_id))

        with self._reporting_write_errors():
            if self._has_failures_to_remove or is_changed:
                self._rewrite(text for text, line in self._intact_lines() if is_kept(line))
            elif self._intact_bytes < self._file.seek(0, os.SEEK_END):
                self._file.truncate(self._intact_bytes)
            size = self._file.seek(0, os.SEEK_END)
            if size and os.pread(self._file.fileno(), 1, size - 1) != b"\n":
                self._file.write(b"\n")
                self._file.flush()

    def write_line(
        self,
        row_id: str,
        row: RequestRow | InvalidRow,
        response: RowResponse | None,
        error: RowError | None,
    ) -> None:
        if self._write_error:  # A line after a half-written one would make the file unreadable.
            raise self._write_error
        line = msgspec.json.encode(
            {
                "id": row_id,
                "custom_id": row.custom_id,
                "response": response,
                "error": error._asdict() if error else None,
                "request_sha256": row.request_sha256,
            }
        )
        if not line.isascii():
            for character, escape in _LINE_BREAK_ESCAPES.items():
                line = line.replace(character, escape)
        with self._reporting_write_errors():
            self._file.write(line + b"\n")
            self._file.flush()

    def fsync(self) -> None:
        with self._reporting_write_errors():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._reporting_write_errors(), self._file:
            self.fsync()

    @contextmanager
    def _reporting_write_errors(self) -> Iterator[None]:
        """Turns an OSError into a JobError that names the file, and blocks any further lines.

        The OSError of a failed write, as on a full disk, does not say which file it was.
        """
        try:
            yield
        except OSError as error:
            self._write_error = JobError(f"cannot write {self.path}: {error}")
            raise self._write_error from None

    def _intact_lines(self) -> Iterator[tuple[bytes, _StoredLine]]:
        """Yields each line but a half-written last one, raw and decoded. Sets `_intact_bytes`."""
        self._file.seek(0)
        self._intact_bytes = 0
        has_valid_line = False
        for number, text in enumerate(self._file, 1):
            if stripped := strip_line(text):
                try:
                    line = _decode_line(stripped)
                except JSON_DECODE_ERRORS as error:
                    if _is_half_written(text, follows_valid_line=has_valid_line):
                        return
                    raise JobError(
                        f"{self.path} is not a batch output, and was left as it is. "
                        f"Line {number}: {error}"
                    ) from None
                has_valid_line = True
                yield text, line
            self._intact_bytes += len(text)

    def _rewrite(self, lines: Iterator[bytes]) -> None:
        """Replaces the file's contents atomically, so a kill leaves the old file or the new one."""
        path = self.path.resolve()
        new_path = path.with_name(f".{path.name}.new")
        new_file = _open_locked(new_path)
        try:
            shutil.copymode(path, new_path)
            new_file.truncate(0)
            new_file.writelines(lines)
            new_file.flush()
            os.fsync(new_file.fileno())
            new_path.replace(path)
        except BaseException:
            new_path.unlink()
            with suppress(OSError):  # Closing the file tries the failed write again.
                new_file.close()
            raise
        self._file.close()
        self._file = new_file


def _is_half_written(text: bytes, follows_valid_line: bool) -> bool:
    """Says whether a line that cannot be decoded is an output line whose write was interrupted.

    Such a line lacks its newline, and starts as our lines do. Another program may order the members
    differently, so after a valid line any broken JSON counts too.
    """
    if text.endswith(b"\n"):
        return False
    start = strip_line(text).rstrip(b"\0").replace(b" ", b"")  # A power cut can leave zero bytes.
    if _LINE_PREFIX.startswith(start[: len(_LINE_PREFIX)]):
        return True
    return follows_valid_line and not _is_json(text)


def _is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(strip_line(text))
    except JSON_DECODE_ERRORS:
        return False
    return True


def _open_locked(path: Path) -> BinaryIO:
    """Opens a file for appending, and locks it. Raises JobError if another job has it."""
    file = path.open("a+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Another job's `_rewrite` may have replaced the file between our opening and locking it.
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    except BlockingIOError:
        pass
    file.close()
    raise JobError(f"another job is writing to {path}")
