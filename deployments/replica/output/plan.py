"""What the choices of one prompt share."""

from contextlib import suppress
from typing import NamedTuple

from deployments.protocol.requests import Sampling
from processors.errors import MatchError
from processors.matcher import Constraint
from processors.reply.matcher import ReplyMatcher
from processors.reply.structure import PROSE, OutputStructure, document_structure
from processors.reply.tokens import Progress, SampledToken
from processors.tokens.vocabulary import Vocabulary


class Opening(NamedTuple):
    """The forced tokens that every choice starts with. They are sent on before the first step."""

    progress: Progress  # before them
    tokens: list[SampledToken]
    ends_reply: bool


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

    @property
    def may_interrupt(self) -> bool:
        """Whether the replica may end or revise a reply that the engine would go on with."""
        return self.closes or self.nulls or bool(self.sampling.stop or self.sampling.stop_token_ids)

    @property
    def needs_reports(self) -> bool:
        """Without them, the reply is all prose or all one document, and its tokens are its text."""
        shows_tokens = self.marks_forced or self.returns_ids
        if shows_tokens or self.may_interrupt or not self.sampling.skip_special_tokens:
            return True
        return self.structure not in (PROSE, document_structure(self.structure.segments[0].text))

    def matcher(self) -> ReplyMatcher:
        shows_special_tokens = not self.sampling.skip_special_tokens
        return ReplyMatcher(self.structure, self.constraints, self.vocabulary, shows_special_tokens)

    def opening(self) -> Opening:
        """After a grammar's first request, each of its tokens is a lookup."""
        matcher, tokens = self.matcher(), list[SampledToken]()
        progress = matcher.progress
        with suppress(MatchError):  # the scheduler will meet the same, and end the reply
            while self.jumps and len(tokens) < self.budget and (run := matcher.forced()):
                report = matcher.advance_and_report(run[0])
                tokens.append(SampledToken(run[0], report, took_step=False))
        return Opening(progress, tokens, matcher.is_over or len(tokens) == self.budget)
