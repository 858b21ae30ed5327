"""An output processor follows one choice. It takes the engine's tokens, and gives events."""

from deployments.protocol.errors import ApiError
from deployments.protocol.events import Delta, Finish
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.output.parser import OutputParser
from deployments.replica.output.passthrough import PassthroughDetokenizer
from deployments.replica.output.plan import Opening, ReplyPlan
from deployments.replica.output.reports import field_reports
from processors.reply.backtracker import Backtracker
from processors.reply.tokens import SampledToken


class ParsingProcessor:
    """Passes a choice's tokens to an `OutputParser`, through a `Backtracker` if the plan needs one.

    The parser relies on the scheduler's reports. Only the backtracker runs a matcher.
    """

    def __init__(self, choice: int, plan: ReplyPlan, opening: Opening) -> None:
        self.parser = OutputParser(choice, plan, opening.progress)
        self.cached_tokens: int | None = None
        self.finish = Finish(choice, "truncated", 0)  # `finalize` fills it in.
        self.is_on_thread = False  # While a thread is adding tokens, `take` returns nothing.
        self._plan, self._backtracker = plan, opening.backtracker and opening.backtracker.fork()
        self.may_backtrack, self.is_heavy = self._backtracker is not None, plan.is_heavy
        if self._backtracker:
            self._read_settled(self._backtracker)
            return
        for sampled in opening.tokens:
            if not self.is_finished:
                self.parser.read(sampled)

    @property
    def is_finished(self) -> bool:
        return self.parser.reason is not None

    @property
    def tokens(self) -> list[int]:
        """The tokens so far, from which the engine's next run would continue."""
        if self._backtracker:
            return self._backtracker.tokens
        return [each.token for each in self.parser.sampled]

    @property
    def is_slow_to_finalize(self) -> bool:
        """Whether `finalize` will read the documents again, to report on their values."""
        has_edits = bool(self._backtracker and self._backtracker.edits)
        return has_edits or self._plan.reports_confidence or self._plan.sources is not None

    @property
    def forced_tokens(self) -> int:
        generated = self.parser.sampled[len(self._plan.prefill) :]
        return sum(1 for each in generated if not each.took_step)

    def receive(self, output: EngineOutput) -> bool:
        """Adds the output's tokens, and returns whether this run of the engine is over."""
        return any(self.add(sampled) or self.is_finished for sampled in output.reported)

    def take(self) -> list[Delta]:
        return [] if self.is_on_thread else self.parser.take()

    def add(self, sampled: SampledToken) -> bool:
        """Adds a token. Returns whether tokens were taken back, so that a new run must start."""
        backtracker, plan = self._backtracker, self._plan
        if backtracker is None:
            self.parser.read(sampled)
            return False
        if sampled.token in plan.vocabulary.end_tokens and not plan.sampling.ignore_eos:
            backtracker.is_finished = True
        has_backtracked = backtracker.add(sampled)
        self._read_settled(backtracker)
        if has_backtracked:
            self._add_forced(backtracker)
        return has_backtracked

    def truncate(self) -> None:
        """Ends the choice inside its document."""
        self.parser.truncate()

    def finalize(self) -> None:
        """Sets `finish`, once the choice has ended."""
        parser, backtracker = self.parser, self._backtracker
        assert parser.reason
        plan, fields = self._plan, None
        if plan.depends_on_tokens:
            self._check_document_is_whole()
        if backtracker or plan.reports_confidence:
            edits = backtracker.edits if backtracker else {}
            documents = parser.progress.documents if self.is_slow_to_finalize else ()
            fields = field_reports(documents, plan, parser.sampled, edits)
        self.finish = Finish(
            choice=parser.choice,
            reason=parser.reason,
            tokens=max(0, len(parser.sampled) - len(plan.prefill)),
            reasoning_tokens=parser.reasoning_tokens,
            forced_tokens=self.forced_tokens,
            cached_tokens=self.cached_tokens or 0,
            closed_early=bool(backtracker and backtracker.has_closed),
            fields=fields,
            stop=parser.stop,
        )

    def _check_document_is_whole(self) -> None:
        """Stands in for the final check, by what the scheduler's matcher has reported."""
        parser = self.parser
        is_unfinished = parser.progress.completeness == "owes_document" and not parser.is_closed
        if parser.reason == "stop" and is_unfinished:
            text = self._plan.vocabulary.decode(each.token for each in parser.sampled[:-1])
            facts = {"reason": "schema_mismatch", "failed_generation": text}
            message = "The output ends before the grammar does."
            raise ApiError("json_validate_failed", message, facts=facts)

    def _read_settled(self, backtracker: Backtracker) -> None:
        """Gives the parser the tokens that the backtracker will no longer take back."""
        parser, plan = self.parser, self._plan
        if backtracker.no_ending_fits:
            documents = backtracker.matcher.documents_in_progress
            sizes = (each.start + each.matcher.constraint.smallest_budget for each in documents)
            if (needed := min(sizes, default=0)) > plan.budget:
                raise plan.budget_error(f"the reply that the model began takes {needed} tokens")
        parser.is_closed = backtracker.is_closed
        for sampled in backtracker.take():
            if not parser.reason:
                parser.read(sampled)
        if backtracker.is_finished and not parser.reason:
            parser.end_at_budget()

    def _add_forced(self, backtracker: Backtracker) -> None:
        """Adds the forced tokens that follow a backtrack, which need no step of the engine."""
        while (
            self._plan.may_jump and not self.is_finished and (run := backtracker.matcher.forced())
        ):
            backtracker.add_forced(run[0])
            self._read_settled(backtracker)


OutputProcessor = PassthroughDetokenizer | ParsingProcessor


def output_processor_for(choice: int, plan: ReplyPlan, opening: Opening) -> OutputProcessor:
    if plan.needs_reports:
        return ParsingProcessor(choice, plan, opening)
    return PassthroughDetokenizer(choice, plan, opening)
