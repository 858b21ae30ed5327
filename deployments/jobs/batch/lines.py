"""Splits a file or a pipe into lines, in bounded memory and without blocking the event loop."""

import asyncio
import codecs
import hashlib
import os
import select
from collections.abc import AsyncIterator
from typing import NamedTuple

from deployments.jobs.batch.errors import JobError

MAX_LINE = 64 << 20  # bytes
CHUNK = 512 << 10
PIPE_WAIT = 0.1  # seconds
_NOT_TEXT = {b"\x1f\x8b\x08": "gzip", b"\xff\xfe{\x00": "UTF-16", b"\xfe\xff\x00{": "UTF-16"}


class Line(NamedTuple):
    number: int
    text: bytes  # of a line that is too long, only a digest
    size: int  # its bytes in the file

    @property
    def is_too_long(self) -> bool:
        return self.size > MAX_LINE


def bare(line: bytes) -> bytes:
    """Any line may have a byte order mark, for files get joined."""
    return line.removeprefix(codecs.BOM_UTF8).strip()


async def read_lines(descriptor: int) -> AsyncIterator[list[Line]]:
    """The lines that each read completes. While a pipe is silent, an empty list now and then."""
    line = _GrowingLine(1)
    while True:
        if not await _is_readable(descriptor):
            yield []
        elif chunk := os.read(descriptor, CHUNK):
            if line.number == 1 and not line.size:
                _check_start(chunk)
            *endings, rest = chunk.split(b"\n")
            lines = []
            for ending in endings:
                line.add(ending)
                lines.append(line.finished())
                line = _GrowingLine(line.number + 1)
            line.add(rest)
            yield lines
        else:
            yield [line.finished()]
            return


class _GrowingLine:
    def __init__(self, number: int) -> None:
        self.number, self.size = number, 0
        self._pieces: list[bytes] = []
        self._digest = hashlib.sha256()

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        self._pieces.append(piece)
        if self.size > MAX_LINE:
            for each in self._pieces:
                # As for other lines, a byte order mark or CRLF must not make it another row.
                self._digest.update(each.translate(None, b"\r" + codecs.BOM_UTF8))
            self._pieces.clear()

    def finished(self) -> Line:
        text = self._digest.digest() if self.size > MAX_LINE else bare(b"".join(self._pieces))
        return Line(self.number, text, self.size)


def _check_start(chunk: bytes) -> None:
    for start, kind in _NOT_TEXT.items():
        if chunk.startswith(start):
            raise JobError(f"the input is {kind}. Convert it to UTF-8 text; a pipe will do")


async def _is_readable(descriptor: int) -> bool:
    await asyncio.sleep(0)
    if select.select([descriptor], [], [], 0)[0]:
        return True
    readable, _, _ = await asyncio.to_thread(select.select, [descriptor], [], [], PIPE_WAIT)
    return bool(readable)
