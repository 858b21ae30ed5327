"""Sets of code points as sorted ranges, and the set operations on them."""

from collections.abc import Iterable

Ranges = tuple[tuple[int, int], ...]  # sorted, disjoint, half-open ranges of code points

UNICODE_END = 0x110000  # one past the last code point
EVERYTHING: Ranges = ((0, UNICODE_END),)
_SURROGATES = (0xD800, 0xE000)


def merge(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Sorts the ranges, joins those that overlap or touch, and drops the empty ones."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        elif start < end:
            merged.append((start, end))
    return tuple(merged)


def invert(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Returns the code points that are in none of the ranges."""
    edges = [0, *(edge for span in merge(ranges) for edge in span), UNICODE_END]
    return merge(zip(edges[::2], edges[1::2], strict=True))


def common(first: Ranges, second: Ranges) -> Ranges:
    return invert([*invert(first), *invert(second)])


def without_surrogates(ranges: Iterable[tuple[int, int]]) -> Ranges:
    return invert([*invert(ranges), _SURROGATES])


def spans(*texts: str) -> Ranges:
    """Builds ranges from texts of one character, or of a first and a last one, such as "az"."""
    return merge((ord(text[0]), ord(text[-1]) + 1) for text in texts)


def is_single_code_point(ranges: Ranges) -> bool:
    return len(ranges) == 1 and ranges[0][1] - ranges[0][0] == 1
