"""Takes back an `x-verbatim` string that the model did not mean, where null may stand instead.

A model that finds nothing to copy still opens a string, for `"unknown"`. The masks then leave it
only pieces of the text, and whichever it takes is wrong.
"""

from dataclasses import dataclass, field

from processors.closing.places import Place
from processors.document.position import IN_STRING
from processors.matcher import Constraint
from processors.reply.revision import Revision
from processors.reply.segments import DocumentSegmentMatcher
from processors.reply.tokens import SampledToken
from processors.reply.wishes import Remainder
from processors.tokens.quotes import closing_quote


@dataclass
class _Copy:
    first: int  # the number of tokens before the one that opens it
    lead: bytes  # of that token, before the quote
    stop: int  # the bytes of JSON before the quote
    content: bytes
    doubts: list[tuple[int, bytes]] = field(default_factory=list)  # masked first choices, by place


class Nulling:
    def __init__(self) -> None:
        self._copy: _Copy | None = None

    @property
    def unsettled(self) -> int | None:
        """The first token that may be taken back."""
        return self._copy.first if self._copy else None

    def forget(self) -> None:
        self._copy = None

    def revision(
        self, run: DocumentSegmentMatcher, step: SampledToken, index: int
    ) -> Revision | None:
        """Before `run` takes `step`, which has so many tokens before it."""
        matcher = run.matcher
        texts = matcher.constraint.vocabulary.tokens
        text, copy = texts[step.token], self._copy
        if copy:
            if (effect := step.mask_effect) and effect.is_first_choice_masked:
                copy.doubts.append((len(copy.content), texts[effect.first_choice]))
            copy.content += text
            end = closing_quote(copy.content) if b'"' in text else None
            if _is_overruled(copy, end):
                text, edits = copy.lead + b"null", [copy.stop + len(b"null")]
                return Revision(copy.first, text, copy.stop, edits, run.start, len(copy.lead))
            if end is None:
                return None
        self._copy = _opened(matcher.constraint, matcher.place, text, index)
        return None


def _is_overruled(copy: _Copy, end: int | None) -> bool:
    """A doubt is settled once the text is as long as the token that was wished for."""
    content = copy.content[:end]
    due = [
        each for each in copy.doubts if end is not None or each[0] + len(each[1]) <= len(content)
    ]
    copy.doubts = [each for each in copy.doubts if each not in due]
    return not all(
        Remainder(None if place else b"", content[place:], b'"').is_meant_by(wish)
        for place, wish in due
    )


def _opened(constraint: Constraint, place: Place, token: bytes, index: int) -> _Copy | None:
    """The string that the token opens, if it must be a piece or null. Null may repeat an item."""
    lead, quote, content = token.rpartition(b'"')
    before = constraint.place_after(place, lead) if quote else None
    if before is None or before.position.in_string or before.position.frame.histories:
        return None
    after, verbatim = constraint.place_after(before, quote), constraint.grammar.verbatim
    if not after or after.position.mode is not IN_STRING or after.size != before.size + 1:
        return None  # in a notation, the quote may be content
    nodes = [verbatim.get(slot.node) for slot in before.position.frame.slots]
    if all(n and n.others.matches("null") for n in nodes) and constraint.place_after(
        before, b"null"
    ):
        return _Copy(index, lead, before.size, content)
    return None
