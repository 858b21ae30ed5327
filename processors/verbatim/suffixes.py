"""A request's texts, spelled as in a JSON string, and their suffixes in sorted order.

The suffixes that start with a given piece are neighbours. So a string in progress is a range of
them, which each token narrows by bisection.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from processors.schema.scalars.strings import quote
from processors.schema.text_numbers import boundaries

Numbers = NDArray[np.int32]

_END = b"\xff"  # of each text. It is no part of any character
_ASCII_SIZES = np.array([len(quote(chr(code))) - 2 for code in range(128)])


class Matches(NamedTuple):
    """The suffixes from `first` up to `end` start with the same `length` bytes."""

    first: int
    end: int
    length: int


class Suffixes:
    def __init__(self, texts: Sequence[str]) -> None:
        self.data = b"".join(quote(text)[1:-1].encode() + _END for text in texts)
        # Characters are numbered through all the texts, and each text's end counts as one.
        codes = np.frombuffer("".join(text + " " for text in texts).encode("utf-32-le"), np.uint32)
        wide = 2 + (codes >= 0x800) + (codes >= 0x10000)
        sizes = np.where(codes < 128, _ASCII_SIZES[codes & 127], wide)
        self.offsets: Numbers = (np.cumsum(sizes) - sizes).astype(np.int32)  # by character
        self._codes = codes
        flags = np.zeros(len(self.data), np.bool_)
        flags[self.offsets] = np.frombuffer(b"".join(map(boundaries, texts)), np.bool_)
        self.is_boundary = flags.tobytes()  # by byte: whether a piece may start or end before it
        levels = _ranks(self.data)
        self.order: Numbers = np.argsort(levels[-1][self.offsets]).astype(np.int32)  # characters
        self.starts: Numbers = self.offsets[self.order]
        self.shared = _shared_with_previous(self.starts, levels)

    @property
    def everything(self) -> Matches:
        return Matches(0, len(self.starts), 0)

    def narrowed(self, matches: Matches, more: bytes) -> Matches:
        first, end, length = matches
        data, starts, longer = self.data, self.starts.data, length + len(more)

        def ahead(start: int) -> bytes:
            return data[start + length : start + longer]

        if first < end and not ahead(starts[first]) == more == ahead(starts[end - 1]):
            first = bisect_left(starts, more, first, end, key=ahead)
            end = bisect_right(starts, more, first, end, key=ahead)
        return Matches(first, end, longer)

    def next_non_ascii(self, matches: Matches, rooms: Numbers) -> list[str]:
        """The characters beyond ASCII that a piece can go on with. It must end in a whole one."""
        first, end, length = matches
        places = self.starts[first:end][rooms[first:end] > length] + length
        codes = np.unique(self._codes[self.offsets.searchsorted(places)])
        return list(map(chr, codes[codes >= 0x80].tolist()))


def _ranks(data: bytes) -> list[Numbers]:
    """At level k, each place's rank by its next 2**k bytes. The last level has no ties."""
    ranks = np.append(np.frombuffer(data, np.uint8).astype(np.int32) + 1, np.int32(0))
    levels, width, distinct = [ranks], 1, 0
    while distinct < len(ranks):
        pairs = ranks.astype(np.int64) << 32
        pairs[:-width] |= ranks[width:]
        values, inverse = np.unique(pairs, return_inverse=True)
        ranks, width, distinct = inverse.astype(np.int32), 2 * width, len(values)
        levels.append(ranks)
    return levels


def _shared_with_previous(starts: Numbers, levels: list[Numbers]) -> Numbers:
    """How many bytes each of the sorted suffixes has in common with the one before."""
    shared = np.zeros(len(starts), np.int32)
    for level, ranks in reversed(list(enumerate(levels))):
        is_same = ranks[starts[:-1] + shared[1:]] == ranks[starts[1:] + shared[1:]]
        shared[1:] += is_same.astype(np.int32) << level
    return shared
