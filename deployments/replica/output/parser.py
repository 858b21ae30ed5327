"""Turns one choice's tokens into events, by what the scheduler has reported of each."""

import codecs
from collections.abc import Sequence
from typing import Literal

from deployments.protocol.events import Arguments, Delta, Logprob, Reasoning, Text, TokenIds
from deployments.replica.output.calls import CallSplitter
from deployments.replica.output.plan import ReplyPlan
from deployments.replica.output.stops import StopStrings
from processors.reply.structure import Label
from processors.reply.tokens import Piece, Progress, SampledToken, TokenReport

LEAST_LOGPROB = -9999.0  # JSON has no infinity
_CONTENT = ("text", "document")


class OutputParser:
    def __init__(self, choice: int, plan: ReplyPlan, progress: Progress) -> None:
        sampling, vocabulary = plan.sampling, plan.vocabulary
        self.choice, self.budget, self.progress = choice, plan.budget, progress
        self.steps: list[SampledToken] = []
        self.reasoning_tokens = 0
        self.is_closed = False  # whether closing has given its last document an ending
        self.reason: Literal["stop", "length", "truncated"] | None = None
        self.stop: str | int | None = None  # the client's stop string or token that ended it
        self._sampling, self._vocabulary = sampling, vocabulary
        self._marks_forced, self._returns_ids = plan.marks_forced, plan.returns_ids
        self._ends = () if sampling.ignore_eos else vocabulary.end_tokens
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stops = StopStrings(sampling.stop, sampling.include_stop_str_in_output)
        self._calls = CallSplitter(choice)
        self._label: Label | None = None
        self._held: Sequence[Piece] = ()
        self._trims_space = False
        self._is_forced = False  # the latest token
        self._undecided: list[Logprob] = []  # of tokens that may yet turn out to be a marker
        self._logprobs: list[Logprob] = []
        self._deltas: list[Delta] = []
        self._ids_taken = self._prefill = len(plan.prefill)

    def read(self, step: SampledToken) -> None:
        token, report, labels = step.token, step.report, self.progress.labels
        self.steps.append(step)
        if len(self.steps) <= self._prefill:
            self.progress = report.progress or self.progress
            if self.progress.completeness == "over":
                self._end("stop")
            return
        may_stop = "text" in labels and len(self.steps) > self._sampling.min_tokens
        is_forced = report.is_forced or (step.is_ours and labels == ("document",))
        self._is_forced = self._marks_forced and is_forced
        if token in self._ends or (may_stop and token in self._sampling.stop_token_ids):
            self._stop_at(step)
            return
        if labels == ("reasoning",):
            self.reasoning_tokens += 1
            self._trims_space = True
        if report.is_refused:  # the final check will say what is wrong with the reply
            self._end("stop")
            return
        if self._sampling.logprobs is not None and ("text" in labels or "document" in labels):
            self._undecided.append(self._logprob(step))
        self._accept(report)
        if self._stops.has_fired or self.progress.completeness == "over":
            self.stop = self._stops.fired
            self._end("stop")
        elif len(self.steps) == self.budget:
            self.end_at_budget()

    def break_off(self) -> None:
        self._end("truncated")

    def end_at_budget(self) -> None:
        if self.progress.completeness == "owes_document":
            self._end("stop" if self.is_closed else "truncated")
        else:
            self._end("length" if self.progress.completeness == "open" else "stop")

    def take(self) -> list[Delta]:
        deltas, self._deltas = self._deltas, []
        if self._returns_ids and (steps := self.steps[self._ids_taken :]):
            deltas.append(TokenIds(self.choice, [step.token for step in steps]))
            self._ids_taken += len(steps)
        return deltas

    def _accept(self, report: TokenReport) -> None:
        self._held, self.progress = report.held, report.progress or self.progress
        self._write(report.pieces)

    def _stop_at(self, step: SampledToken) -> None:
        self.stop = None if step.token in self._ends else step.token
        # In a document it ends a root number or a regex, and is rated with that.
        is_kept = "document" in self.progress.labels or self._sampling.include_stop_str_in_output
        if is_kept and not step.report.is_refused:
            self._accept(step.report)
        self._end("stop")

    def _logprob(self, step: SampledToken) -> Logprob:
        def of(token: int, logprob: float) -> Logprob:
            return Logprob(self._vocabulary.text(token), max(LEAST_LOGPROB, logprob), id=token)

        if step.logprobs is None:  # a revision wrote it
            return of(step.token, LEAST_LOGPROB)
        top = tuple(of(*each) for each in step.logprobs.top[: self._sampling.logprobs])
        return of(step.token, step.logprobs.chosen)._replace(top=top)

    def _end(self, reason: Literal["stop", "length", "truncated"]) -> None:
        self.reason = reason
        if not self._stops.has_fired:
            self._write(self._held)
            self._leave_phase()
        if self._logprobs:
            self._say("")

    def _write(self, pieces: Sequence[Piece]) -> None:
        if pieces and self._undecided:
            self._keep_logprobs_of(pieces)
        for label, data in pieces:
            if label != self._label:
                self._leave_phase()
                self._label = label
            self._emit(self._decoder.decode(data))

    def _keep_logprobs_of(self, pieces: Sequence[Piece]) -> None:
        """The latest tokens wrote the pieces and what is held. Any before those were markers."""
        held = () if self.reason else self._held
        content = b"".join(data for label, data in (*pieces, *held) if label in _CONTENT)
        is_trimmed = self._trims_space and pieces[0][0] == "text"
        size, first = len(content.lstrip() if is_trimmed else content), len(self._undecided)
        while size > 0 and first:
            first -= 1
            size -= len(self._undecided[first].token)
        self._logprobs += self._undecided[first:]
        self._undecided.clear()

    def _leave_phase(self) -> None:
        self._emit(self._decoder.decode(b"", final=True))
        if held := self._stops.flush():
            self._say(held)

    def _emit(self, text: str) -> None:
        if not text or self._stops.has_fired:
            return
        if self._label == "reasoning":
            self._logprobs.clear()
            self._add(Reasoning(self.choice, text))
        elif self._label == "calls":
            self._logprobs.clear()
            for delta in self._calls.feed(text):
                self._add(delta)
        elif self._label == "document":
            self._say(text)
        else:
            if self._trims_space:  # the blank lines after thinking are not part of the answer
                text = text.lstrip()
                self._trims_space = not text
            is_early = len(self.steps) <= self._sampling.min_tokens
            if text := text if is_early else self._stops.feed(text):
                self._say(text)

    def _say(self, text: str) -> None:
        self._add(Text(self.choice, text, tuple(self._logprobs), self._is_forced))
        self._logprobs.clear()

    def _add(self, delta: Delta) -> None:
        """Joins it to the last, if that has not been taken."""
        last = self._deltas[-1] if self._deltas else None
        if isinstance(last, Text) and isinstance(delta, Text) and last.is_forced == delta.is_forced:
            self._deltas[-1] = last._replace(
                text=last.text + delta.text, logprobs=last.logprobs + delta.logprobs
            )
        elif (
            isinstance(last, Reasoning | Arguments)
            and isinstance(delta, Reasoning | Arguments)
            and type(last) is type(delta)
        ):
            self._deltas[-1] = last._replace(text=last.text + delta.text)
        else:
            self._deltas.append(delta)
