"""The interface through which the table of states uses llguidance or the JSON machine."""

from typing import NamedTuple, Protocol

from processors.errors import MatchError
from processors.tokens.bitmask import Mask


class WorkLimitError(MatchError):
    """A backend has reached a limit on its work. The message names it, and has no client's text."""


class BackendStatus(NamedTuple):
    is_whole: bool  # The document may end here.
    is_over: bool  # The document must end here.
    has_forced_bytes: bool = False  # The grammar leaves no choice about the next bytes.
    # The canonical tokens of the forced bytes, without any last ones that could still grow.
    forced: tuple[int, ...] = ()


class Backend(Protocol):
    """Follows one document through a grammar. Any method raises MatchError if it cannot go on."""

    tokens: list[int]  # the tokens consumed so far

    def consume(self, tokens: list[int]) -> None: ...

    def rollback(self, length: int) -> None:
        """Undoes all but the first `length` consumed tokens."""

    def status(self) -> BackendStatus: ...

    def fill(self, mask: Mask) -> None:
        """Overwrites `mask` with the tokens that the grammar allows next."""
