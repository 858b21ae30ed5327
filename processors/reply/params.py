"""What the replica tells the scheduler about one reply."""

from typing import Any, NamedTuple

import msgspec

from processors.reply.structure import OutputStructure

EXTRA_ARGS_KEY = "strictserve"  # the key under which vLLM's `extra_args` holds a `ReplyParams`


class ReplyParams(NamedTuple):
    name: str  # It is unique among an engine's replies.
    structure: OutputStructure
    may_jump: bool = False
    # The tokens that the reply already has: its forced opening, or what a backtrack has left.
    output: tuple[int, ...] = ()
    bans: str | None = None  # the handle of the request's `TokenBans` in the engine
    wants_reports: bool = False  # whether the replica is sent a `SampledToken` for each token
    wants_mask_effects: bool = False  # whether each of those has a `MaskEffect`
    shows_special_tokens: bool = False  # whether the reported text includes special tokens
    request: str = ""  # the request's id. Its replies share a limit on their parsers' work.
    choices: int = 1  # the number of that request's replies
    watches_rules: bool = False  # whether the replica is told of conflicts
    forced: tuple[int, ...] = ()  # tokens that must follow `output`, such as a string's ending
    rewrite_index: int | None = None  # the index of the token at which a value is written again

    @classmethod
    def decode(cls, nested_lists: Any) -> "ReplyParams":
        """Restores the types, which `extra_args` loses on its way to the engine's process."""
        return msgspec.convert(nested_lists, cls)
