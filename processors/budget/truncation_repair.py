"""Ends a reply whose budget has run out, by going back to a point from which an ending fits.

This is the server's way to close. No mask is narrowed, so a reply that fits its budget is the same
as with closing off.

Take `{"a": [10, 20, 30], "total": 6` at the end of its budget. The number may be unfinished, so it
is dropped. Cutting after `30` would leave no tokens for the total, so we go back to `20`, write
`], "total":`, and let the model go on. If it runs out again, we go back further to give it more
tokens. After the last attempt, we fill the value in ourselves.

While the reply grows, we keep the *candidates*: the cut points that could still turn out to be the
best. The tokens before the earliest candidate are final, and can be streamed.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

from processors.base_constraint import BaseConstraint
from processors.budget.backtrack import Backtrack
from processors.budget.masker import (
    MAX_RESERVE_TOKENS,
    TYPICAL_CHOICES_PER_TOKEN,
    max_ending_growth,
)
from processors.budget.repair_estimate import RepairEstimate, estimate_repair
from processors.document.cut_points import CutPoint
from processors.document.endings import BYTES_PER_FUEL, Ending, EndingSearch
from processors.document.parse_state import IN_RAW_TEXT, IN_STRING, ParseState
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

# In each attempt, the model gets this multiple of the reserve for the values that are missing.
RESERVE_FACTORS = (0.5, 1, 2)
MAX_DROPPED_TOKENS = 64  # the most tokens that we take back in order to drop an unfinished item
# If a candidate leaves more spare tokens than this, no earlier candidate is ever needed.
_AMPLE_SPARE_TOKENS = MAX_DROPPED_TOKENS + MAX_RESERVE_TOKENS * RESERVE_FACTORS[-1]
# Planning an ending takes time in proportion to its length, so a plan for every token could take
# the square of the reply's length. A reply therefore earns fuel with each token, and skips
# candidates while it has none.
INITIAL_FUEL = 10_000
FUEL_PER_TOKEN = 50
ENDING_MOVES_PER_FUEL = 4  # This is charged even for the moves that needed no search.


class OpenDocument(NamedTuple):
    """A document of the reply that is in progress."""

    constraint: BaseConstraint
    start: int  # the number of the reply's tokens before it
    point: CutPoint  # where its tokens so far have led


class ReplySnapshot(NamedTuple):
    """What `TruncationRepair` needs to know of the reply's matcher after a token."""

    open_documents: list[OpenDocument]
    has_finished_document: bool
    may_stop: bool  # The reply could end here with nothing cut off, not even a marker.
    is_open: bool  # The reply is not whole yet, but it needs no further document.


@dataclass(eq=False)
class _Candidate:
    """A point that the reply could go back to.

    A candidate without a `constraint` lies between documents, where the reply can simply stop.
    """

    kept_tokens: int
    kept_text: bytes = b""  # the start of the next token, if the point is inside that token
    constraint: BaseConstraint | None = None
    point: CutPoint | None = None
    document_start: int = -1  # the number of the reply's tokens before its document
    follows_a_call: bool = False

    @property
    def is_document_start(self) -> bool:
        return self.kept_tokens == self.document_start and not self.kept_text


@dataclass
class _RepairPlan:
    """How the reply would end from one candidate."""

    json: bytes  # the whole ending
    reply_tokens: int  # the length of the reply with that ending
    estimate: RepairEstimate
    cost: int


class TruncationRepair:
    """Keeps one reply's candidates, and chooses among them if its budget runs out."""

    def __init__(
        self, vocabulary: Vocabulary, budget: int, bytes_of_token: Callable[[int], bytes]
    ) -> None:
        """`bytes_of_token` gives the text that a constraint reads, even for a control token."""
        self._vocabulary, self._budget, self._bytes_of_token = vocabulary, budget, bytes_of_token
        self._candidates: list[_Candidate] = []
        self._plans: dict[_Candidate, _RepairPlan | None] = {}
        # The ending from each position along the latest plan. Searches stop when they reach one.
        self._known_endings: dict[BaseConstraint, dict[ParseState, Ending]] = {}
        # A lower bound on the tokens that would be left after an ending from the latest point.
        self._min_spare_tokens = 0
        self._untried_reserve_factors = list(RESERVE_FACTORS)
        self._fuel_left: float = INITIAL_FUEL
        self._previous_documents: list[OpenDocument] = []  # as they were before the next token

    @property
    def final_token_count(self) -> int:
        """How many of the reply's first tokens will never be taken back."""
        return self._candidates[0].kept_tokens if self._candidates else 0

    def fork(self) -> "TruncationRepair":
        """Returns a copy that can follow other tokens from here on."""
        forked = copy(self)
        forked._candidates, forked._plans = self._candidates.copy(), self._plans.copy()
        forked._known_endings = self._known_endings.copy()
        forked._untried_reserve_factors = self._untried_reserve_factors.copy()
        return forked

    def follow(self, reply: ReplySnapshot, tokens: list[int]) -> None:
        """Adds the candidates in the last of `tokens`. Call it first, and after each token."""
        self._fuel_left += FUEL_PER_TOKEN
        for candidate in self._new_candidates(reply, tokens):
            if self._needs_no_plan(candidate):
                self._keep_only([candidate])
            elif candidate.is_document_start or self._fuel_left > 0:
                self._plan_and_add(candidate)
        self._previous_documents = reply.open_documents

    def rewind(self, backtrack: Backtrack, reply: ReplySnapshot) -> None:
        """Drops the candidates in the text that was taken back. `reply` is the state without it."""
        cut = (backtrack.kept_tokens, backtrack.kept_bytes)
        self._keep_only(
            [each for each in self._candidates if (each.kept_tokens, len(each.kept_text)) <= cut]
        )
        self._min_spare_tokens = 0
        self._previous_documents = reply.open_documents

    def next_backtrack(self, tokens: list[int]) -> Backtrack | None:
        """Returns the next attempt to end a reply that has used up its budget.

        The result is None if no ending fits.
        """
        while self._untried_reserve_factors:
            candidate = self._best_candidate(self._untried_reserve_factors.pop(0))
            if not candidate or not (plan := self._plan_for(candidate)):
                break
            if not plan.estimate.reserve_tokens:
                return _backtrack_to(candidate, plan, plan.json)
            backtrack = _backtrack_to(candidate, plan, plan.estimate.json_before_value)
            dropped_text = b"".join(map(self._bytes_of_token, tokens[candidate.kept_tokens :]))
            # If the model has already written that very text, it would only run out again.
            if not dropped_text.startswith(backtrack.text):
                return backtrack
        candidate = self._best_candidate(reserve_factor=0)
        if not candidate or not (plan := self._plan_for(candidate)):
            return None
        return _backtrack_to(candidate, plan, plan.json)

    def _new_candidates(self, reply: ReplySnapshot, tokens: list[int]) -> Iterator[_Candidate]:
        """Yields the candidates inside the last token and after it.

        It also keeps `_min_spare_tokens` true for the candidate that it yields next.
        """
        count, follows_a_call = len(tokens), reply.has_finished_document
        continuing = {each.constraint for each in reply.open_documents if each.start < count}
        for constraint, start, point_before in self._previous_documents:
            if constraint not in continuing:
                continue
            text = self._bytes_of_token(tokens[-1])
            choices = max(self._kinds.choice_counts[tokens[-1]], TYPICAL_CHOICES_PER_TOKEN)
            self._min_spare_tokens -= 1 + max_ending_growth(constraint.grammar, choices)
            for offset, point in constraint.cut_points_in(point_before, tokens[-1]):
                keeps_whole_token = offset == len(text)
                yield _Candidate(
                    kept_tokens=count if keeps_whole_token else count - 1,
                    kept_text=b"" if keeps_whole_token else text[:offset],
                    constraint=constraint,
                    point=point,
                    document_start=start,
                    follows_a_call=follows_a_call,
                )
        starting = [each for each in reply.open_documents if each.start == count]
        # The reply can also stop before an optional call. `may_stop` does not cover that case for
        # a family whose prose needs an opening marker of its own.
        if reply.may_stop or (starting and reply.is_open):
            yield _Candidate(kept_tokens=count, follows_a_call=follows_a_call)
        for document in starting:
            self._min_spare_tokens = 0
            yield _Candidate(
                kept_tokens=count,
                constraint=document.constraint,
                point=document.point,
                document_start=count,
                follows_a_call=follows_a_call,
            )

    def _needs_no_plan(self, candidate: _Candidate) -> bool:
        """Whether the candidate is sure to fit, and to make all earlier candidates needless."""
        return candidate.constraint is None or self._min_spare_tokens > _AMPLE_SPARE_TOKENS

    def _plan_and_add(self, candidate: _Candidate) -> None:
        """Adds the candidate if its ending fits, and drops those that can no longer be the best."""
        plan = self._plan_for(candidate)
        if plan is None:
            del self._plans[candidate]
            return
        self._min_spare_tokens = self._budget - plan.reply_tokens
        if self._min_spare_tokens < 0:
            del self._plans[candidate]
        elif self._min_spare_tokens > _AMPLE_SPARE_TOKENS:
            self._keep_only([candidate])
        else:
            self._candidates.append(candidate)
            largest_factor = RESERVE_FACTORS[-1]
            is_sure_to_fit = self._fits(plan, largest_factor)
            if is_sure_to_fit and self._best_candidate(largest_factor) is candidate:
                self._keep_only([candidate])

    def _keep_only(self, candidates: list[_Candidate]) -> None:
        self._candidates = candidates
        self._plans = {each: self._plans[each] for each in candidates if each in self._plans}

    def _best_candidate(self, reserve_factor: float) -> _Candidate | None:
        """Returns the last candidate that fits, unless an earlier one has a lower cost.

        A lower cost counts only within the same document, or for stopping after a finished call. So
        an unfinished item or a further call is dropped, rather than completed with invented values.
        """
        best: _Candidate | None = None
        best_cost = 0
        for candidate in self._candidates:
            plan = self._plan_for(candidate)
            if not plan or not self._fits(plan, reserve_factor):
                continue
            if best and best_cost < plan.cost:
                stops_after_a_call = best.follows_a_call and best.constraint is None
                if best.document_start == candidate.document_start or stops_after_a_call:
                    continue
            best, best_cost = candidate, plan.cost
        return best

    def _fits(self, plan: _RepairPlan, reserve_factor: float) -> bool:
        reserve_tokens = min(plan.estimate.reserve_tokens, MAX_RESERVE_TOKENS)
        return plan.reply_tokens + ceil(reserve_tokens * reserve_factor) <= self._budget

    def _plan_for(self, candidate: _Candidate) -> _RepairPlan | None:
        if candidate not in self._plans:
            self._plans[candidate] = self._search_for_plan(candidate)
        return self._plans[candidate]

    def _search_for_plan(self, candidate: _Candidate) -> _RepairPlan | None:
        constraint, point = candidate.constraint, candidate.point
        if constraint is None or point is None:
            no_repair = RepairEstimate(b"", reserve_tokens=0, cost=0, edit_ends=[])
            return _RepairPlan(b"", candidate.kept_tokens, no_repair, cost=0)
        parser, position, is_start = constraint.parser, point.position, candidate.is_document_start
        search = EndingSearch(parser, known=self._known_endings.get(constraint, {}))
        ending = constraint.shortest_ending if is_start else search.ending(position)
        self._fuel_left -= search.fuel_used
        if ending is None:
            return None
        if position.mode in (IN_STRING, IN_RAW_TEXT) and not is_start and len(ending.move) > 1:
            return None  # The string could end only with characters that the model never wrote.
        self._known_endings[constraint] = {step.start: step for step in ending.steps()}
        json, estimate = ending.text, estimate_repair(parser, ending)
        move_count = len(self._known_endings[constraint])
        self._fuel_left -= move_count / ENDING_MOVES_PER_FUEL + len(json) / BYTES_PER_FUEL
        text = candidate.kept_text + constraint.to_model_text(point, json)
        reply_tokens = candidate.kept_tokens + len(constraint.tokens_of(text))
        # An unfinished call after a finished one counts like an unfinished item of an array.
        cost = estimate.cost + 1 if candidate.follows_a_call else estimate.cost
        return _RepairPlan(json, reply_tokens, estimate, cost)

    @cached_property
    def _kinds(self) -> TokenKinds:
        return self._vocabulary.cached(TokenKinds)


def _backtrack_to(candidate: _Candidate, plan: _RepairPlan, json: bytes) -> Backtrack:
    """The backtrack that goes to the candidate and writes `json`, a prefix of the plan's ending."""
    constraint, point = candidate.constraint, candidate.point
    if constraint is None or point is None:
        return Backtrack(
            kept_tokens=candidate.kept_tokens,
            text=b"",
            document_start=candidate.kept_tokens,
            model_json_end=0,
            edit_ends=[],
            is_final=True,
        )
    is_final = json == plan.json
    return Backtrack(
        kept_tokens=candidate.kept_tokens,
        text=candidate.kept_text + constraint.to_model_text(point, json, is_final),
        document_start=candidate.document_start,
        model_json_end=point.size,
        edit_ends=[point.size + end for end in plan.estimate.edit_ends if end <= len(json)],
        kept_bytes=len(candidate.kept_text),
        is_final=is_final,
    )
