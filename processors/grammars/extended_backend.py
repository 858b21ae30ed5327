"""The backend for an extended grammar. It never asks llguidance for forced tokens."""

from functools import partial

from llguidance import LLMatcher

from processors.backends.interface import BackendStatus
from processors.backends.llguidance_backend import LlguidanceBackend
from processors.backends.llguidance_loader import LlguidanceGrammar
from processors.grammars import extended
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary


class LoadedExtended(LlguidanceGrammar):
    def __init__(self, source: extended.Extended, vocabulary: Vocabulary) -> None:
        self._load = partial(extended.load, source, vocabulary)
        self.max_items = extended.LIMITS.step_max_items
        self._prototype = self._load()


class ExtendedBackend(LlguidanceBackend):
    """An end token ends the reply, so it is allowed only where it also ends the grammar.

    llguidance would allow one in the middle too, as a match of `<[^7]>` or of `stop=""`.
    """

    def __init__(
        self, grammar: LlguidanceGrammar, end_tokens: tuple[int, ...], names_tokens: bool
    ) -> None:
        super().__init__(grammar)
        self._end_tokens, self._names_tokens = end_tokens, names_tokens
        self._snapshot: LLMatcher | None = None  # from the latest rollback
        self._snapshot_length = 0

    def rollback(self, length: int) -> None:
        """Replays from a snapshot, for llguidance cannot roll back over `stop` or `max_tokens`."""
        if not self._snapshot or self._snapshot.is_error() or self._snapshot_length > length:
            self._snapshot, self._snapshot_length = self._grammar.new_matcher(), 0
        del self.tokens[length:]
        if unseen := self.tokens[self._snapshot_length :]:
            self._snapshot.consume_tokens(unseen)
        self._snapshot_length = length
        self._matcher = self._snapshot.deep_copy()

    def status(self) -> BackendStatus:
        is_whole = bool(self._query(self._allowed_end_tokens))
        return BackendStatus(is_whole, is_over=is_whole and self._matcher.is_stopped())

    def fill(self, mask: Mask) -> None:
        super().fill(mask)
        bitmask.forbid(mask, self._end_tokens)
        bitmask.allow(mask, self._query(self._allowed_end_tokens))

    def _allowed_end_tokens(self, matcher: LLMatcher) -> tuple[int, ...]:
        if matcher.is_accepting():
            return self._end_tokens
        if not self._names_tokens:
            return ()
        return tuple(token for token in self._end_tokens if _completes(matcher.deep_copy(), token))


def _completes(matcher: LLMatcher, token: int) -> bool:
    return matcher.consume_token(token) and matcher.is_accepting()
