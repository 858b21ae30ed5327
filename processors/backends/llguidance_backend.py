"""The backend for a lowered schema or a client's grammar. It wraps an llguidance matcher."""

from collections.abc import Callable
from typing import TypeVar

from llguidance import LLMatcher

from processors.backends.interface import BackendStatus, WorkLimitError
from processors.backends.llguidance_loader import LlguidanceGrammar
from processors.errors import MatchError, shorten
from processors.tokens.bitmask import Mask

T = TypeVar("T")

# Each table state along a forced run stores the rest of that run, so memory is quadratic in the
# run's length. A run that is longer than this is reported in parts, so that it fits in the table.
MAX_FORCED_TOKENS = 256


class LlguidanceBackend:
    def __init__(self, grammar: LlguidanceGrammar) -> None:
        self._grammar = grammar
        self._matcher = grammar.new_matcher()
        self.tokens: list[int] = []

    def consume(self, tokens: list[int]) -> None:
        self.tokens += tokens
        if not (self._matcher.consume_tokens(tokens) or self._recover_from_lexer_error()):
            self._raise_if_item_limit_reached()
            raise MatchError(f"token {tokens[-1]} does not continue the document")

    def rollback(self, length: int) -> None:
        """Undoes all but the first `length` tokens, and works around a stale mask in llguidance.

        llguidance 1.7 caches its last mask by the number of its parser row, and keeps it through a
        rollback. Other tokens can reach a row with that number, and would get the undone tokens'
        mask. So we overwrite the cache by computing a mask among the kept tokens. That works only
        at a point with no forced bytes, so we go back to one and then consume the rest again.
        """
        matcher, kept, consumed = self._matcher, self.tokens[:length], length
        matcher.rollback(len(self.tokens) - length)
        while consumed and matcher.compute_ff_bytes():
            matcher.rollback(1)
            consumed -= 1
        if consumed and not matcher.is_error():
            matcher.compute_bitmask()
        else:
            self._matcher, consumed = self._grammar.new_matcher(), 0
        self.tokens[:] = kept[:consumed]
        if consumed < length:
            self.consume(kept[consumed:])

    def status(self) -> BackendStatus:
        return self._query(_status_of)

    def fill(self, mask: Mask) -> None:
        self._query(lambda matcher: matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes))

    def _query(self, query: Callable[[LLMatcher], T]) -> T:
        """Runs `query` on the matcher, and raises MatchError if the matcher has failed.

        A failed matcher still returns results, and those must not be cached in the table of states.
        """
        result = query(self._matcher)
        if self._matcher.is_error() and self._recover_from_lexer_error():
            result = query(self._matcher)
        if self._matcher.is_error():
            self._raise_if_item_limit_reached()
            raise MatchError(shorten(self._matcher.get_error()))
        return result

    def _raise_if_item_limit_reached(self) -> None:
        if "Too many items" in self._matcher.get_error():
            raise WorkLimitError(f"{self._grammar.max_items:,} parser items for one token")

    def _recover_from_lexer_error(self) -> bool:
        """Replays the tokens on a new lexer if the lexer has failed. Returns whether that worked.

        A grammar's matchers share one lexer, so its failure need not be this document's fault: it
        may be full of states, or another reply may have run it out of fuel.
        """
        if "lexer error" not in self._matcher.get_error():
            return False
        self._grammar.reset_lexer()
        self._matcher = self._grammar.new_matcher()
        return self._matcher.consume_tokens(self.tokens)


def _status_of(matcher: LLMatcher) -> BackendStatus:
    has_forced_bytes = bool(matcher.compute_ff_bytes())
    forced = tuple(matcher.compute_ff_tokens()[:MAX_FORCED_TOKENS]) if has_forced_bytes else ()
    return BackendStatus(
        is_whole=matcher.is_accepting(),
        is_over=matcher.is_stopped(),
        has_forced_bytes=has_forced_bytes,
        forced=forced,
    )
