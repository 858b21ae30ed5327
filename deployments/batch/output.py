"""The output file, which is also all that a job remembers. docs/batch.md fixes its format."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from deployments.batch.errors import JobError, RowError
from deployments.batch.ledger import Ledger, id_of_custom_id
from deployments.batch.lines import bare
from deployments.batch.rows import UNREADABLE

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

    @property
    def row_id(self) -> str:
        return self.id if self.custom_id is None else id_of_custom_id(self.custom_id)

    @property
    def succeeded(self) -> bool:
        return self.error is None and self.response is not None and self.response.status_code == 200


_decode = msgspec.json.Decoder(_StoredLine).decode


class Output:
    """Holds the file's lock until it is closed, or its process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if path.exists() and not path.is_file():
            raise JobError(f"{path} is not a regular file, which a job needs to resume from")
        self._file = _locked(path)

    async def resume(self, ledger: Ledger, drops_failures: bool) -> None:
        """Tells the ledger what is done. A file that is not a batch output is left as it is."""
        has_failures = False
        for number, (_, line) in enumerate(self._whole_lines()):
            if number % 1000 == 0:
                await asyncio.sleep(0)  # for Ctrl-C
            has_failures |= not line.succeeded
            if line.succeeded or not drops_failures:
                ledger.note_output(line.row_id, line.succeeded)
        if has_failures and drops_failures:
            self._drop_failures()

    def write(
        self, row_id: str, custom_id: str | None, response: Response | None, error: RowError | None
    ) -> None:
        line = msgspec.json.encode(
            {
                "id": row_id,
                "custom_id": custom_id,
                "response": response,
                "error": error and error._asdict(),
            }
        )
        if not line.isascii():
            for character, escape in _LINE_BREAKS.items():
                line = line.replace(character, escape)
        self._file.write(line + b"\n")
        self._file.flush()

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.sync()

    def _whole_lines(self) -> Iterator[tuple[bytes, _StoredLine]]:
        """Once it reaches the end, it mends a last line that a kill cut short."""
        self._file.seek(0)
        text, is_an_output = b"\n", False
        for number, text in enumerate(self._file, 1):
            if not bare(text):
                continue
            try:
                yield text, _decode(bare(text))
                is_an_output = True
            except UNREADABLE as error:
                if not _is_cut_short(text, is_an_output):
                    raise JobError(
                        f"{self._path} is not a batch output, and was left as it is. "
                        f"Line {number}: {error}"
                    ) from None
                self._file.truncate(self._file.tell() - len(text))
                return
        if not text.endswith(b"\n"):
            self._file.write(b"\n")
            self._file.flush()

    def _drop_failures(self) -> None:
        """By way of a copy, so that a kill leaves one whole file or the other."""
        path = self._path.resolve()
        copy_path = path.with_name(f".{path.name}.new")
        copy = _locked(copy_path)
        shutil.copymode(path, copy_path)
        copy.truncate(0)
        copy.writelines(text for text, line in self._whole_lines() if line.succeeded)
        copy.flush()
        os.fsync(copy.fileno())
        copy_path.replace(path)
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
