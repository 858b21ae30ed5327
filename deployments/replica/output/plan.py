"""What the choices of one prompt share."""

from contextlib import suppress
from typing import NamedTuple

from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.requests import Sampling
from processors.alteration.conflicts import ruled_nodes
from processors.errors import BudgetError, MatchError, show
from processors.matcher import Constraint
from processors.reply.backtracker import Backtracker
from processors.reply.matcher import ReplyMatcher, smallest_budget
from processors.reply.structure import PROSE, OutputStructure, document_structure
from processors.reply.tokens import Progress, SampledToken
from processors.tokens.vocabulary import Vocabulary


class Opening(NamedTuple):
    """The forced tokens that every choice starts with. They are sent on before the first step."""

    progress: Progress  # before them
    tokens: list[SampledToken]
    ends_reply: bool
    reviser: Backtracker | None = None  # It has taken them, and each choice forks it.


class ReplyPlan(NamedTuple):
    structure: OutputStructure
    constraints: dict[str, Constraint]
    vocabulary: Vocabulary
    sampling: Sampling
    budget: int
    budget_param: str = "max_tokens"
    jumps: bool = True
    closes: bool = False
    nulls: bool = False
    rates: bool = False
    marks_forced: bool = False
    returns_ids: bool = False
    is_heavy: bool = False  # its opening, or revising one token, may be too long for the event loop
    prefill: tuple[int, ...] = ()  # The reply starts with it, and `budget` counts it.

    @property
    def watches_rules(self) -> bool:
        return any(ruled_nodes(each.grammar).has_any_rule for each in self.constraints.values())

    @property
    def may_interrupt(self) -> bool:
        """Whether the replica may end or revise a reply that the engine would go on with."""
        return self.closes or self.nulls or bool(self.sampling.stop or self.sampling.stop_token_ids)

    @property
    def needs_reports(self) -> bool:
        """Without them, the reply is all prose or all one document, and its tokens are its text."""
        shows_tokens = self.marks_forced or self.returns_ids
        if (
            shows_tokens
            or self.prefill
            or self.may_interrupt
            or not self.sampling.skip_special_tokens
        ):
            return True
        return self.structure not in (PROSE, document_structure(self.structure.segments[0].text))

    def matcher(self) -> ReplyMatcher:
        shows_special_tokens = not self.sampling.skip_special_tokens
        return ReplyMatcher(
            self.structure,
            self.constraints,
            self.vocabulary,
            shows_special_tokens,
            self.watches_rules,
        )

    def opening(self) -> Opening:
        """Raises ApiError if the prefill does not fit, or no reply that closing could write."""
        matcher = self.matcher()
        progress, tokens = matcher.progress, self._follow_prefill(matcher)
        closes = self.closes and all(each.grammar.is_closable for each in self.constraints.values())
        if closes:
            needed = smallest_budget(self.structure, self.constraints, self.vocabulary)
            if needed > self.budget:
                raise self.budget_error(str(BudgetError(needed)))
        if closes or self.nulls:
            return self._revisable_opening(closes)
        with suppress(MatchError):  # the scheduler will meet the same, and end the reply
            while self.jumps and len(tokens) < self.budget and (run := matcher.forced()):
                report = matcher.advance_and_report(run[0])
                tokens.append(SampledToken(run[0], report, took_step=False))
        return Opening(progress, tokens, matcher.is_over or len(tokens) == self.budget)

    def budget_error(self, need: str) -> ApiError:
        with_prefill = " with the assistant's last message" if self.prefill else ""
        rule = f"the budget is {self.budget} tokens{with_prefill}, but {need}"
        return field_error("invalid_value", self.budget_param, rule)

    def _follow_prefill(self, matcher: ReplyMatcher) -> list[SampledToken]:
        tokens = list[SampledToken]()
        for token in self.prefill:
            try:
                report = matcher.advance_and_report(token)
            except MatchError:
                rest = self.vocabulary.shown(self.prefill[len(tokens) :])
                rule = (
                    "the reply continues the assistant's last message, and no text that fits the "
                    f"format goes on with its {show(rest)}"
                )
                raise field_error("invalid_value", "messages", rule) from None
            tokens.append(SampledToken(token, report, took_step=False))
        return tokens

    def _revisable_opening(self, closes: bool) -> Opening:
        reviser = Backtracker(self.matcher, self.vocabulary, self.budget, closes, self.nulls)
        progress = reviser.matcher.progress
        for token in self.prefill:
            reviser.add_forced(token)
        while self.jumps and not reviser.is_finished and (run := reviser.matcher.forced()):
            reviser.add_forced(run[0])
        return Opening(progress, [], reviser.is_finished, reviser)
