"""What the replica tells the scheduler about one reply."""

from typing import Any, NamedTuple

import msgspec

from processors.reply.structure import OutputStructure
from processors.reply.token_bans import BanParams

ARGUMENT = "strictserve"  # the key in vLLM's `extra_args`


class ReplyParams(NamedTuple):
    name: str  # unique among an engine's replies
    structure: OutputStructure
    may_jump: bool = False
    output: tuple[int, ...] = ()  # the forced opening, or what is left after a revision
    bans: BanParams | None = None
    wants_reports: bool = False  # whether the replica is sent a `SampledToken` for each token
    wants_mask_effects: bool = False  # in those
    shows_special_tokens: bool = False  # in the reports' text

    @classmethod
    def decode(cls, nested_lists: Any) -> "ReplyParams":
        """vLLM sends `extra_args` with no types."""
        return msgspec.convert(nested_lists, cls)
