"""The backend for a lowered schema or a client's grammar: one of llguidance's matchers."""

from collections.abc import Callable
from typing import TypeVar

from llguidance import LLMatcher

from processors.backends.interface import Status, WorkLimitError
from processors.backends.llguidance_loader import Loaded
from processors.errors import MatchError, shorten
from processors.tokens.bitmask import Mask

T = TypeVar("T")

# Each state of a forced run holds the rest of that run, so a run's memory is its length squared.
# A longer run is reported in parts, and then its states fit in the table.
MAX_FORCED_TOKENS = 256


class LlguidanceBackend:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._native = loaded.start()
        self.tokens: list[int] = []

    def consume(self, tokens: list[int]) -> None:
        self.tokens += tokens
        if not (self._native.consume_tokens(tokens) or self._recover()):
            self._check_item_limit()
            raise MatchError(f"token {tokens[-1]} does not continue the document")

    def rollback(self, length: int) -> None:
        """llguidance 1.7 keeps its last mask through a rollback, by the number of its parser row.

        Other tokens can reach a row of that number, and would get the draft's mask. So we replace
        it with one from before the draft. Only a place with no forced bytes makes such a mask.
        """
        native, kept, place = self._native, self.tokens[:length], length
        native.rollback(len(self.tokens) - length)
        while place and native.compute_ff_bytes():
            native.rollback(1)
            place -= 1
        if place and not native.is_error():
            native.compute_bitmask()
        else:
            self._native, place = self._loaded.start(), 0
        self.tokens[:] = kept[:place]
        if place < length:
            self.consume(kept[place:])

    def status(self) -> Status:
        return self._ask(_status_of)

    def fill(self, mask: Mask) -> None:
        self._ask(lambda native: native.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes))

    def _ask(self, question: Callable[[LLMatcher], T]) -> T:
        """A matcher that has failed still answers. Such an answer must not reach the table."""
        answer = question(self._native)
        if self._native.is_error() and self._recover():
            answer = question(self._native)
        if self._native.is_error():
            self._check_item_limit()
            raise MatchError(shorten(self._native.get_error()))
        return answer

    def _check_item_limit(self) -> None:
        if "Too many items" in self._native.get_error():
            raise WorkLimitError(f"{self._loaded.max_items:,} parser items for one token")

    def _recover(self) -> bool:
        """Whether the shared lexer had failed, and a fresh one has consumed the tokens.

        It may be full of states, or another reply may have run it out of fuel.
        """
        if "lexer error" not in self._native.get_error():
            return False
        self._native = self._loaded.start_afresh()
        return self._native.consume_tokens(self.tokens)


def _status_of(native: LLMatcher) -> Status:
    has_forced_bytes = bool(native.compute_ff_bytes())
    forced = tuple(native.compute_ff_tokens()[:MAX_FORCED_TOKENS]) if has_forced_bytes else ()
    return Status(native.is_accepting(), native.is_stopped(), has_forced_bytes, forced)
