"""Chooses the place in the request's texts from which each `x-verbatim` value was copied.

The masks only know that a value occurs somewhere. Where it occurs several times, these rules apply
in turn:

1. A whole word or number comes before a part of one.
2. An array's items keep the order of the text, so two equal items get two places.
3. The values of one item stay close together, so a quantity of 2 is the one on its article's line.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

from processors.schema.text_numbers import number_boundaries, number_spans

MAX_OCCURRENCES = 5000  # of one value. Later ones are not considered.

_INDEX = re.compile(r"(?<=/)\d+(?=/|$)|^\d+(?=#)")  # of an array's item, or of a call
_UP_TO_LAST_INDEX = re.compile(rf".*(?:{_INDEX.pattern})")
# It matches, with no width, inside a word or between the parts of a date, a time or a version.
_INSIDE_A_WORD = re.compile(r"(?<=\w)(?=\w)|(?<=\d[-/:.])(?=\d)|(?<=\d)(?=[-/:.]\d)")

Span = tuple[int, int]  # in all the texts, joined by newlines


class Place(NamedTuple):
    text: int  # the text's index
    start: int
    end: int


def find_places(values: Mapping[str, str | Decimal], texts: Sequence[str]) -> dict[str, Place]:
    """`values` are by pointer, in the document's order. One that occurs nowhere is left out."""
    index = _Occurrences(texts)
    by_item: defaultdict[str, list[str]] = defaultdict(list)
    for pointer, value in values.items():
        if index.spans_of(value):
            in_item = _UP_TO_LAST_INDEX.match(pointer)
            by_item[in_item[0] if in_item else ""].append(pointer)
    chosen: dict[str, Span] = {}
    previous_ends: dict[str, int] = {}  # by a pointer without its indices
    for item, pointers in by_item.items():
        anchor = None
        for pointer in sorted(pointers, key=lambda each: len(index.spans_of(values[each]))):
            field, spans = _INDEX.sub("*", pointer), index.spans_of(values[pointer])
            later = spans[bisect_left(spans, (previous_ends.get(field, 0), 0)) :] or spans
            chosen[pointer] = span = index.nearest(later, anchor) if anchor else later[0]
            previous_ends[field] = span[1]
            if item:  # The item's rarest value is the surest, and the others are placed near it.
                anchor = anchor or span
    return {pointer: index.place_of(chosen[pointer]) for pointer in values if pointer in chosen}


class _Occurrences:
    def __init__(self, texts: Sequence[str]) -> None:
        self._text = "\n".join(texts)
        self._starts = list(accumulate((len(text) + 1 for text in texts), initial=0))
        self._spans: dict[str | Decimal, list[Span]] = {}

    def spans_of(self, value: str | Decimal) -> list[Span]:
        """Returns the value's occurrences as a whole word, or all of them if it has none such."""
        if value not in self._spans:
            found = self._find(value) if isinstance(value, str) else self._numbers.get(value, [])
            spans = list(islice(found, MAX_OCCURRENCES))
            self._spans[value] = list(filter(self._is_whole, spans)) or spans
        return self._spans[value]

    def nearest(self, spans: list[Span], anchor: Span) -> Span:
        """Of the spans on the anchor's two sides, prefers one on its line, and then the closer."""

        def distance(span: Span) -> tuple[bool, int]:
            start, end = min(span[1], anchor[1]), max(span[0], anchor[0])
            return self._text.find("\n", start, end) >= 0, end - start

        at = bisect_left(spans, anchor)
        neighbours = spans[max(0, at - 1) : at + 2]
        apart = [span for span in neighbours if distance(span)[1] >= 0]
        return min(apart or neighbours, key=distance)

    def place_of(self, span: Span) -> Place:
        text = bisect_left(self._starts, span[0] + 1) - 1
        return Place(text, span[0] - self._starts[text], span[1] - self._starts[text])

    def _find(self, piece: str) -> Iterator[Span]:
        start = -1
        while (start := self._text.find(piece, start + 1)) >= 0:
            span = start, start + len(piece)
            text, _, end = self.place_of(span)
            is_in_one_text = self._starts[text] + end < self._starts[text + 1]
            if is_in_one_text and all(self._outside_numbers[edge] for edge in span):
                yield span

    def _is_whole(self, span: Span) -> bool:
        return not any(_INSIDE_A_WORD.match(self._text, edge) for edge in span)

    @cached_property
    def _outside_numbers(self) -> bytearray:
        return number_boundaries(self._text)

    @cached_property
    def _numbers(self) -> dict[Decimal, list[Span]]:
        spans: defaultdict[Decimal, set[Span]] = defaultdict(set)
        for start, end, number in number_spans(self._text):
            spans[number].add((start, end))
        return {number: sorted(own) for number, own in spans.items()}
