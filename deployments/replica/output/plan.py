"""The plan that all the choices of one prompt follow, and the forced tokens they start with."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from deployments.protocol.content import TextPart
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.requests import Sampling
from processors.alteration.conflicts import ruled_nodes
from processors.compile import ExtendedGrammar
from processors.constraint import Constraint
from processors.errors import BudgetError, MatchError, show
from processors.reply.backtracker import Backtracker
from processors.reply.matcher import ReplyMatcher, smallest_budget
from processors.reply.structure import PROSE, OutputStructure, document_structure
from processors.reply.tokens import Progress, SampledToken
from processors.tokens.vocabulary import Vocabulary


class Opening(NamedTuple):
    """The forced tokens that every choice starts with. They are sent on before the first step."""

    progress: Progress  # before these tokens
    tokens: list[SampledToken]
    ends_reply: bool
    backtracker: Backtracker | None = None  # If set, it holds the tokens. Each choice forks it.


class ReplyPlan(NamedTuple):
    structure: OutputStructure
    constraints: dict[str, Constraint]  # by handle
    vocabulary: Vocabulary
    sampling: Sampling
    budget: int
    budget_param: str = "max_tokens"  # the client's name for the budget, for errors
    may_jump: bool = True
    closes_at_budget: bool = False
    has_null_fallback: bool = False  # An `x-verbatim` string that the texts lack may become null.
    reports_confidence: bool = False
    debiases_labels: bool = False
    marks_forced: bool = False
    returns_token_ids: bool = False
    is_heavy: bool = False  # The opening, or one backtrack, may be too slow for the event loop.
    prefill: tuple[int, ...] = ()  # The reply starts with it, and `budget` counts it.
    sources: Sequence[TextPart] | None = None  # what its `x-verbatim` values are copied from

    @property
    def watches_rules(self) -> bool:
        return any(ruled_nodes(each.grammar).has_any_rule for each in self.constraints.values())

    @property
    def may_interrupt(self) -> bool:
        """Whether the replica may end or revise a reply that the engine would go on with."""
        return (
            self.closes_at_budget
            or self.has_null_fallback
            or self.debiases_labels
            or bool(self.sampling.stop or self.sampling.stop_token_ids)
        )

    @property
    def depends_on_tokens(self) -> bool:
        """Whether a client's grammar names or counts tokens, so that text cannot be checked."""
        grammars = (each.grammar for each in self.constraints.values())
        return any(isinstance(g, ExtendedGrammar) and g.source.depends_on_tokens for g in grammars)

    @property
    def needs_reports(self) -> bool:
        """Whether the replica needs the scheduler's report of each token.

        It does not if the reply is all prose or all one document, and only its text is wanted.
        """
        shows_tokens = self.marks_forced or self.returns_token_ids
        if (
            shows_tokens
            or self.prefill
            or self.depends_on_tokens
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
        """Follows the prefill and the forced tokens after it.

        Raises ApiError if the prefill breaks the format, or if the budget is too small for closing.
        """
        matcher = self.matcher()
        progress, tokens = matcher.progress, self._follow_prefill(matcher)
        closes = self.closes_at_budget and all(
            each.grammar.is_closable for each in self.constraints.values()
        )
        if closes:
            needed = smallest_budget(self.structure, self.constraints, self.vocabulary)
            if needed > self.budget:
                raise self.budget_error(str(BudgetError(needed)))
        if closes or self.has_null_fallback:
            return self._opening_with_backtracker(closes)
        with suppress(MatchError):  # The scheduler will meet the same error, and end the reply.
            while self.may_jump and len(tokens) < self.budget and (run := matcher.forced()):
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
                rest = self.vocabulary.decode(self.prefill[len(tokens) :])
                rule = (
                    "the reply continues the assistant's last message, and no text that fits the "
                    f"format goes on with its {show(rest)}"
                )
                raise field_error("invalid_value", "messages", rule) from None
            tokens.append(SampledToken(token, report, took_step=False))
        return tokens

    def _opening_with_backtracker(self, closes: bool) -> Opening:
        backtracker = Backtracker(
            self.matcher, self.vocabulary, self.budget, closes, self.has_null_fallback
        )
        progress = backtracker.matcher.progress
        for token in self.prefill:
            backtracker.add_forced(token)
        while (
            self.may_jump and not backtracker.is_finished and (run := backtracker.matcher.forced())
        ):
            backtracker.add_forced(run[0])
        return Opening(progress, [], backtracker.is_finished, backtracker)
