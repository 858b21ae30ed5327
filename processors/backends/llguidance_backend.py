"""The syntax of a lowered schema, followed by llguidance."""

from functools import partial

from processors.backends.llguidance_loader import Loaded
from processors.checkpoint import Restore
from processors.errors import MatchError, shorten
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask


class LlguidanceBackend:
    """Where its bytes are forced, so are their canonical tokens."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._native = loaded.start()
        self._tokens: list[int] = []
        self._forced: list[int] = []  # the rest of a forced run, which is costly to tokenize anew

    @property
    def is_whole(self) -> bool:
        return self._native.is_accepting()

    @property
    def is_over(self) -> bool:
        return self._native.is_stopped()

    def fill(self, mask: Mask) -> None:
        if self.forced():
            mask.fill(0)
            bitmask.allow(mask, self._forced[:1])
            return
        self._native.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        if self._native.is_error() and self._replayed(self._tokens):
            self._native.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        if self._native.is_error():
            raise MatchError(shorten(self._native.get_error()))

    def forced(self) -> list[int]:
        self._forced = self._forced or self._native.compute_ff_tokens()
        return self._forced

    def advance(self, token: int) -> None:
        if self._forced:
            self._forced = self._forced[1:] if token == self._forced[0] else []
        if not (self._native.consume_token(token) or self._replayed([*self._tokens, token])):
            raise MatchError(f"token {token} does not continue the document")
        self._tokens.append(token)

    def _replayed(self, tokens: list[int]) -> bool:
        """Whether the shared lexer had failed, and a fresh one has taken `tokens`.

        It may be full of states, or another reply may have run it out of fuel.
        """
        if "lexer error" not in self._native.get_error():
            return False
        self._native = self._loaded.start_afresh()
        return self._native.consume_tokens(tokens)

    def checkpoint(self) -> Restore:
        return partial(self._go_back, len(self._tokens), self._forced)

    def _go_back(self, length: int, forced: list[int]) -> None:
        """llguidance 1.7 keeps its last mask through a rollback, by the number of its parser row.

        Other tokens can reach a row of that number, and would get the draft's mask. So we replace
        it with one from before the draft. Only a place with no forced bytes makes such a mask.
        """
        if length == len(self._tokens):
            return
        native, place = self._native, length
        native.rollback(len(self._tokens) - length)
        while place and native.compute_ff_bytes():
            native.rollback(1)
            place -= 1
        if place:
            native.compute_bitmask()
        else:
            native = self._native = self._loaded.start()
        del self._tokens[length:]
        self._forced = forced
        if not native.consume_tokens(self._tokens[place:]):
            raise MatchError(shorten(native.get_error()))
