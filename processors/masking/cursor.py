"""Follows one document through its grammar's table of states, and fills in what is missing.

A token on a known path costs one lookup. Only a miss consults the two things that the table caches:

- the *backend*, llguidance or the JSON machine, which computes the grammar's mask;
- the *state source*, which tracks the position in the document, and narrows that mask.

Take `{"name": "Ann", "age": 31}`, and then a document about Bo. The position inside the string is
the same for both names, so the second document finds each mask in the table and starts no backend.
If it then ends its string with `.",` and not `",`, that is a miss: it starts a backend, feeds it
the tokens so far, and records the run that is forced from there.

Two paths share a state only if the backend would do the same after both. docs/follower.md lists the
cases in which the position does not determine that.
"""

from collections.abc import Callable, Hashable
from typing import Generic, Protocol

import numpy as np

from processors.backends.interface import Backend
from processors.checkpoint import Restore
from processors.errors import MatchError
from processors.masking.table import PositionT, StateTable, TableState, Transition
from processors.masking.token_mask import MaskPool, TokenMask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary


class StateSource(Protocol[PositionT]):
    """Supplies the positions that identify a table's states, and narrows the backend's masks.

    All documents of a grammar share one source, so it keeps no document's state. Positions are
    immutable.
    """

    narrows_forced_tokens: bool  # whether `narrow` can remove a token that the backend forces

    def start(self) -> PositionT: ...

    def advance(self, position: PositionT, token: int) -> tuple[PositionT, bytes]:
        """Returns the position after a token that the backend allows, and the JSON that it adds.

        Raises MatchError if the token breaks a rule that the backend does not know.
        """

    def finish(self, position: PositionT) -> tuple[PositionT, bytes]:
        """Returns the final position of a document that must end here, and any remaining JSON."""

    def may_end(self, position: PositionT) -> bool:
        """Whether the document may end here, given that the backend allows it to."""

    def narrow(self, position: PositionT, mask: Mask) -> None:
        """Removes from the backend's mask the tokens that the source's own rules forbid."""

    def replaces_mask(self, position: PositionT) -> bool:
        """Whether `narrow` disregards the backend's mask here, and writes a mask of its own."""

    def determines_backend(self, position: PositionT, token: int) -> bool:
        """Whether the backend is in the same state however a document came to this position."""

    def self_loops(self, position: PositionT) -> bytes:
        """One flag for each token, set if it leaves the position unchanged. Empty if none does."""

    def text_bytes(self, position: PositionT) -> int:
        """How many bytes of the document's text the position holds, for the table's size limit."""


class Cursor(Generic[PositionT]):
    """One document's current state in a table, and the backend that it starts on a miss."""

    def __init__(
        self,
        table: StateTable[PositionT],
        source: StateSource[PositionT],
        new_backend: Callable[[], Backend],
        vocabulary: Vocabulary,
    ) -> None:
        self._table, self._source, self._new_backend = table, source, new_backend
        self._vocabulary = vocabulary
        self._tokens: list[int] = []
        self._backend: Backend | None = None
        self._synced_length = 0  # This many of the backend's tokens are known to match `_tokens`.
        self.last_json = b""  # the JSON that the last token added
        self.size = 0  # the length of the JSON so far, in bytes
        start = table.start
        if start is None:
            start = table.start = self._new_state(source.start(), last_token=None, rest_of_run=())
        self.state = start

    def mask(self) -> TokenMask:
        return self.state.mask or self._add_mask(self.state)

    def advance(self, token: int) -> None:
        """Consumes a token. Raises MatchError if it cannot come next."""
        state = self.state
        transition = state.transitions.get(token)
        if transition is not None:
            self.state, text = transition
        elif 0 <= token < len(state.self_loops) and state.self_loops[token]:
            text = self._vocabulary.tokens[token]
        else:
            self.state, text = self._add_transition(state, token)
        self._tokens.append(token)
        self.last_json = text
        self.size += len(text)

    def checkpoint(self) -> Restore:
        """Returns a function that puts the cursor back where it is now."""
        state, last_json, size, length = self.state, self.last_json, self.size, len(self._tokens)

        def restore() -> None:
            self.state, self.last_json, self.size = state, last_json, size
            del self._tokens[length:]
            self._synced_length = min(self._synced_length, length)

        return restore

    def _add_transition(self, origin: TableState[PositionT], token: int) -> Transition[PositionT]:
        vocabulary = self._vocabulary
        if token in vocabulary.end_tokens:
            if not origin.is_whole:
                raise MatchError(f"token {token} is an end token, and the document is not whole")
            return TableState(origin.position, is_whole=True, is_over=True), b""
        if origin.is_over or not 0 <= token < vocabulary.size:
            raise MatchError(f"token {token} does not continue the document")
        self._tokens.append(token)
        try:
            transition = self._transition_for_last_token(origin)
        finally:
            self._tokens.pop()
            self._synced_length = min(self._synced_length, len(self._tokens))
        self._table.add_transition(origin, token, transition)
        return transition

    def _transition_for_last_token(self, origin: TableState[PositionT]) -> Transition[PositionT]:
        """Finds the state after the last token among the shared ones, or creates it."""
        source, by_key, token = self._source, self._table.by_key, self._tokens[-1]
        is_forced = origin.forced[:1] == (token,)
        if not (is_forced or (origin.mask and origin.mask.allows(token))):
            self._synced_backend()  # This raises unless the grammar allows the token.
        position, text = source.advance(origin.position, token)
        rest_of_run = origin.forced[1:] if is_forced else ()
        is_shareable = source.determines_backend(position, token)
        if is_shareable:
            state = None if rest_of_run else by_key.get(position)
            if state := state or by_key.get((position, token, rest_of_run)):
                return state, text
        state = self._new_state(position, token if is_shareable else None, rest_of_run)
        if state.is_over:
            state.position, remaining_text = source.finish(position)
            text += remaining_text
        return state, text

    def _new_state(
        self, position: PositionT, last_token: int | None, rest_of_run: tuple[int, ...]
    ) -> TableState[PositionT]:
        """Adds a state to the table. Other paths can share it only if `last_token` is given.

        A shared state's key is normally its position. But the tokens of forced bytes depend on the
        token before them, so a state with forced bytes also has that token and the run in its key.
        """
        source = self._source
        key: Hashable | None = position, last_token, rest_of_run
        if rest_of_run:
            state = TableState(position, rest_of_run)
        else:
            status = self._synced_backend().status()
            is_whole = status.is_whole and source.may_end(position)
            state = TableState(position, status.forced, is_whole=is_whole, is_over=status.is_over)
            if status.is_over:
                key = None
            elif not status.has_forced_bytes:
                key = position
                if last_token is not None:
                    state.self_loops = source.self_loops(position)
        if source.replaces_mask(position) and not state.is_over:
            only_token = self._add_mask(state).only_token
            state.forced = () if only_token is None else (only_token,)
        self._table.add_state(
            state, None if last_token is None else key, source.text_bytes(position)
        )
        return state

    def _add_mask(self, state: TableState[PositionT]) -> TokenMask:
        pool = self._vocabulary.cached(MaskPool)
        if state.is_over:
            mask = pool.end_tokens
        elif state.forced and not self._source.narrows_forced_tokens:
            mask = pool.single(state.forced[0])
        else:
            bits = np.empty(self._vocabulary.mask_words, np.uint32)
            if state.forced:
                pool.single(state.forced[0]).write(bits)
            else:
                self._synced_backend().fill(bits)
            self._source.narrow(state.position, bits)
            mask = pool.intern(bits)
        self._table.add_mask(state, mask)
        return mask

    def _synced_backend(self) -> Backend:
        """Returns a backend that has consumed exactly this document's tokens."""
        backend = self._backend or self._new_backend()
        self._backend = None  # If the backend raises below, it must not be used again.
        consumed, tokens = backend.tokens, self._tokens
        common = min(self._synced_length, len(consumed))
        limit = min(len(consumed), len(tokens))
        while common < limit and consumed[common] == tokens[common]:
            common += 1
        if common < len(consumed):
            backend.rollback(common)
        if common < len(tokens):
            backend.consume(tokens[common:])
        self._backend, self._synced_length = backend, len(tokens)
        return backend
