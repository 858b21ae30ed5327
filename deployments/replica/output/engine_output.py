"""What one run of the engine has added to a choice."""

from typing import Literal, NamedTuple

from processors.reply.tokens import SampledToken


class EngineOutput(NamedTuple):
    tokens: list[int]
    reported: list[SampledToken]  # the same tokens, if the reply's parameters ask for reports
    finish_reason: Literal["stop", "length"] | None = None
    skipped_steps: int = 0  # by this run's jumps. It is known by the last output
    cached_tokens: int = 0  # of the prompt
