"""The matchers for the three kinds of segment in a reply: fixed text, a document and free text."""

from functools import cached_property

import numpy as np

from processors.checkpoint import Restore
from processors.document.parse_state import IN_ATOM, IN_RAW_TEXT, IN_STRING
from processors.errors import MatchError
from processors.masking.token_mask import MaskPool, TokenMask
from processors.matcher import Matcher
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
        """The text that is not final yet, and that ending the reply here would add."""
        return b""

    def mask(self) -> TokenMask:
        pool, forced = self._vocabulary.cached(MaskPool), self.forced()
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
    """Forces the tokens of a marker, which adds no text to the reply."""

    def __init__(self, vocabulary: Vocabulary, segment: Segment) -> None:
        super().__init__(vocabulary)
        self._remaining_tokens = marker_of(vocabulary, segment.text).tokens

    def forced(self) -> tuple[int, ...]:
        return self._remaining_tokens

    def advance(self, token: int) -> bytes:
        if token != self._remaining_tokens[0]:
            raise MatchError(f"token {token} is not the next of a marker")
        self._remaining_tokens = self._remaining_tokens[1:]
        self.is_over = not self._remaining_tokens
        return b""

    def checkpoint(self) -> Restore:
        saved = self._remaining_tokens, self.is_over

        def restore() -> None:
            self._remaining_tokens, self.is_over = saved

        return restore


class DocumentSegmentMatcher(SegmentMatcher):
    """Follows a document with its constraint's own matcher."""

    def __init__(self, vocabulary: Vocabulary, matcher: Matcher, start: int) -> None:
        super().__init__(vocabulary)
        self.matcher = matcher
        self.start = start  # the number of the reply's tokens before the document

    @property
    def held(self) -> bytes:
        return self.matcher.held

    @property
    def is_in_open_value(self) -> bool:
        """Whether the document is in a number, or in a string that is not an enum value."""
        position, nodes = self.matcher.position, self.matcher.constraint.grammar.graph.nodes
        if position.mode is IN_ATOM:
            return self.matcher.last_json[-1:].isdigit()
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
        return matcher.last_json

    def checkpoint(self) -> Restore:
        restore_matcher, was_over = self.matcher.checkpoint(), self.is_over

        def restore() -> None:
            restore_matcher()
            self.is_over = was_over

        return restore


class Marker:
    """The text of a fixed segment, or the text that ends a free one in any tokenization."""

    def __init__(self, vocabulary: Vocabulary, text: str) -> None:
        self._vocabulary = vocabulary
        self.text = text.encode()
        self.tokens = tuple(vocabulary.encode(text))
        self._masks: dict[tuple[int, bool, bool, bytes], TokenMask] = {}

    @cached_property
    def _completing_tokens(self) -> list[int]:
        """The tokens that hold the marker, or that start with a suffix of it."""
        marker, texts = self.text, map(self._vocabulary.text, range(self._vocabulary.size))
        if not marker:
            return []
        suffixes = tuple(marker[start:] for start in range(len(marker)))
        return [
            token for token, text in enumerate(texts) if text.startswith(suffixes) or marker in text
        ]

    def overlap(self, text: bytes) -> int:
        """How many of the marker's first bytes `text` ends with."""
        if not self.text or self.text[0] not in text:  # This settles nearly every token.
            return 0
        sizes = range(min(len(text), len(self.text)), 0, -1)
        return next((size for size in sizes if text.endswith(self.text[:size])), 0)

    def mask(
        self, overlap: int, *, allows_marker: bool, allows_end: bool, banned_start: bytes
    ) -> TokenMask:
        """The mask for free text that already ends with `overlap` bytes of the marker.

        A token may never run on past the marker. The flags say whether it may complete the marker,
        whether it may be an end token, and whether it is banned from opening with `{`.
        """
        key = overlap, allows_marker, allows_end, banned_start
        if key not in self._masks:
            vocabulary = self._vocabulary
            allowed = np.array([bool(text) for text in vocabulary.tokens])
            allowed[list(vocabulary.controls)] = True
            for token in self._completing_tokens:
                text = self.text[:overlap] + vocabulary.text(token)
                allowed[token] = self.text not in (text[:-1] if allows_marker else text)
            bits = bitmask.pack(allowed)
            if not allows_end:
                bitmask.forbid(bits, vocabulary.end_tokens)
            if banned_start:
                bits &= ~vocabulary.where(lambda text: text.lstrip().startswith(banned_start))
            self._masks[key] = vocabulary.cached(MaskPool).intern(bits)
        return self._masks[key]


def marker_of(vocabulary: Vocabulary, text: str) -> Marker:
    """Returns the one `Marker` for this text, so that all replies share its masks."""
    return vocabulary.cached(Marker, text)


class FreeSegmentMatcher(SegmentMatcher):
    """Follows thinking or prose, up to the marker that ends it."""

    def __init__(
        self, vocabulary: Vocabulary, segment: Segment, shows_special_tokens: bool
    ) -> None:
        super().__init__(vocabulary)
        self.marker = marker_of(vocabulary, segment.text)
        self._segment = segment
        self._hidden_tokens = () if shows_special_tokens else vocabulary.hidden_controls
        self._token_count = 0
        self._partial_marker = b""  # the latest bytes, while they may be the start of the marker
        self._is_blank = True
        # The blanks that open prose are held, and are dropped if calls follow at once. This is None
        # once they are released, and in a segment that holds none.
        self._leading_blanks: bytes | None = (
            b"" if segment.label == "text" and segment.next else None
        )

    @property
    def may_stop(self) -> bool:
        return self._segment.may_end and not self._partial_marker

    @property
    def held(self) -> bytes:
        return (self._leading_blanks or b"") + self._partial_marker

    def mask(self) -> TokenMask:
        segment = self._segment
        if self.forced():
            return super().mask()
        return self.marker.mask(
            len(self._partial_marker),
            allows_marker=bool(segment.next),
            allows_end=segment.may_end,
            banned_start=segment.banned_start if self._is_blank else b"",
        )

    def forced(self) -> tuple[int, ...]:
        limit = self._segment.limit
        if limit is None or self._token_count < limit:
            return ()
        return self.marker.tokens[self._token_count - limit :]

    def advance(self, token: int) -> bytes:
        text = self._partial_marker + self._vocabulary.text(token)
        if self._is_blank and text.strip():
            self._is_blank = False
            if text.lstrip()[:1] == self._segment.banned_start:
                raise MatchError("prose cannot open with the bracket that starts a call")
        self._token_count += 1
        overlap = self.marker.overlap(text)
        self.is_over = 0 < overlap == len(self.marker.text)
        if token in self._hidden_tokens and not overlap:
            text = self._partial_marker
        marker_start = len(text) - overlap
        self._partial_marker = b"" if self.is_over else text[marker_start:]
        if self._leading_blanks is None:
            return text[:marker_start]
        text = self._leading_blanks + text[:marker_start]
        if text.strip():
            self._leading_blanks = None
            return text
        self._leading_blanks = text
        return b""

    def checkpoint(self) -> Restore:
        token_count, is_blank, is_over = self._token_count, self._is_blank, self.is_over
        partial_marker, leading_blanks = self._partial_marker, self._leading_blanks

        def restore() -> None:
            self._token_count, self._is_blank, self.is_over = token_count, is_blank, is_over
            self._partial_marker, self._leading_blanks = partial_marker, leading_blanks

        return restore
