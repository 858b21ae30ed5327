"""One matcher for each kind of segment."""

from functools import cached_property

import numpy as np

from processors.checkpoint import Restore
from processors.document.parse_state import IN_ATOM, IN_RAW_TEXT, IN_STRING
from processors.document_matcher import Matcher
from processors.errors import MatchError
from processors.masking.token_mask import MaskPool, TokenMask
from processors.regex.terms import Words
from processors.reply.structure import Segment
from processors.tokens import bitmask
from processors.tokens.vocabulary import Vocabulary


class SegmentMatcher:
    """Follows one segment. This base class stands for the reply's end, where no text may come."""

    is_over = False

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    @property
    def held(self) -> bytes:
        """The text that is not settled yet, and that ending the reply here would add."""
        return b""

    def mask(self) -> TokenMask:
        pool, forced = self._vocabulary.table(MaskPool), self.forced()
        return pool.single(forced[0]) if forced else pool.end_tokens

    def forced(self) -> tuple[int, ...]:
        return ()

    def advance(self, token: int) -> bytes:
        """Returns the text that is now known to belong to the segment."""
        if token not in self._vocabulary.end_tokens:
            raise MatchError(f"token {token} comes after the end of the reply")
        return b""

    def checkpoint(self) -> Restore:
        return lambda: None


class FixedSegmentMatcher(SegmentMatcher):
    def __init__(self, vocabulary: Vocabulary, segment: Segment) -> None:
        super().__init__(vocabulary)
        self._rest = marker_of(vocabulary, segment.text).tokens

    def forced(self) -> tuple[int, ...]:
        return self._rest

    def advance(self, token: int) -> bytes:
        if token != self._rest[0]:
            raise MatchError(f"token {token} is not the next of a marker")
        self._rest = self._rest[1:]
        self.is_over = not self._rest
        return b""

    def checkpoint(self) -> Restore:
        saved = self._rest, self.is_over

        def restore() -> None:
            self._rest, self.is_over = saved

        return restore


class DocumentSegmentMatcher(SegmentMatcher):
    def __init__(self, vocabulary: Vocabulary, matcher: Matcher, start: int) -> None:
        super().__init__(vocabulary)
        self.matcher = matcher
        self.start = start  # the reply's tokens before it

    @property
    def held(self) -> bytes:
        return self.matcher.held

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

    def mask(self) -> TokenMask:
        return self.matcher.mask()

    def forced(self) -> tuple[int, ...]:
        return self.matcher.state.forced

    def advance(self, token: int) -> bytes:
        matcher = self.matcher
        matcher.advance(token)
        self.is_over = matcher.state.is_over
        return matcher.latest

    def checkpoint(self) -> Restore:
        restore_matcher, was_over = self.matcher.checkpoint(), self.is_over

        def restore() -> None:
            restore_matcher()
            self.is_over = was_over

        return restore


class Marker:
    """Text that ends a free segment, however it is split into tokens."""

    def __init__(self, vocabulary: Vocabulary, text: str) -> None:
        self._vocabulary = vocabulary
        self.text = text.encode()
        self.tokens = tuple(vocabulary.encode(text))
        self._masks: dict[tuple[int, bool, bool, bool], TokenMask] = {}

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
        if not self.text or self.text[0] not in text:  # as for nearly every token
            return 0
        sizes = range(min(len(text), len(self.text)), 0, -1)
        return next((size for size in sizes if text.endswith(self.text[:size])), 0)

    def mask(self, overlap: int, may_finish: bool, may_end: bool, bans_brace: bool) -> TokenMask:
        """All tokens but those that would run on past the marker, or do what the flags forbid."""
        key = overlap, may_finish, may_end, bans_brace
        if key not in self._masks:
            vocabulary = self._vocabulary
            allowed = np.array([bool(text) for text in vocabulary.tokens])
            allowed[list(vocabulary.controls)] = True
            for token in self.finishers:
                text = self.text[:overlap] + vocabulary.text(token)
                allowed[token] = self.text not in (text[:-1] if may_finish else text)
            bits = bitmask.pack(allowed)
            if not may_end:
                bitmask.forbid(bits, vocabulary.end_tokens)
            if bans_brace:
                bits &= ~vocabulary.where(lambda text: text.lstrip().startswith(b"{"))
            self._masks[key] = vocabulary.table(MaskPool).intern(bits)
        return self._masks[key]


def marker_of(vocabulary: Vocabulary, text: str) -> Marker:
    return vocabulary.table(Marker, text)


class FreeSegmentMatcher(SegmentMatcher):
    def __init__(self, vocabulary: Vocabulary, segment: Segment, shows_special: bool) -> None:
        super().__init__(vocabulary)
        self.marker = marker_of(vocabulary, segment.text)
        self._segment = segment
        self._hidden = () if shows_special else vocabulary.silent
        self._count = 0
        self._overlap = b""  # what may be the start of the marker
        self._is_blank = True
        # The blanks that open prose are held, and are not shown if calls follow at once.
        self._blanks: bytes | None = b"" if segment.label == "text" and segment.next else None

    @property
    def may_stop(self) -> bool:
        return self._segment.may_end and not self._overlap

    @property
    def held(self) -> bytes:
        return (self._blanks or b"") + self._overlap

    def mask(self) -> TokenMask:
        segment = self._segment
        if self.forced():
            return super().mask()
        bans_brace = segment.shuns_brace and self._is_blank
        return self.marker.mask(len(self._overlap), bool(segment.next), segment.may_end, bans_brace)

    def forced(self) -> tuple[int, ...]:
        limit = self._segment.limit
        if limit is None or self._count < limit:
            return ()
        return self.marker.tokens[self._count - limit :]

    def advance(self, token: int) -> bytes:
        text = self._overlap + self._vocabulary.text(token)
        if self._is_blank and text.strip():
            self._is_blank = False
            if self._segment.shuns_brace and text.lstrip().startswith(b"{"):
                raise MatchError("prose cannot open with a brace here")
        self._count += 1
        overlap = self.marker.overlap(text)
        self.is_over = 0 < overlap == len(self.marker.text)
        if token in self._hidden and not overlap:
            text = self._overlap
        shown = len(text) - overlap
        self._overlap = b"" if self.is_over else text[shown:]
        if self._blanks is None:
            return text[:shown]
        text = self._blanks + text[:shown]
        if text.strip():
            self._blanks = None
            return text
        self._blanks = text
        return b""

    def checkpoint(self) -> Restore:
        saved = self._count, self._overlap, self._is_blank, self._blanks, self.is_over

        def restore() -> None:
            self._count, self._overlap, self._is_blank, self._blanks, self.is_over = saved

        return restore
