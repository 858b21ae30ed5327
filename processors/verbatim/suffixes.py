"""A suffix array over a request's texts, which are spelled as they would be in a JSON string.

The suffixes that start with a given piece are neighbours in sorted order. So a string in progress
is a range of suffixes, which each token narrows by bisection.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from processors.schema.scalars.strings import quote
from processors.schema.text_numbers import number_boundaries

IntArray = NDArray[np.int32]

_END_OF_TEXT = b"\xff"  # This byte never occurs in UTF-8.
_ASCII_JSON_BYTES = np.array([len(quote(chr(code))) - 2 for code in range(128)])


class Occurrences(NamedTuple):
    """A piece of `length` bytes, as the range of sorted suffixes that start with it."""

    first: int
    end: int
    length: int


class SuffixArray:
    def __init__(self, texts: Sequence[str]) -> None:
        self.data = b"".join(quote(text)[1:-1].encode() + _END_OF_TEXT for text in texts)
        self.alphabet = bytes(set(self.data))  # each byte that occurs, once
        # Characters are numbered through all the texts, and each text's end counts as one.
        codes = np.frombuffer("".join(text + " " for text in texts).encode("utf-32-le"), np.uint32)
        utf8_sizes = np.select([codes < 0x800, codes < 0x10000], [2, 3], default=4)
        sizes = np.where(codes < 128, _ASCII_JSON_BYTES[codes & 127], utf8_sizes)
        # Each character's offset in `data`.
        self.offsets: IntArray = (np.cumsum(sizes) - sizes).astype(np.int32)
        self._codes = codes
        flags = np.zeros(len(self.data), np.bool_)
        flags[self.offsets] = np.frombuffer(b"".join(map(number_boundaries, texts)), np.bool_)
        # One flag for each byte, set if a piece may start or end before it.
        self.is_boundary = flags.tobytes()
        levels = _ranks(self.data)
        # The sorted suffixes, by the number of the first character and by its offset in `data`.
        self.order: IntArray = np.argsort(levels[-1][self.offsets]).astype(np.int32)
        self.starts: IntArray = self.offsets[self.order]
        # How many bytes each sorted suffix has in common with the one before it.
        self.lcp = _lcp_array(self.starts, levels)

    @property
    def everything(self) -> Occurrences:
        return Occurrences(0, len(self.starts), 0)

    def narrowed(self, occurrences: Occurrences, text: bytes) -> Occurrences:
        """The occurrences that go on with `text`."""
        first, end, length = occurrences
        data, starts, new_length = self.data, self.starts.data, length + len(text)

        def next_bytes(start: int) -> bytes:
            return data[start + length : start + new_length]

        if first < end and not next_bytes(starts[first]) == text == next_bytes(starts[end - 1]):
            first = bisect_left(starts, text, first, end, key=next_bytes)
            end = bisect_right(starts, text, first, end, key=next_bytes)
        return Occurrences(first, end, new_length)

    def next_non_ascii(self, occurrences: Occurrences, piece_limits: IntArray) -> list[str]:
        """The non-ASCII characters that can extend a piece which ends in a whole character."""
        first, end, length = occurrences
        offsets = self.starts[first:end][piece_limits[first:end] > length] + length
        codes = np.unique(self._codes[self.offsets.searchsorted(offsets)])
        return list(map(chr, codes[codes >= 0x80].tolist()))


def _ranks(data: bytes) -> list[IntArray]:
    """Sorts the suffixes by prefix doubling.

    Level k ranks each offset by its next 2**k bytes. The last level has no ties.
    """
    ranks = np.append(np.frombuffer(data, np.uint8).astype(np.int32) + 1, np.int32(0))
    levels, width, distinct = [ranks], 1, 0
    while distinct < len(ranks):
        pairs = ranks.astype(np.int64) << 32
        pairs[:-width] |= ranks[width:]
        values, inverse = np.unique(pairs, return_inverse=True)
        ranks, width, distinct = inverse.astype(np.int32), 2 * width, len(values)
        levels.append(ranks)
    return levels


def _lcp_array(starts: IntArray, levels: list[IntArray]) -> IntArray:
    """The longest common prefix of each sorted suffix and the one before, found bit by bit."""
    lcp = np.zeros(len(starts), np.int32)
    for level, ranks in reversed(list(enumerate(levels))):
        is_same = ranks[starts[:-1] + lcp[1:]] == ranks[starts[1:] + lcp[1:]]
        lcp[1:] += is_same.astype(np.int32) << level
    return lcp
