"""One choice in progress: its tokens go to its reader, by way of a reviser if it has one."""

from copy import copy
from typing import NamedTuple

from deployments.protocol.errors import field_error
from deployments.protocol.events import Delta, Finish
from deployments.protocol.requests import Sampling
from deployments.replica.output.parser import OutputParser
from deployments.replica.output.reports import field_reports
from processors.errors import BudgetError, MatchError
from processors.matcher import Constraint
from processors.reply.matcher import ReplyMatcher, smallest_budget
from processors.reply.reviser import Reviser
from processors.reply.structure import OutputStructure
from processors.reply.tokens import SampledToken, TokenLogprobs
from processors.tokens.vocabulary import Vocabulary


class Output(NamedTuple):
    """What the engine has added to a choice."""

    tokens: list[int]
    odds: list[TokenLogprobs | None] | None = None  # of each token, if they were asked for
    is_complete: bool = False  # the engine has ended the reply, and not for its length


class ReplyPlan(NamedTuple):
    """What the choices of one prompt share."""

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

    @property
    def may_interrupt(self) -> bool:
        """Whether the replica may end or revise a reply that the engine would go on with."""
        return self.closes or self.nulls or bool(self.sampling.stop or self.sampling.stop_token_ids)

    def matcher(self) -> ReplyMatcher:
        return ReplyMatcher(self.structure, self.constraints, self.vocabulary)

    def reader(self, choice: int) -> OutputParser:
        vocabulary = self.vocabulary
        if not self.sampling.skip_special_tokens:
            vocabulary = copy(vocabulary)  # which shares its tables
            vocabulary.silent = set()
        matcher = ReplyMatcher(self.structure, self.constraints, vocabulary)
        return OutputParser(
            choice,
            matcher,
            vocabulary,
            self.sampling,
            self.budget,
            self.marks_forced,
            self.returns_ids,
        )


class Sequence:
    def __init__(self, choice: int, plan: ReplyPlan) -> None:
        self.reader = plan.reader(choice)
        self.rates = plan.rates
        self.cached_tokens: int | None = None
        self.forced_tokens = 0
        self.finish = Finish(choice, "truncated", 0)  # until it has concluded
        self._plan, self._reviser = plan, None
        closes = plan.closes and all(each.grammar.is_closable for each in plan.constraints.values())
        if closes or plan.nulls:
            self._reviser = Reviser(plan.matcher, plan.vocabulary, plan.budget, closes, plan.nulls)
        self._add_forced()

    @property
    def is_finished(self) -> bool:
        return self.reader.reason is not None

    @property
    def tokens(self) -> list[int]:
        """What the engine is to go on from."""
        return self._reviser.tokens if self._reviser else [step.token for step in self.reader.steps]

    def receive(self, output: Output) -> bool:
        """Returns whether this run of the engine is over."""
        for index, token in enumerate(output.tokens):
            odds = output.logprobs[index] if output.logprobs else None
            if self.add(SampledToken(token, odds)) or self.is_finished:
                return True
        return False

    def take(self) -> list[Delta]:
        return self.reader.take()

    def add(self, step: SampledToken) -> bool:
        """Returns whether tokens were taken back, so that the engine must start again."""
        if is_revised := self._pass_on(step):
            self._add_forced()
        return is_revised

    def conclude(self) -> None:
        reader, reviser = self.reader, self._reviser
        assert reader.reason
        steps, forced = reader.steps, self.forced_tokens
        if any(step.logprobs for step in steps):  # this also counts the runs that were broken off
            forced = sum(step.logprobs is None for step in steps)
        edits = reviser.edits if reviser else {}
        documents = reader.matcher.documents_so_far if edits or self.rates else []
        self.finish = Finish(
            reader.choice,
            reader.reason,
            len(steps),
            reader.reasoning_tokens,
            min(forced, len(steps)),
            self.cached_tokens or 0,
            bool(reviser and reviser.has_closed),
            field_reports(documents, steps, edits, self.rates) if reviser or self.rates else None,
            reader.stop,
        )

    def _pass_on(self, step: SampledToken) -> bool:
        reader, reviser, plan = self.reader, self._reviser, self._plan
        if reviser is None:
            reader.read(step)
            return False
        if step.token in plan.vocabulary.end_tokens and not plan.sampling.ignore_eos:
            reviser.is_finished = True
        is_revised = reviser.add(step)
        if reviser.lacks_room:
            needed = smallest_budget(plan.structure, plan.constraints, plan.vocabulary)
            if needed > plan.budget:
                rule = f"the budget is {plan.budget} tokens, but {BudgetError(needed)}"
                raise field_error("invalid_value", plan.budget_param, rule)
        reader.is_closed = reviser.is_closed
        for each in reviser.take():
            self.forced_tokens += each.is_ours
            if not reader.reason:
                reader.read(each)
        if reviser.is_finished and not reader.reason:
            reader.end_at_budget()
        return is_revised

    def _add_forced(self) -> None:
        """These tokens wait for no step."""
        while self._plan.jumps and not self.is_finished and (run := self._forced()):
            for token in run:
                self.forced_tokens += 1
                if self._pass_on(SampledToken(token)) or self.is_finished:
                    break

    def _forced(self) -> list[int]:
        try:
            return (self._reviser or self.reader).matcher.forced()
        except MatchError:  # the processor will meet the same, and end the row
            return []
