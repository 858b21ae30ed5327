"""Splits a file or a pipe into lines, in bounded memory and without blocking the event loop."""

import asyncio
import codecs
import hashlib
import os
import select
from collections.abc import AsyncIterator
from typing import NamedTuple

from deployments.jobs.batch.errors import JobError

MAX_LINE_BYTES = 64 << 20
READ_CHUNK_BYTES = 512 << 10
PIPE_POLL_TIMEOUT_S = 0.1
_UNSUPPORTED_FORMATS_BY_MAGIC = {
    b"\x1f\x8b\x08": "gzip",
    b"\xff\xfe{\x00": "UTF-16",
    b"\xfe\xff\x00{": "UTF-16",
}


class InputLine(NamedTuple):
    number: int
    text: bytes  # A line that is too long is not kept, and this is then its SHA-256.
    size_bytes: int  # The line's size in the file, before it was stripped.

    @property
    def is_too_long(self) -> bool:
        return self.size_bytes > MAX_LINE_BYTES


def strip_line(line: bytes) -> bytes:
    """Removes the whitespace around a line, and its byte order mark.

    Any line may start with such a mark, because users concatenate files.
    """
    return line.removeprefix(codecs.BOM_UTF8).strip()


async def read_lines(descriptor: int) -> AsyncIterator[list[InputLine]]:
    """Yields the lines that each read completes.

    While a pipe has no data, it yields an empty list at intervals, so that the caller can send the
    rows that it already has.
    """
    line = _LineBuilder(number=1)
    while True:
        if not await _wait_until_readable(descriptor):
            yield []
        elif chunk := os.read(descriptor, READ_CHUNK_BYTES):
            if line.number == 1 and not line.size_bytes:
                _refuse_unsupported_format(chunk)
            *line_ends, rest = chunk.split(b"\n")
            lines = []
            for line_end in line_ends:
                line.append(line_end)
                lines.append(line.build())
                line = _LineBuilder(line.number + 1)
            line.append(rest)
            yield lines
        else:
            yield [line.build()]
            return


class _LineBuilder:
    """Collects the pieces of one line. Past MAX_LINE_BYTES, it keeps only their hash."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.size_bytes = 0
        self._pieces: list[bytes] = []
        self._hash = hashlib.sha256()

    def append(self, piece: bytes) -> None:
        self.size_bytes += len(piece)
        self._pieces.append(piece)
        if self.size_bytes > MAX_LINE_BYTES:
            for each in self._pieces:
                # This hash gives the row's id, which a byte order mark or CRLF must not change.
                self._hash.update(each.translate(None, b"\r" + codecs.BOM_UTF8))
            self._pieces.clear()

    def build(self) -> InputLine:
        if self.size_bytes > MAX_LINE_BYTES:
            text = self._hash.digest()
        else:
            text = strip_line(b"".join(self._pieces))
        return InputLine(self.number, text, self.size_bytes)


def _refuse_unsupported_format(first_chunk: bytes) -> None:
    for magic, name in _UNSUPPORTED_FORMATS_BY_MAGIC.items():
        if first_chunk.startswith(magic):
            raise JobError(f"the input is {name}. Convert it to UTF-8 text; a pipe will do")


async def _wait_until_readable(descriptor: int) -> bool:
    """Returns False if there is still nothing to read after PIPE_POLL_TIMEOUT_S."""
    await asyncio.sleep(0)  # A file is always readable, so give other tasks their turn here.
    if select.select([descriptor], [], [], 0)[0]:
        return True
    readable, _, _ = await asyncio.to_thread(
        select.select, [descriptor], [], [], PIPE_POLL_TIMEOUT_S
    )
    return bool(readable)
