"""The output file, which is also all that a job remembers. docs/batch.md fixes its format."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from deployments.jobs.batch.completed_rows import CompletedRows, id_of_custom_id
from deployments.jobs.batch.errors import JobError, RowError
from deployments.jobs.batch.lines import bare
from deployments.jobs.batch.rows import UNREADABLE, BadRow, Row

_LINE_START = b'{"id":"batch_req_'
# JSON allows them in a string, but `str.splitlines` and some editors end a line at them.
_LINE_BREAKS = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}


class Response(msgspec.Struct):
    status_code: int
    request_id: str
    body: msgspec.Raw  # on one line


class _StoredResponse(msgspec.Struct):
    status_code: int


class _StoredLine(msgspec.Struct):
    """As little as resuming needs, so that OpenAI's files and later releases' are read too."""

    id: str
    custom_id: str | None
    response: _StoredResponse | None
    error: dict[str, msgspec.Raw] | None
    request_sha256: str | None = None  # OpenAI's files and those of release 0.1.0 have none

    @property
    def row_id(self) -> str:
        return self.id if self.custom_id is None else id_of_custom_id(self.custom_id)

    @property
    def succeeded(self) -> bool:
        return self.error is None and self.response is not None and self.response.status_code == 200


_decode = msgspec.json.Decoder(_StoredLine).decode


class Output:
    """Holds the file's lock until it is closed, or its process dies.

    A job calls `read`, which changes nothing, then `prepare`, and then `write` for each row.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise JobError(f"{path} is not a regular file, which a job needs to resume from")
        self._file = _locked(path)
        self._whole_size = 0  # the bytes before a last line that a kill cut short
        self._drops_failures = False
        self._write_error: JobError | None = None

    async def read(self, ledger: CompletedRows, drops_failures: bool) -> None:
        """Tells the ledger what is done. Raises JobError if the file is not a batch output."""
        for number, (_, line) in enumerate(self._whole_lines()):
            if number % 1000 == 0:
                await asyncio.sleep(0)  # for Ctrl-C
            if line.succeeded or not drops_failures:
                ledger.note_output(line.row_id, line.succeeded, line.request_sha256)
            else:
                self._drops_failures = True

    def prepare(self, is_changed: Callable[[str], bool] | None = None) -> None:
        """Removes a half-written last line, and the lines of rows that are to be done again."""

        def is_kept(line: _StoredLine) -> bool:
            if self._drops_failures and not line.succeeded:
                return False
            return not (is_changed and is_changed(line.row_id))

        with self._writing():
            if self._drops_failures or is_changed:
                self._replace_with(text for text, line in self._whole_lines() if is_kept(line))
            elif self._whole_size < self._file.seek(0, os.SEEK_END):
                self._file.truncate(self._whole_size)
            size = self._file.seek(0, os.SEEK_END)
            if size and os.pread(self._file.fileno(), 1, size - 1) != b"\n":
                self._file.write(b"\n")
                self._file.flush()

    def write(
        self, row_id: str, row: Row | BadRow, response: Response | None, error: RowError | None
    ) -> None:
        if self._write_error:  # A line after a half-written one would make the file unreadable.
            raise self._write_error
        line = msgspec.json.encode(
            {
                "id": row_id,
                "custom_id": row.custom_id,
                "response": response,
                "error": error and error._asdict(),
                "request_sha256": row.request_sha256,
            }
        )
        if not line.isascii():
            for character, escape in _LINE_BREAKS.items():
                line = line.replace(character, escape)
        with self._writing():
            self._file.write(line + b"\n")
            self._file.flush()

    def sync(self) -> None:
        with self._writing():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._writing(), self._file:
            self.sync()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """The error of a write to an open file, such as a full disk's, does not name the file."""
        try:
            yield
        except OSError as error:
            self._write_error = JobError(f"cannot write {self.path}: {error}")
            raise self._write_error from None

    def _whole_lines(self) -> Iterator[tuple[bytes, _StoredLine]]:
        self._file.seek(0)
        self._whole_size, is_an_output = 0, False
        for number, text in enumerate(self._file, 1):
            if bare(text):
                try:
                    line = _decode(bare(text))
                except UNREADABLE as error:
                    if _is_cut_short(text, is_an_output):
                        return
                    raise JobError(
                        f"{self.path} is not a batch output, and was left as it is. "
                        f"Line {number}: {error}"
                    ) from None
                is_an_output = True
                yield text, line
            self._whole_size += len(text)

    def _replace_with(self, lines: Iterator[bytes]) -> None:
        """By way of a copy, so that a kill leaves one whole file or the other."""
        path = self.path.resolve()
        copy_path = path.with_name(f".{path.name}.new")
        copy = _locked(copy_path)
        try:
            shutil.copymode(path, copy_path)
            copy.truncate(0)
            copy.writelines(lines)
            copy.flush()
            os.fsync(copy.fileno())
            copy_path.replace(path)
        except BaseException:
            copy_path.unlink()
            with suppress(OSError):  # Closing tries the failed write again.
                copy.close()
            raise
        self._file.close()
        self._file = copy


def _is_cut_short(text: bytes, is_an_output: bool) -> bool:
    """Another program may have written it. With no line before it, only its start can tell."""
    if text.endswith(b"\n"):
        return False
    start = bare(text).rstrip(b"\0").replace(b" ", b"")  # a power cut may leave zeros
    return _LINE_START.startswith(start[: len(_LINE_START)]) or (
        is_an_output and not _is_json(text)
    )


def _is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(bare(text))
    except UNREADABLE:
        return False
    return True


def _locked(path: Path) -> BinaryIO:
    file = path.open("a+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # or it has just been replaced
            return file
    except BlockingIOError:
        pass
    file.close()
    raise JobError(f"another job is writing to {path}")
