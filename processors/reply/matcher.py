"""Follows a whole reply through its structure.

Its state depends on the structure and the tokens alone. So an engine worker can rebuild it
after a preemption, and the replica learns what the masks did by running one of its own.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from processors.checkpoint import Restore, checkpoint
from processors.errors import MatchError
from processors.matcher import Constraint
from processors.reply.segments import (
    DocumentSegmentMatcher,
    FixedSegmentMatcher,
    FreeSegmentMatcher,
    SegmentMatcher,
    marker_of,
)
from processors.reply.structure import END, Label, OutputStructure, Segment
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

Piece = tuple[Label, bytes]


class _Reading(NamedTuple):
    """One way to read the tokens so far. Its text is held back while there are others."""

    segment: int
    run: SegmentMatcher
    pieces: list[Piece]


class Document(NamedTuple):
    """One of a reply's documents, and the tokens that it spans."""

    label: Label
    constraint: Constraint
    start: int
    end: int


def smallest_budget(
    structure: OutputStructure, constraints: Mapping[str, Constraint], vocabulary: Vocabulary
) -> int:
    """A reply is whole without the markers that follow its last document."""
    documents_ahead = structure.distances(lambda segment: segment.kind == "document")

    def cost(segment: Segment) -> int:
        if segment.kind == "document":
            return constraints[segment.text].smallest_budget
        is_trailing = segment.kind == "fixed" and not min(documents_ahead[i] for i in segment.next)
        return 0 if is_trailing else len(marker_of(vocabulary, segment.text).tokens)

    distances = structure.distances(cost)
    return int(min(distances[index] for index in structure.first))


class ReplyMatcher:
    def __init__(
        self,
        structure: OutputStructure,
        constraints: Mapping[str, Constraint],
        vocabulary: Vocabulary,
    ) -> None:
        self._structure, self._constraints, self._vocabulary = structure, constraints, vocabulary
        self._count = 0
        self.documents: tuple[Document, ...] = ()  # that have ended
        self._readings: list[_Reading] = []
        self._enter(structure.first)

    @property
    def is_over(self) -> bool:
        return all(reading.segment == END for reading in self._readings)

    @property
    def labels(self) -> list[Label]:
        """What the next token may be part of."""
        return [self._label(index) for index, _, _ in self._readings if index != END]

    @property
    def is_whole(self) -> bool:
        """Whether nothing but closing markers is missing. A number that could go on is not."""
        return any(map(self._is_whole, self._readings))

    @property
    def owes_document(self) -> bool:
        """Whether ending here would break a document off, or leave a needed one out."""
        free = (
            i
            for i, run, _ in self._readings
            if isinstance(run, FreeSegmentMatcher | FixedSegmentMatcher)
        )
        return not self.is_whole and all(self._documents_ahead[index] for index in free)

    @property
    def may_stop(self) -> bool:
        """Whether it could end here with nothing broken off, not even a marker."""
        runs = (reading.run for reading in self._readings)
        return self.is_whole or any(
            isinstance(run, FreeSegmentMatcher) and run.may_stop for run in runs
        )

    @property
    def documents_in_progress(self) -> list[DocumentSegmentMatcher]:
        """More than one only while a call and a document read alike."""
        return [each.run for each in self._readings if isinstance(each.run, DocumentSegmentMatcher)]

    @property
    def documents_so_far(self) -> list[Document]:
        """With the one in progress, if that is all that the tokens can be."""
        index, run, _ = self._readings[0]
        if len(self._readings) > 1 or not isinstance(run, DocumentSegmentMatcher):
            return list(self.documents)
        return [*self.documents, self._document(index, run)]

    def fill(self, mask: Mask) -> None:
        self._readings[0].run.fill(mask)
        for reading in self._readings[1:]:
            other = np.empty_like(mask)
            reading.run.fill(other)
            mask |= other

    def forced(self) -> list[int]:
        """The next tokens, as far as the masks are known to leave no choice and none is scored."""
        index, run, _ = self._readings[0]
        if len(self._readings) > 1 or index == END:
            return []
        scored = self._structure.segments[index].scored
        if (
            scored == "in_values"
            and isinstance(run, DocumentSegmentMatcher)
            and run.is_in_open_value
        ):
            return []
        return [] if scored == "all" else run.forced()

    def advance(self, token: int) -> list[Piece]:
        """Returns the text that the token settles. Raises MatchError if no reading is left."""
        self._count += 1
        if len(self._readings) == 1:  # nearly always, and then no text is held back
            index, run, _ = self._readings[0]
            text = run.advance(token)
            settled = [(self._structure.segments[index].label, text)] if text else []
            return self._leave(index, run, settled) if run.is_over else settled
        survivors: list[_Reading] = []
        for reading in self._readings:
            index, run, pieces = reading
            try:
                text = run.advance(token)
            except MatchError:
                if survivors or reading is not self._readings[-1]:
                    continue
                raise
            if text:
                pieces.append((self._label(index), text))
            if run.is_over:  # the first reading to finish a segment is the true one
                return self._leave(index, run, pieces)
            survivors.append(reading)
        self._readings = survivors
        if len(survivors) > 1:
            return []
        self._readings = [survivors[0]._replace(pieces=[])]
        return survivors[0].pieces

    def flush(self) -> list[Piece]:
        """What was held back, now that no more tokens will come."""
        whole = [
            r for r in self._readings if self._is_whole(r) or isinstance(r.run, FreeSegmentMatcher)
        ]
        index, run, pieces = (whole or self._readings)[0]
        return [*pieces, (self._label(index), held)] if (held := run.flush()) else pieces

    def checkpoint(self) -> Restore:
        restore = checkpoint(self, *(reading.run.checkpoint() for reading in self._readings))
        self._readings = [each._replace(pieces=list(each.pieces)) for each in self._readings]
        return restore

    def _leave(self, index: int, run: SegmentMatcher, settled: list[Piece]) -> list[Piece]:
        if isinstance(run, DocumentSegmentMatcher):
            self.documents += (self._document(index, run),)
        self._enter(self._structure.segments[index].next)
        return settled

    def _document(self, index: int, run: DocumentSegmentMatcher) -> Document:
        return Document(self._label(index), run.matcher.constraint, run.start, self._count)

    def _enter(self, indices: tuple[int, ...]) -> None:
        self._readings = [_Reading(index, self._start(index), []) for index in indices]

    def _start(self, index: int) -> SegmentMatcher:
        vocabulary = self._vocabulary
        if index == END:
            return SegmentMatcher(vocabulary)
        segment = self._structure.segments[index]
        if segment.kind == "document":
            matcher = self._constraints[segment.text].start(lone_brackets=False)
            return DocumentSegmentMatcher(vocabulary, matcher, self._count)
        return (FixedSegmentMatcher if segment.kind == "fixed" else FreeSegmentMatcher)(
            vocabulary, segment
        )

    def _label(self, index: int) -> Label:
        return self._structure.segments[index].label

    def _is_whole(self, reading: _Reading) -> bool:
        index, run, _ = reading
        if index == END:
            return True
        is_trailing = isinstance(run, FixedSegmentMatcher) and not self._documents_ahead[index]
        return is_trailing and bool(self.documents)

    @cached_property
    def _documents_ahead(self) -> dict[int, float]:
        return self._structure.distances(lambda segment: segment.kind == "document")
