"""One choice in progress: its tokens go to its parser, by way of a reviser if it has one."""

from deployments.protocol.errors import field_error
from deployments.protocol.events import Delta, Finish
from deployments.replica.output.engine_output import EngineOutput
from deployments.replica.output.parser import OutputParser
from deployments.replica.output.passthrough import PassthroughDetokenizer
from deployments.replica.output.plan import Opening, ReplyPlan
from deployments.replica.output.reports import field_reports
from processors.errors import BudgetError
from processors.reply.matcher import smallest_budget
from processors.reply.reviser import Reviser
from processors.reply.tokens import SampledToken


class Sequence:
    """It goes by the scheduler's reports. Only its reviser runs a matcher."""

    def __init__(self, choice: int, plan: ReplyPlan, opening: Opening) -> None:
        self.parser = OutputParser(choice, plan, opening.progress)
        self.rates = plan.rates
        self.cached_tokens: int | None = None
        self.finish = Finish(choice, "truncated", 0)  # until it has concluded
        self._plan, self._reviser = plan, None
        closes = plan.closes and all(each.grammar.is_closable for each in plan.constraints.values())
        if closes or plan.nulls:
            self._reviser = Reviser(plan.matcher, plan.vocabulary, plan.budget, closes, plan.nulls)
            self._add_forced(self._reviser)
            return
        for step in opening.tokens:
            if not self.is_finished:
                self.parser.read(step)

    @property
    def is_finished(self) -> bool:
        return self.parser.reason is not None

    @property
    def tokens(self) -> list[int]:
        """What the engine is to go on from."""
        return self._reviser.tokens if self._reviser else [step.token for step in self.parser.steps]

    @property
    def forced_tokens(self) -> int:
        return sum(not step.took_step for step in self.parser.steps)

    def receive(self, output: EngineOutput) -> bool:
        """Returns whether this run of the engine is over."""
        return any(self.add(step) or self.is_finished for step in output.reported)

    def take(self) -> list[Delta]:
        return self.parser.take()

    def add(self, step: SampledToken) -> bool:
        """Returns whether tokens were taken back, so that the engine must start again."""
        reviser, plan = self._reviser, self._plan
        if reviser is None:
            self.parser.read(step)
            return False
        if step.token in plan.vocabulary.end_tokens and not plan.sampling.ignore_eos:
            reviser.is_finished = True
        is_revised = reviser.add(step)
        self._read_settled(reviser)
        if is_revised:
            self._add_forced(reviser)
        return is_revised

    def conclude(self) -> None:
        parser, reviser = self.parser, self._reviser
        assert parser.reason
        fields = None
        if reviser or self.rates:
            edits = reviser.edits if reviser else {}
            documents = parser.progress.documents if edits or self.rates else ()
            constraints = self._plan.constraints
            fields = field_reports(documents, constraints, parser.steps, edits, self.rates)
        self.finish = Finish(
            parser.choice,
            parser.reason,
            len(parser.steps),
            parser.reasoning_tokens,
            self.forced_tokens,
            self.cached_tokens or 0,
            bool(reviser and reviser.has_closed),
            fields,
            parser.stop,
        )

    def _read_settled(self, reviser: Reviser) -> None:
        parser, plan = self.parser, self._plan
        if reviser.lacks_room:
            needed = smallest_budget(plan.structure, plan.constraints, plan.vocabulary)
            if needed > plan.budget:
                rule = f"the budget is {plan.budget} tokens, but {BudgetError(needed)}"
                raise field_error("invalid_value", plan.budget_param, rule)
        parser.is_closed = reviser.is_closed
        for step in reviser.take():
            if not parser.reason:
                parser.read(step)
        if reviser.is_finished and not parser.reason:
            parser.end_at_budget()

    def _add_forced(self, reviser: Reviser) -> None:
        """These tokens wait for no step."""
        while self._plan.jumps and not self.is_finished and (run := reviser.matcher.forced()):
            reviser.add_forced(run[0])
            self._read_settled(reviser)


OutputProcessor = PassthroughDetokenizer | Sequence


def output_processor_for(choice: int, plan: ReplyPlan, opening: Opening) -> OutputProcessor:
    if plan.needs_reports or opening.ends_reply:
        return Sequence(choice, plan, opening)
    return PassthroughDetokenizer(choice, plan, opening)
