"""Follows one document through its grammar's table of states, and fills in what is missing.

A token on a known path is one lookup. Only a miss consults the two things that the table caches:

- the *backend*, llguidance or the JSON machine, which makes the grammar's mask;
- the *parser*, which knows the position in the document, and narrows that mask.

Take `{"name": "Ann", "age": 31}`, and then a document about Bo. The parser's position inside the
string is the same for both names, so the second finds each mask in the table and starts no backend.
If it then ends its string with `.",` and not `",`, that is a miss: it starts a backend, feeds it
the tokens so far, and records the run that is forced from there.

Two paths share a state only if the backend would do the same after both. docs/follower.md lists the
cases in which the parser's position does not settle that.
"""

from collections.abc import Callable, Hashable
from typing import Generic, Protocol

import numpy as np

from processors.backends.interface import Backend
from processors.checkpoint import Restore
from processors.errors import MatchError
from processors.masking.table import P, State, StateTable
from processors.masking.token_mask import MaskPool, TokenMask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary


class Parser(Protocol[P]):
    """It holds nothing of any one document. Its positions are immutable."""

    narrows_forced_tokens: bool  # whether `narrow` can remove a token that the backend forces

    def start(self) -> P: ...

    def advance(self, position: P, token: int) -> tuple[P, bytes]:
        """Takes a token that the backend allows, and gives the JSON that it adds.

        Raises MatchError if the token breaks a rule that the backend does not know.
        """

    def finish(self, position: P) -> tuple[P, bytes]:
        """Like `advance`, for the end of a document that cannot go on."""

    def may_end(self, position: P) -> bool: ...

    def narrow(self, position: P, mask: Mask) -> None: ...

    def replaces_mask(self, position: P) -> bool:
        """Whether `narrow` disregards the backend's mask here."""

    def determines_backend(self, position: P, token: int) -> bool:
        """Whether the backend is in the same state however a document came to this position."""

    def self_loops(self, position: P) -> bytes:
        """The value for `State.self_loops`."""

    def text_bytes(self, position: P) -> int:
        """How much of the document's text the position holds."""


class Cursor(Generic[P]):
    def __init__(
        self,
        table: StateTable[P],
        parser: Parser[P],
        new_backend: Callable[[], Backend],
        vocabulary: Vocabulary,
    ) -> None:
        self._table, self._parser, self._new_backend = table, parser, new_backend
        self._vocabulary = vocabulary
        self._tokens: list[int] = []
        self._backend: Backend | None = None
        self._agreed = 0  # how many of the backend's tokens are known to be this document's
        self.latest = b""  # the JSON that the last token has added
        self.size = 0  # of the JSON so far, in bytes
        start = table.start
        if start is None:
            start = table.start = self._new_state(parser.start(), None, ())
        self.state = start

    def mask(self) -> TokenMask:
        return self.state.mask or self._add_mask(self.state)

    def advance(self, token: int) -> None:
        """Raises MatchError for a token that cannot come next."""
        state = self.state
        edge = state.edges.get(token)
        if edge is not None:
            self.state, text = edge
        elif 0 <= token < len(state.self_loops) and state.self_loops[token]:
            text = self._vocabulary.tokens[token]
        else:
            self.state, text = self._add_edge(state, token)
        self._tokens.append(token)
        self.latest = text
        self.size += len(text)

    def checkpoint(self) -> Restore:
        state, latest, size, length = self.state, self.latest, self.size, len(self._tokens)

        def restore() -> None:
            self.state, self.latest, self.size = state, latest, size
            del self._tokens[length:]
            self._agreed = min(self._agreed, length)

        return restore

    def _add_edge(self, source: State[P], token: int) -> tuple[State[P], bytes]:
        vocabulary = self._vocabulary
        if token in vocabulary.end_tokens:
            if not source.is_whole:
                raise MatchError(f"token {token} is an end token, and the document is not whole")
            return State(source.position, is_whole=True, is_over=True), b""
        if source.is_over or not 0 <= token < vocabulary.size:
            raise MatchError(f"token {token} does not continue the document")
        self._tokens.append(token)
        try:
            edge = self._edge_for_last_token(source)
        finally:
            self._tokens.pop()
            self._agreed = min(self._agreed, len(self._tokens))
        self._table.add_edge(source, token, edge)
        return edge

    def _edge_for_last_token(self, source: State[P]) -> tuple[State[P], bytes]:
        parser, by_key, token = self._parser, self._table.by_key, self._tokens[-1]
        is_forced = source.forced[:1] == (token,)
        if not (is_forced or (source.mask and source.mask.allows(token))):
            self._synced_backend()  # which raises unless the grammar allows the token
        position, text = parser.advance(source.position, token)
        rest_of_run = source.forced[1:] if is_forced else ()
        shared_by = token if parser.determines_backend(position, token) else None
        if shared_by is not None:
            state = None if rest_of_run else by_key.get(position)
            if state := state or by_key.get((position, token, rest_of_run)):
                return state, text
        state = self._new_state(position, shared_by, rest_of_run)
        if state.is_over:
            state.position, last_text = parser.finish(position)
            text += last_text
        return state, text

    def _new_state(self, position: P, token: int | None, rest_of_run: tuple[int, ...]) -> State[P]:
        """Other paths can share the state if the `token` that led to it is given."""
        parser = self._parser
        key: Hashable | None = position, token, rest_of_run
        if rest_of_run:
            state = State(position, rest_of_run)
        else:
            status = self._synced_backend().status()
            is_whole = status.is_whole and parser.may_end(position)
            state = State(position, status.forced, is_whole, status.is_over)
            if status.is_over:
                key = None
            elif not status.has_forced_bytes:  # their tokens depend on the token before them
                key = position
                state.self_loops = parser.self_loops(position) if token is not None else b""
        if parser.replaces_mask(position) and not state.is_over:
            only_token = self._add_mask(state).only_token
            state.forced = () if only_token is None else (only_token,)
        self._table.add_state(state, None if token is None else key, parser.text_bytes(position))
        return state

    def _add_mask(self, state: State[P]) -> TokenMask:
        pool = self._vocabulary.table(MaskPool)
        if state.is_over:
            mask = pool.end_tokens
        elif state.forced and not self._parser.narrows_forced_tokens:
            mask = pool.single(state.forced[0])
        else:
            bits = np.empty(self._vocabulary.words, np.uint32)
            if state.forced:
                pool.single(state.forced[0]).write(bits)
            else:
                self._synced_backend().fill(bits)
            self._parser.narrow(state.position, bits)
            mask = pool.intern(bits)
        self._table.add_mask(state, mask)
        return mask

    def _synced_backend(self) -> Backend:
        """Brings the backend up to this document's tokens. One that raises is not used again."""
        backend, self._backend = self._backend or self._new_backend(), None
        fed, tokens = backend.tokens, self._tokens
        agreed, most = min(self._agreed, len(fed)), min(len(fed), len(tokens))
        while agreed < most and fed[agreed] == tokens[agreed]:
            agreed += 1
        if agreed < len(fed):
            backend.rollback(agreed)
        if agreed < len(tokens):
            backend.consume(tokens[agreed:])
        self._backend, self._agreed = backend, len(tokens)
        return backend
