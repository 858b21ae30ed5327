"""Holds back a reply's latest tokens while they may still be replaced, and replaces them.

Three things replace tokens: closing at the budget (`budget.truncation_repair`), null in place of an
`x-verbatim` value (`null_fallback`), and the request's own spelling of a mark (`typography`).
"""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from copy import copy, deepcopy
from functools import partial
from itertools import accumulate
from typing import Literal, NamedTuple

from processors.budget.backtrack import Backtrack
from processors.budget.truncation_repair import OpenDocument, ReplySnapshot, TruncationRepair
from processors.checkpoint import Restore
from processors.errors import MatchError
from processors.notation.control_tokens import token_bytes, tokens_of
from processors.reply.matcher import ReplyMatcher
from processors.reply.null_fallback import VerbatimNullFallback
from processors.reply.tokens import REFUSED, SampledToken, TokenReport
from processors.reply.typography import respell_masked_mark
from processors.tokens.vocabulary import Vocabulary

EditCause = Literal["closing", "nulling"]


class Edit(NamedTuple):
    """Why a backtrack changed a value, and how much of the document the model had written."""

    cause: EditCause
    stop: int  # the offset in the document's JSON at which the model's own text ended
    probability: float | None = None  # see `Backtrack.probability`


class Backtracker:
    """Follows one choice with a matcher of its own, and releases each token once it is final."""

    def __init__(
        self,
        new_matcher: Callable[[], ReplyMatcher],
        vocabulary: Vocabulary,
        budget: int,
        closes: bool,
        nulls: bool,
    ) -> None:
        """`closes` turns on the repair at the budget, and `nulls` the `x-verbatim` fallback."""
        self._new_matcher, self._vocabulary, self._budget = new_matcher, vocabulary, budget
        self.matcher = new_matcher()
        self.tokens: list[int] = []
        self.is_finished = False  # The reply needs no more tokens.
        self.has_closed = False  # The budget ran out, and tokens were taken back for that reason.
        self.is_closed = False  # We wrote the reply's ending, and not the model.
        self.no_ending_fits = False  # The budget ran out, and no ending fits it.
        # An edit's key is its document's first token, and the end of its value in that JSON.
        self.edits: dict[tuple[int, int], Edit] = {}
        self._sampled: list[SampledToken] = []  # one for each of `tokens`
        self._taken_count = 0
        # By a token's index, the matcher's state before that token. Taken tokens have none.
        self._checkpoints: dict[int, Restore] = {}
        self._null_fallback = VerbatimNullFallback() if nulls else None
        self._repair: TruncationRepair | None = None
        if closes:
            self._repair = TruncationRepair(vocabulary, budget, partial(token_bytes, vocabulary))
            self._repair.follow(self._snapshot(), self.tokens)

    def fork(self) -> "Backtracker":
        """Returns a copy for another choice with the same forced opening. It reuses our plans."""
        forked = copy(self)
        forked.tokens, forked._sampled = self.tokens.copy(), self._sampled.copy()
        forked.edits, forked._null_fallback = self.edits.copy(), deepcopy(self._null_fallback)
        forked._repair = self._repair.fork() if self._repair else None
        forked.matcher, forked._checkpoints = self._new_matcher(), {}
        final_count = self._final_token_count()
        for index, sampled in enumerate(self._sampled):
            if index >= final_count:
                forked._checkpoints[index] = forked.matcher.checkpoint()
            if not sampled.report.is_refused:
                forked.matcher.advance(sampled.token)
        return forked

    def add_forced(self, token: int) -> bool:
        """Like `add`, for a forced token that did not come from the engine."""
        return self.add(_not_sampled(token, is_ours=False))

    def add(self, sampled: SampledToken) -> bool:
        """Returns True if tokens were replaced. The model must then go on from `self.tokens`."""
        documents, has_backtracked = self.matcher.documents_in_progress, False
        if self._null_fallback and len(documents) == 1:
            if respelled := respell_masked_mark(documents[0].matcher, sampled):
                self._add_ours(respelled)
                return True
            if backtrack := self._null_fallback.check(documents[0], sampled, len(self.tokens)):
                has_backtracked = self._apply(backtrack, "nulling")
        if not has_backtracked:
            self._append(sampled)
        if len(self.tokens) < self._budget or self.is_finished:
            return has_backtracked
        if self._repair and self.matcher.progress.completeness == "owes_document":
            if backtrack := self._repair.next_backtrack(self.tokens):
                self.has_closed = True
                return self._apply(backtrack, "closing")
            self.no_ending_fits = True
        self.is_finished = True
        return has_backtracked

    def take(self) -> list[SampledToken]:
        """Returns the tokens that have become final since the last call."""
        final = self._sampled[self._taken_count : self._final_token_count()]
        for index in range(self._taken_count, self._taken_count + len(final)):
            self._checkpoints.pop(index, None)
        self._taken_count += len(final)
        return final

    def _final_token_count(self) -> int:
        """How many of the reply's first tokens will never be taken back."""
        if self.is_finished:
            return len(self.tokens)
        count = self._repair.final_token_count if self._repair else len(self.tokens)
        if self._null_fallback and (held_from := self._null_fallback.held_from) is not None:
            return min(count, held_from)
        return count

    def _add_ours(self, tokens: list[int]) -> None:
        for token in tokens:
            if self.add(_not_sampled(token, is_ours=True)) or self.is_finished:
                return

    def _append(self, sampled: SampledToken) -> None:
        self._checkpoints[len(self.tokens)] = self.matcher.checkpoint()
        report = REFUSED
        if not sampled.report.is_refused:
            with suppress(MatchError):
                report = self.matcher.advance_and_report(sampled.token)
        self.tokens.append(sampled.token)
        self._sampled.append(sampled._replace(report=report))
        # After a refused token, the final check will say what is wrong with the reply.
        if report.is_refused or self.matcher.is_over:
            self.is_finished = True
        if self._repair and not self.is_finished:
            self._repair.follow(self._snapshot(), self.tokens)

    def _apply(self, backtrack: Backtrack, cause: EditCause) -> bool:
        """Carries out the backtrack. Returns False, and changes nothing, if it does not fit."""
        kept_tokens = backtrack.kept_tokens
        new_tokens = tokens_of(self._vocabulary, backtrack.text, briefly=backtrack.is_final)
        if kept_tokens + len(new_tokens) >= self._budget and not backtrack.is_final:
            new_tokens = tokens_of(self._vocabulary, backtrack.text, briefly=True)
        if kept_tokens + len(new_tokens) > self._budget:
            return False
        ours = self._replacements(new_tokens, backtrack)
        if kept_tokens < len(self.tokens):
            restore_matcher = self._checkpoints[kept_tokens]
            restore_matcher()
        del self.tokens[kept_tokens:], self._sampled[kept_tokens:]
        document, cut = backtrack.document_start, backtrack.model_json_end
        self.edits = {key: edit for key, edit in self.edits.items() if key <= (document, cut)}
        self.edits |= {
            (document, end): Edit(cause, cut, backtrack.probability) for end in backtrack.edit_ends
        }
        if self._null_fallback:
            self._null_fallback.reset()
        self.is_finished = self.is_closed = backtrack.is_final
        if self._repair:
            self._repair.rewind(backtrack, self._snapshot())
        for each in ours:
            self._append(each)
        return True

    def _replacements(self, tokens: list[int], backtrack: Backtrack) -> list[SampledToken]:
        """Marks the tokens as ours, and hands on the probability of a token that is split."""
        ours = [_not_sampled(token, is_ours=True) for token in tokens]
        if backtrack.kept_bytes:
            split = self._sampled[backtrack.kept_tokens]
            logprob = split.logprobs.chosen if split.logprobs else split.split_logprob
            ends = list(accumulate(len(token_bytes(self._vocabulary, each)) for each in tokens))
            last = bisect_left(ends, backtrack.kept_bytes)
            ours[last] = ours[last]._replace(split_logprob=logprob)
        return ours

    def _snapshot(self) -> ReplySnapshot:
        matcher = self.matcher
        return ReplySnapshot(
            open_documents=[
                OpenDocument(each.matcher.constraint, each.start, each.matcher.point)
                for each in matcher.documents_in_progress
            ],
            has_finished_document=bool(matcher.documents),
            may_stop=matcher.may_stop,
            is_open=matcher.progress.completeness == "open",
        )


def _not_sampled(token: int, is_ours: bool) -> SampledToken:
    """A token that took no step of the engine. `Backtracker._append` fills in its report."""
    return SampledToken(token, TokenReport(()), took_step=False, is_ours=is_ours)
