"""What the table of states asks of llguidance and of the JSON machine."""

from typing import NamedTuple, Protocol

from processors.errors import MatchError
from processors.tokens.bitmask import Mask


class WorkLimitError(MatchError):
    """The parser has met a limit on its work. The message names it, and holds no client's text."""


class Status(NamedTuple):
    is_whole: bool  # the document may end here
    is_over: bool  # the document must end here
    has_forced_bytes: bool = False
    forced: tuple[int, ...] = ()  # their canonical tokens, but for any that could still grow


class Backend(Protocol):
    """It follows one document. Each method raises MatchError if the grammar cannot go on."""

    tokens: list[int]  # that it has consumed

    def consume(self, tokens: list[int]) -> None: ...

    def rollback(self, length: int) -> None:
        """Goes back to where it had consumed so many tokens."""

    def status(self) -> Status: ...

    def fill(self, mask: Mask) -> None: ...
