"""Follows a whole reply through its structure: thinking, prose, markers and documents."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from processors.alteration.conflicts import state_rules
from processors.checkpoint import Restore
from processors.errors import MatchError
from processors.masking.token_mask import MaskPool, TokenMask
from processors.matcher import Constraint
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

_END_SEGMENT = Segment("fixed", "marker", "", ())


class _Alternative(NamedTuple):
    """One way to read the tokens so far. Its text is held back while there are others."""

    number: int  # of its segment in the structure, or END
    segment: Segment
    matcher: SegmentMatcher
    held: tuple[Piece, ...] = ()


@lru_cache(maxsize=1024)
def _documents_ahead(structure: OutputStructure) -> dict[int, float]:
    """From the start of each segment, the fewest documents with which the reply can end."""
    return structure.distances(lambda segment: segment.kind == "document")


def smallest_budget(
    structure: OutputStructure, constraints: Mapping[str, Constraint], vocabulary: Vocabulary
) -> int:
    """A reply is whole without the markers that follow its last document."""
    documents_ahead = _documents_ahead(structure)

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
        shows_special_tokens: bool = False,
        watches_rules: bool = False,
    ) -> None:
        """With `watches_rules`, a forced token that could hide a conflict is not jumped."""
        self._structure, self._constraints, self._vocabulary = structure, constraints, vocabulary
        self._shows_special_tokens, self._watches_rules = shows_special_tokens, watches_rules
        self._count = 0
        self.documents: tuple[DocumentSpan, ...] = ()  # that have ended
        self._progress: Progress | None = None
        self._enter(structure.first)

    @property
    def progress(self) -> Progress:
        """It is the same object until the reply enters, leaves or rules out a segment."""
        if self._progress is None:
            labels = tuple(each.segment.label for each in self._alternatives if each.number != END)
            documents, only = self.documents, self._only
            if only and isinstance(only.matcher, DocumentSegmentMatcher):
                documents += (_span(only.segment, only.matcher, None),)
            self._progress = Progress(labels, self._completeness(), documents)
        return self._progress

    @property
    def may_stop(self) -> bool:
        """Whether it could end here with nothing broken off, not even a marker."""
        return any(
            self._is_whole(each)
            or (isinstance(each.matcher, FreeSegmentMatcher) and each.matcher.may_stop)
            for each in self._alternatives
        )

    @property
    def documents_in_progress(self) -> list[DocumentSegmentMatcher]:
        """More than one only while a call and a document read alike."""
        matchers = (each.matcher for each in self._alternatives)
        return [each for each in matchers if isinstance(each, DocumentSegmentMatcher)]

    def mask(self) -> TokenMask:
        if self._only:
            return self._only.matcher.mask()
        masks = tuple([each.matcher.mask() for each in self._alternatives])
        return self._vocabulary.table(MaskPool).union(masks)

    def forced(self) -> tuple[int, ...]:
        """The next tokens, as far as the masks are known to leave no choice and none is scored."""
        if not self._only or not (run := self._only.matcher.forced()):
            return ()
        _, segment, matcher, _ = self._only
        if self._watches_rules and self.document:
            run = () if state_rules(self.document).hides_conflict else run[:1]
        if segment.scored == "in_values" and isinstance(matcher, DocumentSegmentMatcher):
            return () if matcher.is_in_open_value else run
        return () if segment.scored == "all" else run

    def advance(self, token: int) -> Sequence[Piece]:
        """Returns the text that the token settles. Raises MatchError if the token is refused."""
        self._count += 1
        only = self._only
        if only is None:
            return self._advance_alternatives(token)
        _, segment, matcher, _ = only
        text = matcher.advance(token)
        if matcher.is_over:
            self._leave(only)
        return ((segment.label, text),) if text else ()

    def advance_and_report(self, token: int) -> TokenReport:
        before, only = self.progress, self._only
        is_in_document = only is not None and only.segment.label == "document"
        is_forced = bool(only and is_in_document and only.matcher.forced()[:1] == (token,))
        pieces = self.advance(token)
        after = self.progress
        return TokenReport(pieces, self._held(), is_forced, None if after is before else after)

    def checkpoint(self) -> Restore:
        count, documents, alternatives = self._count, self.documents, self._alternatives
        restores = [each.matcher.checkpoint() for each in alternatives]

        def restore() -> None:
            for restore_segment in restores:
                restore_segment()
            self._count, self.documents = count, documents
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
            if each.matcher.is_over:  # the first alternative to finish its segment is the true one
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

    def _held(self) -> Sequence[Piece]:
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
            self.documents += (_span(finished.segment, finished.matcher, self._count),)
        self._enter(finished.segment.next)

    def _enter(self, numbers: tuple[int, ...]) -> None:
        self._set_alternatives([self._start(number) for number in numbers])

    def _set_alternatives(self, alternatives: list[_Alternative]) -> None:
        self._alternatives = alternatives
        self._only = alternatives[0] if len(alternatives) == 1 else None  # as nearly always
        matcher = self._only and self._only.matcher
        self.document = matcher.matcher if isinstance(matcher, DocumentSegmentMatcher) else None
        self._progress = None
        self.is_over = all(each.number == END for each in alternatives)

    def _start(self, number: int) -> _Alternative:
        vocabulary = self._vocabulary
        if number == END:
            return _Alternative(END, _END_SEGMENT, SegmentMatcher(vocabulary))
        segment = self._structure.segments[number]
        matcher: SegmentMatcher
        if segment.kind == "document":
            document = self._constraints[segment.text].start(lone_brackets=False)
            matcher = DocumentSegmentMatcher(vocabulary, document, self._count)
        elif segment.kind == "fixed":
            matcher = FixedSegmentMatcher(vocabulary, segment)
        else:
            matcher = FreeSegmentMatcher(vocabulary, segment, self._shows_special_tokens)
        return _Alternative(number, segment, matcher)

    def _completeness(self) -> Completeness:
        if self.is_over:
            return "over"
        if any(map(self._is_whole, self._alternatives)):
            return "whole"
        ahead = _documents_ahead(self._structure)
        return "owes_document" if all(ahead[each.number] for each in self._alternatives) else "open"

    def _is_whole(self, alternative: _Alternative) -> bool:
        """Whether nothing but closing markers is missing. A number that could go on is not."""
        if alternative.number == END:
            return True
        is_marker = alternative.segment.kind == "fixed"
        is_trailing = is_marker and not _documents_ahead(self._structure)[alternative.number]
        return is_trailing and bool(self.documents)


def _span(segment: Segment, matcher: DocumentSegmentMatcher, end: int | None) -> DocumentSpan:
    return DocumentSpan(segment.label, segment.text, matcher.start, end)
