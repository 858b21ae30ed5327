"""The engine's output for a choice, together with our scheduler's reports of it.

A *run* is one request to vLLM. A choice takes several runs if tokens are taken back.
"""

from typing import Literal, NamedTuple

from processors.reply.tokens import Conflict, SampledToken


class EngineOutput(NamedTuple):
    tokens: list[int]
    reported: list[SampledToken]  # the same tokens, if the reply's parameters ask for reports
    finish_reason: Literal["stop", "length"] | None = None
    skipped_steps: int = 0  # saved by this run's jumps. Only the last output is sure to have it
    cached_tokens: int = 0  # how many of the prompt's tokens came from the prefix cache
    conflicts: tuple[Conflict, ...] = ()  # those that end within these tokens

    def split(self, count: int) -> tuple["EngineOutput", "EngineOutput"]:
        """Returns the first `count` tokens, and the rest. Only the rest has the finish reason."""
        first = self._replace(
            tokens=self.tokens[:count], reported=self.reported[:count], finish_reason=None
        )
        return first, self._replace(tokens=self.tokens[count:], reported=self.reported[count:])
