"""What a constrained request carries through the engine."""

from typing import Any, NamedTuple

from processors.reply.structure import OutputStructure, Segment

ARGUMENT = "strictserve"  # the key in vLLM's `extra_args`


class ReplyParams(NamedTuple):
    name: str  # unique among an engine's replies
    structure: OutputStructure
    may_jump: bool = False
    # The reply so far. The replica sends the forced opening, or what is left after a revision. The
    # scheduler brings it up to date whenever it hands the request to the runner.
    output: tuple[int, ...] = ()

    @classmethod
    def read(cls, extra_args: dict[str, Any] | None) -> "ReplyParams | None":
        """They reach the engine as nested lists."""
        if not extra_args or ARGUMENT not in extra_args:
            return None
        name, (segments, first), may_jump, output = extra_args[ARGUMENT]
        structure = OutputStructure(tuple(Segment(*segment) for segment in segments), tuple(first))
        return cls(name, structure, may_jump, tuple(output))
