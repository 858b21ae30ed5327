"""What one run of the engine has added to a choice."""

from typing import Literal, NamedTuple

from processors.reply.tokens import Conflict, SampledToken


class EngineOutput(NamedTuple):
    tokens: list[int]
    reported: list[SampledToken]  # the same tokens, if the reply's parameters ask for reports
    finish_reason: Literal["stop", "length"] | None = None
    skipped_steps: int = 0  # by this run's jumps. It is known by the last output
    cached_tokens: int = 0  # of the prompt
    conflicts: tuple[Conflict, ...] = ()  # that end within these tokens

    def split(self, count: int) -> tuple["EngineOutput", "EngineOutput"]:
        """The first so many tokens, and the rest with the run's end."""
        first = self._replace(
            tokens=self.tokens[:count], reported=self.reported[:count], finish_reason=None
        )
        return first, self._replace(tokens=self.tokens[count:], reported=self.reported[count:])
