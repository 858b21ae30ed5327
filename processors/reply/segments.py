"""One matcher for each kind of segment."""

from functools import cached_property

import numpy as np

from processors.checkpoint import Restore, checkpoint
from processors.document.position import IN_ATOM, IN_RAW_TEXT, IN_STRING
from processors.errors import MatchError
from processors.matcher import Matcher
from processors.regex.terms import Words
from processors.reply.structure import Segment
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary


class SegmentMatcher:
    """A segment in progress. As it stands, it is the end of the reply."""

    is_over = False

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def fill(self, mask: Mask) -> None:
        mask[:] = 0
        bitmask.allow(mask, self.forced()[:1] or self._vocabulary.end_tokens)

    def forced(self) -> list[int]:
        return []

    def advance(self, token: int) -> bytes:
        """Returns the text that is now known to belong to the segment."""
        if token not in self._vocabulary.end_tokens:
            raise MatchError(f"token {token} comes after the end of the reply")
        return b""

    def flush(self) -> bytes:
        return b""

    def checkpoint(self) -> Restore:
        return checkpoint(self)


class FixedSegmentMatcher(SegmentMatcher):
    def __init__(self, vocabulary: Vocabulary, segment: Segment) -> None:
        super().__init__(vocabulary)
        self._rest = marker_of(vocabulary, segment.text).tokens

    def forced(self) -> list[int]:
        return self._rest

    def advance(self, token: int) -> bytes:
        if token != self._rest[0]:
            raise MatchError(f"token {token} is not the next of a marker")
        self._rest = self._rest[1:]
        self.is_over = not self._rest
        return b""


class DocumentSegmentMatcher(SegmentMatcher):
    def __init__(self, vocabulary: Vocabulary, matcher: Matcher, start: int) -> None:
        super().__init__(vocabulary)
        self.matcher = matcher
        self.start = start  # the reply's tokens before it

    @property
    def is_in_open_value(self) -> bool:
        """Whether it is in a number, or in a string that is not one of a list."""
        position, nodes = self.matcher.position, self.matcher.constraint.grammar.graph.nodes
        if position.mode is IN_ATOM:
            return self.matcher.latest[-1:].isdigit()
        if position.mode is not IN_STRING and position.mode is not IN_RAW_TEXT:
            return False
        opener = '"' if position.mode is IN_STRING else ""
        terms = (nodes[slot.node].scalars.after(opener) for slot in position.frame.slots)
        return not all(isinstance(term, Words) for term in terms)

    def fill(self, mask: Mask) -> None:
        self.matcher.fill(mask)

    def forced(self) -> list[int]:
        return self.matcher.forced()

    def advance(self, token: int) -> bytes:
        self.matcher.advance(token)
        self.is_over = self.matcher.is_over
        return self.matcher.latest

    def flush(self) -> bytes:
        return self.matcher.flush()

    def checkpoint(self) -> Restore:
        return checkpoint(self, self.matcher.checkpoint())


class Marker:
    """Text that ends a free segment, however it is split into tokens."""

    def __init__(self, vocabulary: Vocabulary, text: str) -> None:
        self._vocabulary = vocabulary
        self.text = text.encode()
        self.tokens = vocabulary.encode(text)
        self._masks: dict[tuple[int, bool], Mask] = {}

    @cached_property
    def finishers(self) -> list[int]:
        """The tokens that could complete it."""
        text, texts = self.text, map(self._vocabulary.text, range(self._vocabulary.size))
        endings = tuple(text[i:] for i in range(len(text)))
        return [
            t for t, own in enumerate(texts) if text and (own.startswith(endings) or text in own)
        ]

    def overlap(self, text: bytes) -> int:
        """How much of the marker `text` ends with."""
        sizes = range(min(len(text), len(self.text)), 0, -1)
        return next((size for size in sizes if text.endswith(self.text[:size])), 0)

    def mask(self, overlap: int, may_finish: bool) -> Mask:
        """All tokens but those that would run on past the marker, or finish it unbidden."""
        if (overlap, may_finish) not in self._masks:
            vocabulary = self._vocabulary
            allowed = np.array([bool(text) for text in vocabulary.tokens])
            allowed[list(vocabulary.controls)] = True
            for token in self.finishers:
                text = self.text[:overlap] + vocabulary.text(token)
                allowed[token] = self.text not in (text[:-1] if may_finish else text)
            self._masks[overlap, may_finish] = bitmask.pack(allowed)
        return self._masks[overlap, may_finish]


def marker_of(vocabulary: Vocabulary, text: str) -> Marker:
    return vocabulary.table(Marker, text)


def _opening_braces(vocabulary: Vocabulary) -> Mask:
    return vocabulary.where(lambda text: text.lstrip().startswith(b"{"))


class FreeSegmentMatcher(SegmentMatcher):
    def __init__(self, vocabulary: Vocabulary, segment: Segment) -> None:
        super().__init__(vocabulary)
        self.marker = marker_of(vocabulary, segment.text)
        self._segment = segment
        self._count = 0
        self._held = b""  # what may be the start of the marker
        self._is_blank = True
        self._blanks = b""  # that open prose. If calls follow at once, they are not shown
        self._has_spoken = False

    @property
    def may_stop(self) -> bool:
        return self._segment.may_end and not self._held

    def fill(self, mask: Mask) -> None:
        if self.forced():
            super().fill(mask)
            return
        mask[:] = self.marker.mask(len(self._held), may_finish=bool(self._segment.next))
        if not self._segment.may_end:
            bitmask.forbid(mask, self._vocabulary.end_tokens)
        if self._segment.shuns_brace and self._is_blank:
            mask &= ~self._vocabulary.table(_opening_braces)

    def forced(self) -> list[int]:
        limit = self._segment.limit
        return (
            []
            if limit is None or self._count < limit
            else self.marker.tokens[self._count - limit :]
        )

    def advance(self, token: int) -> bytes:
        vocabulary = self._vocabulary
        text = self._held + vocabulary.text(token)
        if self._is_blank and text.strip():
            self._is_blank = False
            if self._segment.shuns_brace and text.lstrip().startswith(b"{"):
                raise MatchError("prose cannot open with a brace here")
        self._count += 1
        overlap = self.marker.overlap(text)
        self.is_over = 0 < overlap == len(self.marker.text)
        if token in vocabulary.silent and not overlap:
            text = self._held
        shown = len(text) - overlap
        self._held = b"" if self.is_over else text[shown:]
        if self._segment.label != "text" or not self._segment.next:
            return text[:shown]
        text, self._blanks = self._blanks + text[:shown], b""
        if self._has_spoken or text.strip():
            self._has_spoken = True
            return text
        self._blanks = text
        return b""

    def flush(self) -> bytes:
        held, self._held, self._blanks = self._blanks + self._held, b"", b""
        return held
