"""`bad_words` and `allowed_token_ids`, which narrow a row's mask but never empty it.

vLLM would apply them apart from the masks. Where the two disagreed no token would be left, and the
sampler would draw garbage. Here the mask wins, as it does for the tokens that a jump appends.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from processors.batch.masking import Maskable
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask

ARGUMENT = "strictserve_vetoes"  # the key in vLLM's `extra_args`


class VetoParams(NamedTuple):
    words: list[list[int]]  # the last token of each cannot follow the others
    allowed: Sequence[int]  # none: all


class Vetoes:
    def __init__(self, params: VetoParams, size: int) -> None:
        self._allowed = bitmask.of_tokens(params.allowed, size) if params.allowed else None
        self._endings: dict[tuple[int, ...], list[int]] = {}
        for *start, last in params.words:
            self._endings.setdefault(tuple(start), []).append(last)
        self._lengths = {len(start) for start in self._endings}

    @classmethod
    def read(cls, extra_args: dict[str, Any] | None, size: int) -> "Vetoes | None":
        given = (extra_args or {}).get(ARGUMENT)
        return cls(VetoParams(*given), size) if given else None

    def narrow(self, mask: Mask, reply: Sequence[int]) -> None:
        narrowed = mask.copy() if self._allowed is None else mask & self._allowed
        for length in self._lengths:
            if length <= len(reply):
                latest = tuple(reply[len(reply) - length :])
                bitmask.forbid(narrowed, self._endings.get(latest, ()))
        if narrowed.any():
            mask[:] = narrowed


class VetoedRow(NamedTuple):
    row: Maskable
    vetoes: Vetoes
    reply: Sequence[int]  # the tokens before the one that is sampled

    def fill(self, mask: Mask) -> None:
        self.row.fill(mask)
        self.vetoes.narrow(mask, self.reply)

    def end(self, mask: Mask) -> None:
        self.row.end(mask)
