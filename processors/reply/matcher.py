"""Follows a whole reply through its structure: thinking, prose, markers and documents.

Several segments may be possible at once, such as prose and the marker that opens a call. We then
follow each as an *alternative*, allow any token that one of them allows, and hold their text back
until one is left.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from processors.alteration.conflicts import state_rules
from processors.checkpoint import Restore
from processors.constraint import Constraint
from processors.errors import MatchError
from processors.masking.token_mask import MaskPool, TokenMask
from processors.reply.segments import (
    DocumentSegmentMatcher,
    FixedSegmentMatcher,
    FreeSegmentMatcher,
    SegmentMatcher,
    marker_of,
)
from processors.reply.structure import END, OutputStructure, Segment
from processors.reply.tokens import Completeness, DocumentSpan, Piece, Progress, TokenReport
from processors.tokens.vocabulary import Vocabulary

_END_SEGMENT = Segment("fixed", "marker", "", next=())


class _Alternative(NamedTuple):
    """One segment that the latest tokens may belong to."""

    segment_index: int  # its index in the structure, or END
    segment: Segment
    matcher: SegmentMatcher
    held: tuple[Piece, ...] = ()  # its text so far, while there are other alternatives


@lru_cache(maxsize=1024)
def _min_documents_to_end(structure: OutputStructure) -> dict[int, float]:
    """For each segment's index, the fewest documents from its start to the reply's end."""
    return structure.costs_to_end(lambda segment: 1 if segment.kind == "document" else 0)


def smallest_budget(
    structure: OutputStructure, constraints: Mapping[str, Constraint], vocabulary: Vocabulary
) -> int:
    """The tokens of the shortest whole reply. Markers after its last document are not needed."""
    documents_ahead = _min_documents_to_end(structure)

    def cost(segment: Segment) -> int:
        if segment.kind == "document":
            return constraints[segment.text].smallest_budget
        if segment.kind == "fixed" and any(documents_ahead[each] == 0 for each in segment.next):
            return 0
        return len(marker_of(vocabulary, segment.text).tokens)

    tokens_to_end = structure.costs_to_end(cost)
    return int(min(tokens_to_end[index] for index in structure.first))


class ReplyMatcher:
    """Follows one reply token by token, and gives the mask for each step."""

    def __init__(
        self,
        structure: OutputStructure,
        constraints: Mapping[str, Constraint],
        vocabulary: Vocabulary,
        shows_special_tokens: bool = False,
        watches_rules: bool = False,
    ) -> None:
        """With `watches_rules`, a forced token that could hide a conflict is not jumped."""
        self._structure, self._constraints, self._vocabulary = structure, constraints, vocabulary
        self._shows_special_tokens, self._watches_rules = shows_special_tokens, watches_rules
        self._token_count = 0
        self.documents: tuple[DocumentSpan, ...] = ()  # the documents that have ended
        self._progress: Progress | None = None
        self._enter(structure.first)

    @property
    def progress(self) -> Progress:
        """Where the reply stands. The object stays the same until the alternatives change."""
        if self._progress is None:
            labels = tuple(
                each.segment.label for each in self._alternatives if each.segment_index != END
            )
            documents, only = self.documents, self._only
            if only and isinstance(only.matcher, DocumentSegmentMatcher):
                documents += (_document_span(only.segment, only.matcher, None),)
            self._progress = Progress(labels, self._completeness(), documents)
        return self._progress

    @property
    def may_stop(self) -> bool:
        """Whether the reply could end here with nothing cut short, not even a marker."""
        return any(
            self._is_whole(each)
            or (isinstance(each.matcher, FreeSegmentMatcher) and each.matcher.may_stop)
            for each in self._alternatives
        )

    @property
    def documents_in_progress(self) -> list[DocumentSegmentMatcher]:
        """The open documents. There are two only while the text could be a call or an answer."""
        matchers = (each.matcher for each in self._alternatives)
        return [each for each in matchers if isinstance(each, DocumentSegmentMatcher)]

    def mask(self) -> TokenMask:
        if self._only:
            return self._only.matcher.mask()
        masks = tuple([each.matcher.mask() for each in self._alternatives])
        return self._vocabulary.cached(MaskPool).union(masks)

    def forced(self) -> tuple[int, ...]:
        """The next tokens that the masks are known to force, and that need not take a step."""
        if not self._only or not (run := self._only.matcher.forced()):
            return ()
        _, segment, matcher, _ = self._only
        if self._watches_rules and self.document:
            run = () if state_rules(self.document).hides_conflict else run[:1]
        if segment.scored == "in_values" and isinstance(matcher, DocumentSegmentMatcher):
            return () if matcher.is_in_open_value else run
        return () if segment.scored == "all" else run

    def advance(self, token: int) -> Sequence[Piece]:
        """Returns the text that the token makes final. Raises MatchError if it is refused."""
        self._token_count += 1
        only = self._only
        if only is None:
            return self._advance_alternatives(token)
        _, segment, matcher, _ = only
        text = matcher.advance(token)
        if matcher.is_over:
            self._leave(only)
        return ((segment.label, text),) if text else ()

    def advance_and_report(self, token: int) -> TokenReport:
        """Like `advance`, but returns all that the replica needs to know of the token."""
        before, only = self.progress, self._only
        is_forced = (
            only is not None
            and only.segment.label == "document"
            and only.matcher.forced()[:1] == (token,)
        )
        pieces = self.advance(token)
        after = self.progress
        return TokenReport(
            pieces, self._held_pieces(), is_forced, None if after is before else after
        )

    def checkpoint(self) -> Restore:
        count, documents, alternatives = self._token_count, self.documents, self._alternatives
        restores = [each.matcher.checkpoint() for each in alternatives]

        def restore() -> None:
            for restore_segment in restores:
                restore_segment()
            self._token_count, self.documents = count, documents
            if self._alternatives is not alternatives:
                self._set_alternatives(alternatives)

        return restore

    def _advance_alternatives(self, token: int) -> Sequence[Piece]:
        survivors = []
        for each in self._alternatives:
            try:
                text = each.matcher.advance(token)
            except MatchError:
                continue
            held = (*each.held, (each.segment.label, text)) if text else each.held
            if each.matcher.is_over:  # The first alternative to finish its segment wins.
                self._leave(each)
                return held
            survivors.append(each._replace(held=held))
        if not survivors:
            raise MatchError(f"token {token} continues none of the segments that may come here")
        if len(survivors) > 1:
            self._set_alternatives(survivors)
            return ()
        self._set_alternatives([survivors[0]._replace(held=())])
        return survivors[0].held

    def _held_pieces(self) -> Sequence[Piece]:
        """The text that ending the reply here would add, by an alternative that could end so."""
        likeliest = self._only or next(
            (
                each
                for each in self._alternatives
                if self._is_whole(each) or isinstance(each.matcher, FreeSegmentMatcher)
            ),
            self._alternatives[0],
        )
        text = likeliest.matcher.held
        return (*likeliest.held, (likeliest.segment.label, text)) if text else likeliest.held

    def _leave(self, finished: _Alternative) -> None:
        if isinstance(finished.matcher, DocumentSegmentMatcher):
            self.documents += (
                _document_span(finished.segment, finished.matcher, self._token_count),
            )
        self._enter(finished.segment.next)

    def _enter(self, indices: tuple[int, ...]) -> None:
        self._set_alternatives([self._new_alternative(index) for index in indices])

    def _set_alternatives(self, alternatives: list[_Alternative]) -> None:
        self._alternatives = alternatives
        # Nearly always there is one alternative, so these two are kept as shortcuts to it.
        self._only = alternatives[0] if len(alternatives) == 1 else None
        matcher = self._only.matcher if self._only else None
        self.document = matcher.matcher if isinstance(matcher, DocumentSegmentMatcher) else None
        self._progress = None
        self.is_over = all(each.segment_index == END for each in alternatives)

    def _new_alternative(self, index: int) -> _Alternative:
        vocabulary = self._vocabulary
        if index == END:
            return _Alternative(END, _END_SEGMENT, SegmentMatcher(vocabulary))
        segment = self._structure.segments[index]
        matcher: SegmentMatcher
        if segment.kind == "document":
            document = self._constraints[segment.text].start(lone_brackets=False)
            matcher = DocumentSegmentMatcher(vocabulary, document, self._token_count)
        elif segment.kind == "fixed":
            matcher = FixedSegmentMatcher(vocabulary, segment)
        else:
            matcher = FreeSegmentMatcher(vocabulary, segment, self._shows_special_tokens)
        return _Alternative(index, segment, matcher)

    def _completeness(self) -> Completeness:
        if self.is_over:
            return "over"
        if any(map(self._is_whole, self._alternatives)):
            return "whole"
        ahead = _min_documents_to_end(self._structure)
        return (
            "owes_document"
            if all(ahead[each.segment_index] for each in self._alternatives)
            else "open"
        )

    def _is_whole(self, alternative: _Alternative) -> bool:
        """Whether only closing markers are missing. A number that could go on is not whole."""
        if alternative.segment_index == END:
            return True
        is_marker = alternative.segment.kind == "fixed"
        if not (is_marker and self.documents):
            return False
        return _min_documents_to_end(self._structure)[alternative.segment_index] == 0


def _document_span(
    segment: Segment, matcher: DocumentSegmentMatcher, end: int | None
) -> DocumentSpan:
    return DocumentSpan(segment.label, segment.text, matcher.start, end)
