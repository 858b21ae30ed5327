"""One choice in progress: its tokens go to its parser, by way of a reviser if it has one."""

from deployments.protocol.events import Delta, Finish
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.output.parser import OutputParser
from deployments.replica.output.passthrough import PassthroughDetokenizer
from deployments.replica.output.plan import Opening, ReplyPlan
from deployments.replica.output.reports import field_reports
from processors.reply.backtracker import Backtracker
from processors.reply.tokens import SampledToken


class Sequence:
    """It goes by the scheduler's reports. Only its reviser runs a matcher."""

    def __init__(self, choice: int, plan: ReplyPlan, opening: Opening) -> None:
        self.parser = OutputParser(choice, plan, opening.progress)
        self.rates = plan.rates
        self.cached_tokens: int | None = None
        self.finish = Finish(choice, "truncated", 0)  # until it has concluded
        self.is_on_thread = False  # Its events are not taken meanwhile.
        self._plan, self._reviser = plan, opening.reviser and opening.reviser.fork()
        self.revises, self.is_heavy = self._reviser is not None, plan.is_heavy
        if self._reviser:
            self._read_settled(self._reviser)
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
    def is_edited(self) -> bool:
        return bool(self._reviser and self._reviser.edits)

    @property
    def forced_tokens(self) -> int:
        return sum(not step.took_step for step in self.parser.steps[len(self._plan.prefill) :])

    def receive(self, output: EngineOutput) -> bool:
        """Returns whether this run of the engine is over."""
        return any(self.add(step) or self.is_finished for step in output.reported)

    def take(self) -> list[Delta]:
        return [] if self.is_on_thread else self.parser.take()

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

    def break_off(self) -> None:
        """Ends the choice inside its document."""
        self.parser.break_off()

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
            max(0, len(parser.steps) - len(self._plan.prefill)),
            parser.reasoning_tokens,
            self.forced_tokens,
            self.cached_tokens or 0,
            bool(reviser and reviser.has_closed),
            fields,
            parser.stop,
        )

    def _read_settled(self, reviser: Backtracker) -> None:
        parser, plan = self.parser, self._plan
        if reviser.lacks_room:
            runs = reviser.matcher.documents_in_progress
            sizes = (run.start + run.matcher.constraint.smallest_budget for run in runs)
            if (needed := min(sizes, default=0)) > plan.budget:
                raise plan.budget_error(f"the reply that the model began takes {needed} tokens")
        parser.is_closed = reviser.is_closed
        for step in reviser.take():
            if not parser.reason:
                parser.read(step)
        if reviser.is_finished and not parser.reason:
            parser.end_at_budget()

    def _add_forced(self, reviser: Backtracker) -> None:
        """These tokens wait for no step."""
        while self._plan.jumps and not self.is_finished and (run := reviser.matcher.forced()):
            reviser.add_forced(run[0])
            self._read_settled(reviser)


OutputProcessor = PassthroughDetokenizer | Sequence


def output_processor_for(choice: int, plan: ReplyPlan, opening: Opening) -> OutputProcessor:
    if plan.needs_reports:
        return Sequence(choice, plan, opening)
    return PassthroughDetokenizer(choice, plan, opening)
