"""Takes back an `x-verbatim` value that the model did not mean, where null may stand instead.

A model that finds nothing to copy still opens a string, for `"unknown"`. The masks then leave it
only pieces of the text, and whichever it takes is wrong. So it is with a number that it has worked
out, and that the text does not hold.
"""

import re
from dataclasses import dataclass, field

from processors.budget.cut_points import CutPoint
from processors.document.parse_state import IN_ATOM, IN_STRING
from processors.matcher import Constraint
from processors.regex.terms import NOTHING
from processors.reply.backtrack import Backtrack
from processors.reply.segments import DocumentSegmentMatcher
from processors.reply.tokens import SampledToken
from processors.reply.value_suffix import ValueSuffix
from processors.tokens.quotes import closing_quote

_NUMBER_START = re.compile(rb"-?[0-9]*\Z")
_AFTER_A_NUMBER = re.compile(rb"[^\w.+-]")


@dataclass
class _Copy:
    first: int  # the number of tokens before the one that opens it
    lead: bytes  # of that token, before the value
    stop: int  # the bytes of JSON before the value
    content: bytes
    closer: bytes | None  # a string's quote. None for a number
    doubts: list[tuple[int, bytes]] = field(default_factory=list)  # masked first choices, by place


class VerbatimNullFallback:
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
    ) -> Backtrack | None:
        """Before `run` takes `step`, which has so many tokens before it."""
        matcher = run.matcher
        texts = matcher.constraint.vocabulary.tokens
        text, copy = texts[step.token], self._copy
        effect = step.mask_effect
        wish = texts[effect.first_choice] if effect and effect.is_first_choice_masked else None
        if copy:
            if wish is not None:
                copy.doubts.append((len(copy.content), wish))
            copy.content += text
            end = _end_of(copy, text)
            if _is_overruled(copy, end):
                text, edits = copy.lead + b"null", [copy.stop + len(b"null")]
                return Backtrack(copy.first, text, copy.stop, edits, run.start, len(copy.lead))
            if end is None:
                return None
        self._copy = copy = _opened(matcher.constraint, matcher.place, text, index)
        if copy and copy.closer is None and wish is not None:  # its first token is content too
            copy.doubts.append((0, wish))
        return None


def _end_of(copy: _Copy, token: bytes) -> int | None:
    """Where its content ends, if `token` has ended it."""
    if copy.closer:
        return closing_quote(copy.content) if copy.closer in token else None
    after = _AFTER_A_NUMBER.search(copy.content)
    return after.start() if after else None


def _is_overruled(copy: _Copy, end: int | None) -> bool:
    """A doubt is settled once the text is as long as the token that was wished for."""
    content = copy.content[:end]
    if end is None and content.decode(errors="ignore").encode() != content:
        return False  # its last character is not whole yet
    due = [
        each for each in copy.doubts if end is not None or each[0] + len(each[1]) <= len(content)
    ]
    copy.doubts = [each for each in copy.doubts if each not in due]
    return not all(
        ValueSuffix(None if place else b"", content[place:], copy.closer).is_meant_by(wish)
        for place, wish in due
    )


def _opened(constraint: Constraint, place: CutPoint, token: bytes, index: int) -> _Copy | None:
    """The value that the token opens, if it must be a copy or null. Null may repeat an item."""
    lead, opener, content = token.rpartition(b'"')
    closer: bytes | None = opener
    if not opener:
        number = _NUMBER_START.search(token)
        assert number
        lead, opener, content, closer = token[: number.start()], number[0][:1], number[0], None
    before = constraint.place_after(place, lead) if opener else None
    if before is None or before.position.in_string or before.position.mode is IN_ATOM:
        return None
    after, frame = constraint.place_after(before, opener), before.position.frame
    if not after or after.position.mode is not (IN_STRING if closer else IN_ATOM):
        return None
    if after.size != before.size + 1 or frame.histories:
        return None  # in a notation, a quote may be content
    for slot in frame.slots:
        node = constraint.grammar.verbatim.get(slot.node)
        if not (node and node.others.matches("null") and (closer or node.numbers is not NOTHING)):
            return None
    may_be_null = constraint.place_after(before, b"null")
    return _Copy(index, lead, before.size, content, closer) if may_be_null else None
