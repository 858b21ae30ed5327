"""The fast output processor for the commonest choices, whose tokens are simply their text.

A reply that is all prose or all one document has no thinking or calls to tell apart, so it needs no
reports. The scheduler knows where the document ends, and the final check whether it is right.
"""

import codecs
from typing import Literal

from deployments.protocol.events import Delta, Finish, Text
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.output.plan import Opening, ReplyPlan
from processors.reply.structure import PROSE


class PassthroughDetokenizer:
    """Has the interface of a `ParsingProcessor`, and gives the same events."""

    def __init__(self, choice: int, plan: ReplyPlan, opening: Opening) -> None:
        self.tokens = [step.token for step in opening.tokens]
        self.cached_tokens: int | None = None
        self.forced_tokens = self._opening_length = len(opening.tokens)
        self.finish = Finish(choice, "truncated", 0)  # `finalize` fills it in.
        self._vocabulary, self._budget = plan.vocabulary, plan.budget
        self._is_prose = plan.structure == PROSE
        ignores_eos = self._is_prose and plan.sampling.ignore_eos
        self._end_tokens = () if ignores_eos else plan.vocabulary.end_tokens
        self._reason: Literal["stop", "length", "truncated"] | None = None
        if opening.ends_reply:
            after_last = opening.tokens[-1].report.progress if opening.tokens else None
            progress = after_last or opening.progress
            self._reason = "stop" if progress.completeness == "over" else "truncated"
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._taken_tokens = 0

    @property
    def is_finished(self) -> bool:
        return self._reason is not None

    def receive(self, output: EngineOutput) -> bool:
        """Adds the output's tokens, and returns whether this run of the engine is over."""
        self.forced_tokens = self._opening_length + output.skipped_steps
        for token in output.tokens:
            self.tokens.append(token)
            if token in self._end_tokens:
                self._reason = "stop"
                return True
        if output.finish_reason == "stop":
            self._reason = "stop"
        elif len(self.tokens) >= self._budget:
            self._reason = "length" if self._is_prose else "truncated"
        return self.is_finished

    def take(self) -> list[Delta]:
        vocabulary, new_tokens = self._vocabulary, self.tokens[self._taken_tokens :]
        self._taken_tokens += len(new_tokens)
        shown = (
            t
            for t in new_tokens
            if t not in vocabulary.hidden_controls and t not in self._end_tokens
        )
        text = self._decoder.decode(b"".join(map(vocabulary.text, shown)), self.is_finished)
        return [Text(self.finish.choice, text)] if text else []

    def truncate(self) -> None:
        self._reason = "truncated"

    def finalize(self) -> None:
        assert self._reason
        self.finish = self.finish._replace(
            reason=self._reason,
            tokens=len(self.tokens),
            forced_tokens=min(self.forced_tokens, len(self.tokens)),
            cached_tokens=self.cached_tokens or 0,
        )
