"""What the replica tells the scheduler about one reply."""

from typing import Any, NamedTuple

import msgspec

from processors.reply.structure import OutputStructure

ARGUMENT = "strictserve"  # the key in vLLM's `extra_args`


class ReplyParams(NamedTuple):
    name: str  # unique among an engine's replies
    structure: OutputStructure
    may_jump: bool = False
    output: tuple[int, ...] = ()  # the forced opening, or what is left after a revision
    bans: str | None = None  # the handle of the request's `TokenBans` in the engine
    wants_reports: bool = False  # whether the replica is sent a `SampledToken` for each token
    wants_mask_effects: bool = False  # in those
    shows_special_tokens: bool = False  # in the reports' text
    request: str = ""  # The replies of one request share a limit on their parsers' work.
    choices: int = 1  # of that request
    watches_rules: bool = False  # whether the replica is told of conflicts
    forced: tuple[int, ...] = ()  # tokens that must follow `output`, to end a string at a word
    reviewed_place: int | None = None  # where a value is written again

    @classmethod
    def decode(cls, nested_lists: Any) -> "ReplyParams":
        """vLLM sends `extra_args` with no types."""
        return msgspec.convert(nested_lists, cls)
