"""The grammars that one of an engine's processes has loaded."""

import pickle
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Literal, NamedTuple

from processors.batch.params import ReplyParams
from processors.batch.rows import Row
from processors.matcher import Constraint
from processors.notation.matcher import constraint_for
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.binding import Binding

LoadState = Literal["loading", "ready", "failed"]


class Bound(NamedTuple):
    """In place of a grammar: one that is loaded already, for the texts of one request."""

    base: str
    binding: Binding


class GrammarStore:
    """Grammars are built on threads, ahead of the requests that need them.

    The replica decides what is loaded, and unloads nothing that is in use. So every process holds
    the same grammars, and a miss is a bug, which ends its own row.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._builds: dict[str, Future[Constraint]] = {}
        self._builders = ThreadPoolExecutor(4, "grammar")

    def load(self, key: str, pickled: bytes) -> None:
        """Starts to build it, unless a build is under way or has succeeded."""
        if self.state(key) == "failed":
            self._builds[key] = self._builders.submit(self._build, pickled)

    def unload(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._builds.pop(key, None)

    def state(self, key: str, patience: float = 0) -> LoadState:
        """Waits so many seconds for a build. A grammar that is absent counts as failed."""
        if key not in self._builds:
            return "failed"
        if wait([self._builds[key]], patience).not_done:
            return "loading"
        return "failed" if self._builds[key].exception() else "ready"

    def row(self, params: ReplyParams, previous: Row | None = None) -> Row:
        """A reply that comes back after a jump keeps its `previous` row, and replays nothing."""
        if previous and previous.params.name == params.name:
            previous.catch_up(params.output)
            return previous
        return Row(params, self._lookup, self.vocabulary)

    def _build(self, pickled: bytes) -> Constraint:
        match pickle.loads(pickled):
            case Bound(base, binding):
                return self._lookup(base).copying(binding)
            case grammar:
                return constraint_for(grammar, self.vocabulary)

    def _lookup(self, key: str) -> Constraint:
        return self._builds[key].result(timeout=0)
