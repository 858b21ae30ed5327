"""Turns one choice's tokens into events, by what the scheduler has reported of each."""

import codecs
from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any, Literal

from deployments.protocol.events import CallStart, Delta, Logprob, Reasoning, Text, TokenIds
from deployments.replica.output.calls import CallSplitter
from deployments.replica.output.plan import ReplyPlan
from deployments.replica.output.stops import StopStrings
from processors.reply.structure import Label
from processors.reply.tokens import Piece, Progress, SampledToken, TokenReport

MIN_LOGPROB = -9999.0  # JSON cannot hold minus infinity.
_CONTENT_LABELS = ("text", "document")


class OutputParser:
    def __init__(self, choice: int, plan: ReplyPlan, progress: Progress) -> None:
        sampling, vocabulary = plan.sampling, plan.vocabulary
        self.choice, self.budget, self.progress = choice, plan.budget, progress
        self.sampled: list[SampledToken] = []
        self.reasoning_tokens = 0
        self.is_closed = False  # whether closing has given its last document an ending
        self.reason: Literal["stop", "length", "truncated"] | None = None
        self.stop: str | int | None = None  # the client's stop string or token that ended it
        self._sampling, self._vocabulary = sampling, vocabulary
        self._marks_forced, self._returns_token_ids = plan.marks_forced, plan.returns_token_ids
        self._end_tokens = () if sampling.ignore_eos else vocabulary.end_tokens
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stops = StopStrings(sampling.stop, sampling.include_stop_str_in_output)
        self._calls = CallSplitter(choice)
        self._label: Label | None = None  # of the latest piece
        self._held: Sequence[Piece] = ()  # text that is added only if the reply ends here
        self._trims_space = False
        self._marks_latest_as_forced = False
        self._pending_logprobs: list[Logprob] = []  # of tokens that may yet turn out to be a marker
        self._logprobs: list[Logprob] = []  # for the next `Text`
        self._deltas: list[Delta] = []
        self._ids_taken = self._prefill_tokens = len(plan.prefill)

    def read(self, sampled: SampledToken) -> None:
        token, report, labels = sampled.token, sampled.report, self.progress.labels
        self.sampled.append(sampled)
        if len(self.sampled) <= self._prefill_tokens:
            self.progress = report.progress or self.progress
            if self.progress.completeness == "over":
                self._end("stop")
            return
        may_stop = "text" in labels and len(self.sampled) > self._sampling.min_tokens
        is_forced = report.is_forced or (sampled.is_ours and labels == ("document",))
        self._marks_latest_as_forced = self._marks_forced and is_forced
        if token in self._end_tokens or (may_stop and token in self._sampling.stop_token_ids):
            self._stop_at(sampled)
            return
        if labels == ("reasoning",):
            self.reasoning_tokens += 1
            self._trims_space = True
        if report.is_refused:  # The final check will say what is wrong with the reply.
            self._end("stop")
            return
        if self._sampling.logprobs is not None and ("text" in labels or "document" in labels):
            self._pending_logprobs.append(self._logprob(sampled))
        self._accept(report)
        if self._stops.has_matched or self.progress.completeness == "over":
            self.stop = self._stops.matched
            self._end("stop")
        elif len(self.sampled) == self.budget:
            self.end_at_budget()

    def truncate(self) -> None:
        self._end("truncated")

    def end_at_budget(self) -> None:
        if self.progress.completeness == "owes_document":
            self._end("stop" if self.is_closed else "truncated")
        else:
            self._end("length" if self.progress.completeness == "open" else "stop")

    def take(self) -> list[Delta]:
        """Returns the deltas that are new since the last call."""
        deltas = _joined(self._deltas) if len(self._deltas) > 1 else self._deltas
        self._deltas = []
        if self._returns_token_ids and (new := self.sampled[self._ids_taken :]):
            deltas.append(TokenIds(self.choice, [each.token for each in new]))
            self._ids_taken += len(new)
        return deltas

    def _accept(self, report: TokenReport) -> None:
        self._held, self.progress = report.held, report.progress or self.progress
        self._read_pieces(report.pieces)

    def _stop_at(self, sampled: SampledToken) -> None:
        """Ends the reply at an end token, or at one of the client's stop tokens."""
        self.stop = None if sampled.token in self._end_tokens else sampled.token
        # In a document, the token ends a root number or a regex, and counts in its confidence.
        is_kept = "document" in self.progress.labels or self._sampling.include_stop_str_in_output
        if is_kept and not sampled.report.is_refused:
            self._accept(sampled.report)
        self._end("stop")

    def _logprob(self, sampled: SampledToken) -> Logprob:
        def entry(token: int, logprob: float) -> Logprob:
            return Logprob(self._vocabulary.text(token), max(MIN_LOGPROB, logprob), id=token)

        if sampled.logprobs is None:  # A backtrack wrote the token, and the model did not.
            return entry(sampled.token, MIN_LOGPROB)
        top = tuple(entry(*each) for each in sampled.logprobs.top[: self._sampling.logprobs])
        return entry(sampled.token, sampled.logprobs.chosen)._replace(top=top)

    def _end(self, reason: Literal["stop", "length", "truncated"]) -> None:
        self.reason = reason
        if not self._stops.has_matched:
            self._read_pieces(self._held)
            self._flush_segment()
        if self._logprobs:
            self._add_text("")

    def _read_pieces(self, pieces: Sequence[Piece]) -> None:
        if pieces and self._pending_logprobs:
            self._keep_logprobs_of(pieces)
        for label, data in pieces:
            if label != self._label:
                self._flush_segment()
                self._label = label
            self._route_text(self._decoder.decode(data))

    def _keep_logprobs_of(self, pieces: Sequence[Piece]) -> None:
        """Keeps the pending logprobs of the tokens that wrote content, and drops those of markers.

        The content is `pieces` and the held text. The latest tokens wrote it, so any pending token
        before those was part of a marker.
        """
        held = () if self.reason else self._held
        content = b"".join(data for label, data in (*pieces, *held) if label in _CONTENT_LABELS)
        is_trimmed = self._trims_space and pieces[0][0] == "text"
        size, first = len(content.lstrip() if is_trimmed else content), len(self._pending_logprobs)
        while size > 0 and first:
            first -= 1
            size -= len(self._pending_logprobs[first].token)
        self._logprobs += self._pending_logprobs[first:]
        self._pending_logprobs.clear()

    def _flush_segment(self) -> None:
        self._route_text(self._decoder.decode(b"", final=True))
        if held := self._stops.flush():
            self._add_text(held)

    def _route_text(self, text: str) -> None:
        """Adds text as the kind of delta that its label calls for."""
        if not text or self._stops.has_matched:
            return
        if self._label == "reasoning":
            self._logprobs.clear()
            self._deltas.append(Reasoning(self.choice, text))
        elif self._label == "calls":
            self._logprobs.clear()
            self._deltas += self._calls.feed(text)
        elif self._label == "document":
            self._add_text(text)
        else:
            if self._trims_space:  # The blank lines after thinking are not part of the answer.
                text = text.lstrip()
                self._trims_space = not text
            if len(self.sampled) > self._sampling.min_tokens:
                text = self._stops.feed(text)
            if text:
                self._add_text(text)

    def _add_text(self, text: str) -> None:
        self._deltas.append(
            Text(self.choice, text, tuple(self._logprobs), self._marks_latest_as_forced)
        )
        self._logprobs.clear()


def _joined(deltas: list[Delta]) -> list[Delta]:
    """Joins neighbouring deltas of the same kind into one, in linear time."""
    joined: list[Delta] = []
    for _, group in groupby(deltas, _kind_of):
        first, *rest = neighbours = list[Any](group)
        if not rest or isinstance(first, CallStart):
            joined += neighbours
            continue
        whole = first._replace(text="".join(each.text for each in neighbours))
        if isinstance(first, Text):
            logprobs = chain.from_iterable(each.logprobs for each in neighbours)
            whole = whole._replace(logprobs=tuple(logprobs))
        joined.append(whole)
    return joined


def _kind_of(delta: Delta) -> tuple[type, bool]:
    return type(delta), isinstance(delta, Text) and delta.is_forced
