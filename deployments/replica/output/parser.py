"""Turns one choice's tokens into events, following the same matcher as the engine's processor."""

import codecs
from contextlib import suppress
from typing import Literal

from deployments.protocol.events import Arguments, Delta, Logprob, Reasoning, Text, TokenIds
from deployments.protocol.requests import Sampling
from deployments.replica.output.calls import CallSplitter
from deployments.replica.output.stops import StopStrings
from processors.errors import MatchError
from processors.reply.matcher import Piece, ReplyMatcher
from processors.reply.structure import Label
from processors.reply.tokens import SampledToken
from processors.tokens.vocabulary import Vocabulary

LEAST_LOGPROB = -9999.0  # JSON has no infinity


class OutputParser:
    def __init__(
        self,
        choice: int,
        matcher: ReplyMatcher,
        vocabulary: Vocabulary,
        sampling: Sampling,
        budget: int,
        marks_forced: bool = False,
        returns_ids: bool = False,
    ) -> None:
        self.choice, self.matcher, self.budget = choice, matcher, budget
        self.steps: list[SampledToken] = []
        self.reasoning_tokens = 0
        self.is_closed = False  # whether closing has given its last document an ending
        self.reason: Literal["stop", "length", "truncated"] | None = None
        self.stop: str | int | None = None  # the client's stop string or token that ended it
        self._sampling, self._vocabulary = sampling, vocabulary
        self._marks_forced, self._returns_ids = marks_forced, returns_ids
        self._ends = () if sampling.ignore_eos else vocabulary.end_tokens
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stops = StopStrings(sampling.stop, sampling.include_stop_str_in_output)
        self._calls = CallSplitter(choice)
        self._label: Label | None = None
        self._trims_space = False
        self._is_forced = False  # the latest token
        self._logprobs: list[Logprob] = []
        self._deltas: list[Delta] = []
        self._ids_taken = 0

    def read(self, step: SampledToken) -> None:
        token, labels = step.token, self.matcher.labels
        self.steps.append(step)
        may_stop = "text" in labels and len(self.steps) > self._sampling.min_tokens
        self._is_forced = self._marks_forced and self._was_forced(step)
        if token in self._ends or (may_stop and token in self._sampling.stop_token_ids):
            self._stop_at(token)
            return
        if labels == ["reasoning"]:
            self.reasoning_tokens += 1
            self._trims_space = True
        try:
            pieces = self.matcher.advance(token)
        except MatchError:  # the processor has given this row up; the final check will say so
            self._end("stop")
            return
        if self._sampling.logprobs is not None and ("text" in labels or "document" in labels):
            self._logprobs.append(self._logprob(step))
        self._write(pieces)
        if self._stops.has_fired or self.matcher.is_over:
            self.stop = self._stops.fired
            self._end("stop")
        elif len(self.steps) == self.budget:
            self.end_at_budget()

    def end_at_budget(self) -> None:
        if self.matcher.owes_document:
            self._end("stop" if self.is_closed else "truncated")
        else:
            self._end("stop" if self.matcher.is_whole else "length")

    def take(self) -> list[Delta]:
        deltas, self._deltas = self._deltas, []
        if self._returns_ids and (steps := self.steps[self._ids_taken :]):
            deltas.append(TokenIds(self.choice, [step.token for step in steps]))
            self._ids_taken += len(steps)
        return deltas

    def _was_forced(self, step: SampledToken) -> bool:
        """Whether the model had no say in a document's token, even if the token took a step."""
        if self.matcher.labels != ["document"]:
            return False
        with suppress(MatchError):  # `read` meets the same
            return step.is_ours or self.matcher.documents_in_progress[0].forced()[:1] == [
                step.token
            ]
        return False

    def _stop_at(self, token: int) -> None:
        self.stop = None if token in self._ends else token
        # In a document it ends a root number or a regex, and is rated with that.
        if "document" in self.matcher.labels or self._sampling.include_stop_str_in_output:
            with suppress(MatchError):
                self._write(self.matcher.advance(token))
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
            self._write(self.matcher.flush())
            self._leave_phase()
        if self._logprobs:
            self._say("")

    def _write(self, pieces: list[Piece]) -> None:
        for label, data in pieces:
            if label != self._label:
                self._leave_phase()
                self._label = label
            self._emit(self._decoder.decode(data))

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
