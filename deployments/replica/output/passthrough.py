"""The short way for the commonest choices, whose tokens are simply their text.

A `Sequence` follows each token with a matcher of its own, to tell thinking, calls and text apart.
A reply that is all prose or all one document has nothing to tell apart. The scheduler knows where
the document ends, and the final check whether it is right.
"""

import codecs
from typing import Literal
from weakref import WeakKeyDictionary

from deployments.protocol.events import Delta, Finish, Text
from deployments.replica.output.processor import Output, ReplyPlan, Sequence
from processors.errors import MatchError
from processors.matcher import Constraint
from processors.reply.structure import PROSE, document_structure

LONG_OPENING = 256  # tokens

_openings: WeakKeyDictionary[Constraint, list[int] | None] = WeakKeyDictionary()


class PassthroughDetokenizer:
    """It stands in for a `Sequence`, and gives the same events."""

    rates = False

    def __init__(self, choice: int, plan: ReplyPlan, opening: list[int]) -> None:
        self.tokens = list(opening)
        self.cached_tokens: int | None = None
        self.forced_tokens = len(opening)
        self.finish = Finish(choice, "truncated", 0)  # until it has concluded
        self._vocabulary, self._budget = plan.vocabulary, plan.budget
        self._is_prose = plan.structure == PROSE
        goes_on = self._is_prose and plan.sampling.ignore_eos
        self._ends = () if goes_on else plan.vocabulary.end_tokens
        self._reason: Literal["stop", "length", "truncated"] | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._taken = 0  # tokens

    @property
    def is_finished(self) -> bool:
        return self._reason is not None

    def receive(self, output: Output) -> bool:
        """Returns whether this run of the engine is over."""
        for token in output.tokens:
            self.tokens.append(token)
            if token in self._ends:
                self._reason = "stop"
                return True
        if output.is_complete:
            self._reason = "stop"
        elif len(self.tokens) >= self._budget:
            self._reason = "length" if self._is_prose else "truncated"
        return self.is_finished

    def take(self) -> list[Delta]:
        vocabulary, fresh = self._vocabulary, self.tokens[self._taken :]
        self._taken += len(fresh)
        shown = (t for t in fresh if t not in vocabulary.silent and t not in self._ends)
        text = self._decoder.decode(b"".join(map(vocabulary.text, shown)), self.is_finished)
        return [Text(self.finish.choice, text)] if text else []

    def conclude(self) -> None:
        assert self._reason
        self.finish = self.finish._replace(
            reason=self._reason,
            tokens=len(self.tokens),
            forced_tokens=min(self.forced_tokens, len(self.tokens)),
            cached_tokens=self.cached_tokens or 0,
        )


OutputProcessor = PassthroughDetokenizer | Sequence


def output_processor_for(choice: int, plan: ReplyPlan) -> OutputProcessor:
    shows_tokens = plan.marks_forced or plan.returns_ids or not plan.sampling.skip_special_tokens
    if shows_tokens or plan.may_interrupt:
        return Sequence(choice, plan)
    if plan.structure == PROSE:
        return PassthroughDetokenizer(choice, plan, [])
    key = plan.structure.segments[0].text
    opening = _opening(plan.constraints[key]) if plan.structure == document_structure(key) else None
    if opening is None or len(opening) >= plan.budget:
        return Sequence(choice, plan)
    return PassthroughDetokenizer(choice, plan, opening if plan.jumps else [])


def _opening(constraint: Constraint) -> list[int] | None:
    """The tokens that every document starts with. None if they are many, or all that it has."""
    if constraint not in _openings:
        _openings[constraint] = _forced_start(constraint)
    return _openings[constraint]


def _forced_start(constraint: Constraint) -> list[int] | None:
    matcher, tokens = constraint.start(lone_brackets=False), []
    try:
        while run := matcher.forced():
            tokens += run
            if len(tokens) > LONG_OPENING:
                return None
            for token in run:
                matcher.advance(token)
    except MatchError:
        return None
    return None if matcher.is_over else tokens
