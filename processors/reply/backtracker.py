"""Holds a reply's latest tokens back while they may yet be revised, and makes the revisions."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy, deepcopy
from typing import Literal, NamedTuple

from processors.budget.truncation_repair import TruncationRepair
from processors.checkpoint import Restore
from processors.errors import MatchError
from processors.notation.lexicon import tokens_of
from processors.reply.backtrack import Backtrack
from processors.reply.matcher import ReplyMatcher
from processors.reply.null_fallback import VerbatimNullFallback
from processors.reply.tokens import REFUSED, SampledToken, TokenReport
from processors.reply.typography import respelled
from processors.tokens.vocabulary import Vocabulary

Cause = Literal["closing", "nulling"]


class Edit(NamedTuple):
    """What a revision did to a value. Places count the bytes of its document's JSON."""

    cause: Cause
    stop: int  # where the model's own text had stopped


class Backtracker:
    def __init__(
        self,
        new_matcher: Callable[[], ReplyMatcher],
        vocabulary: Vocabulary,
        budget: int,
        closes: bool,
        nulls: bool,
    ) -> None:
        self._new_matcher, self._vocabulary, self._budget = new_matcher, vocabulary, budget
        self.matcher = new_matcher()
        self.tokens: list[int] = []
        self.is_finished = False  # no more tokens are wanted
        self.has_closed = False  # the budget ran out, and the reply went back
        self.is_closed = False  # and its ending is ours
        self.lacks_room = False  # not even the shortest reply fits
        self.edits: dict[tuple[int, int], Edit] = {}  # by its document's start, and its end there
        self._steps: list[SampledToken] = []
        self._taken = 0
        self._checkpoints: dict[int, Restore] = {}  # of the matcher, before each unsettled token
        self._closing = TruncationRepair(vocabulary, budget) if closes else None
        self._nulling = VerbatimNullFallback() if nulls else None
        if self._closing:
            self._closing.follow(self.matcher, self.tokens)

    def fork(self) -> "Backtracker":
        """Another choice's reviser, after the same forced opening. Nothing is planned again."""
        twin = copy(self)
        twin.tokens, twin._steps = self.tokens.copy(), self._steps.copy()
        twin.edits, twin._nulling = self.edits.copy(), deepcopy(self._nulling)
        twin._closing = self._closing and self._closing.fork()
        twin.matcher, twin._checkpoints = self._new_matcher(), {}
        settled = self._settled()
        for place, step in enumerate(self._steps):
            if place >= settled:
                twin._checkpoints[place] = twin.matcher.checkpoint()
            if not step.report.is_refused:
                twin.matcher.advance(step.token)
        return twin

    def add_forced(self, token: int) -> bool:
        """Like `add`, for a token that no run of the engine has reported."""
        return self.add(_unreported(token))

    def add(self, step: SampledToken) -> bool:
        """Returns whether tokens were taken back. The model must then go on from `tokens`."""
        runs, is_revised = self.matcher.documents_in_progress, False
        nulling = self._nulling if len(runs) == 1 else None
        if nulling and (tokens := respelled(runs[0].matcher, step)):
            self._add_ours(tokens)
            return True
        if nulling and (revision := nulling.revision(runs[0], step, len(self.tokens))):
            is_revised = self._revise(revision, "nulling")
        if not is_revised:
            self._append(step)
        if len(self.tokens) < self._budget or self.is_finished:
            return is_revised
        if self._closing and self.matcher.progress.completeness == "owes_document":
            if revision := self._closing.revision(self.tokens):
                self.has_closed = True
                return self._revise(revision, "closing")
            self.lacks_room = True
        self.is_finished = True
        return is_revised

    def take(self) -> list[SampledToken]:
        """The steps that have become final since the last call."""
        steps = self._steps[self._taken : self._settled()]
        for place in range(self._taken, self._taken + len(steps)):
            self._checkpoints.pop(place, None)
        self._taken += len(steps)
        return steps

    def _settled(self) -> int:
        """So many tokens will not be taken back."""
        settled = len(self.tokens)
        if self._closing and not self.is_finished:
            settled = self._closing.settled
        if self._nulling and self._nulling.unsettled is not None and not self.is_finished:
            settled = min(settled, self._nulling.unsettled)
        return settled

    def _add_ours(self, tokens: list[int]) -> None:
        for token in tokens:
            if self.add(_unreported(token)._replace(is_ours=True)) or self.is_finished:
                return

    def _append(self, step: SampledToken) -> None:
        self._checkpoints[len(self.tokens)] = self.matcher.checkpoint()
        report = REFUSED
        if not step.report.is_refused:
            with suppress(MatchError):
                report = self.matcher.advance_and_report(step.token)
        self.tokens.append(step.token)
        self._steps.append(step._replace(report=report))
        if report.is_refused:  # the final check will say what is wrong with the reply
            self.is_finished = True
            return
        self.is_finished |= self.matcher.is_over
        if self._closing and not self.is_finished:
            self._closing.follow(self.matcher, self.tokens)

    def _revise(self, revision: Backtrack, cause: Cause) -> bool:
        tokens = tokens_of(self._vocabulary, revision.text, briefly=revision.is_final)
        if revision.tokens + len(tokens) >= self._budget and not revision.is_final:
            tokens = tokens_of(self._vocabulary, revision.text, briefly=True)
        if revision.tokens + len(tokens) > self._budget:
            return False
        if revision.tokens < len(self.tokens):
            self._checkpoints[revision.tokens]()
        del self.tokens[revision.tokens :], self._steps[revision.tokens :]
        document, stop = revision.document, revision.stop
        self.edits = {end: edit for end, edit in self.edits.items() if end <= (document, stop)}
        self.edits |= {(document, end): Edit(cause, stop) for end in revision.edits}
        if self._nulling:
            self._nulling.forget()
        self.is_finished = self.is_closed = revision.is_final
        if self._closing:
            self._closing.forget_after(revision.tokens, revision.kept)
            self._closing.resume(self.matcher)
        for token in tokens:
            self._append(_unreported(token)._replace(is_ours=True))
        return True


def _unreported(token: int) -> SampledToken:
    """The reviser's own matcher fills the report in."""
    return SampledToken(token, TokenReport(()), took_step=False)
