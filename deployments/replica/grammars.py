"""The grammars that a replica has loaded, in itself and in its engine."""

import asyncio
import pickle
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ray.serve import metrics

from deployments.cache import SizedCache
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Compiled, ReplicaRequest
from deployments.replica.engine import Engine
from deployments.replica.family import Family
from processors.errors import SchemaError
from processors.matcher import Constraint
from processors.notation.calls import written_as
from processors.notation.matcher import constraint_for
from processors.schema.grammar import Grammar
from processors.verbatim.binding import bind
from processors.vllm.grammar_store import Bound

_ENTRY_BYTES = 32 << 10  # a loaded grammar has lexer tables, however small its text


class Entry(NamedTuple):
    handle: str  # by which the scheduler knows it
    constraint: Constraint
    schema: str | None


class GrammarCache:
    """A request is admitted once its grammars are built, and pins them until it ends.

    Each load has a new handle. So a grammar that is evicted and loaded again is not the one that
    the eviction unloads, whichever message reaches the engine first.
    """

    def __init__(self, engine: Engine, limit: float, family: Family) -> None:
        self._engine, self._family = engine, family
        self._builds = metrics.Counter("strictserve_grammar_builds", "Grammars loaded.")
        self._pins: Counter[str] = Counter()
        self._entries: SizedCache[str, asyncio.Task[Entry]] = SizedCache(limit, self._pins)
        self._handles: dict[str, str] = {}  # by the entries' keys
        self._unused: list[str] = []  # handles that the next load will unload

    def lacks(self, request: ReplicaRequest) -> bool:
        enclosed = {compiled.key for compiled in request.enclosed}
        return any(key not in self._entries and key not in enclosed for key in request.keys)

    @contextmanager
    def acquire(self, request: ReplicaRequest) -> Iterator[dict[str, "asyncio.Future[Entry]"]]:
        self._pins.update(request.keys)
        try:
            for compiled in request.enclosed:
                if compiled.key not in self._entries:
                    self._add(compiled)
            yield {
                key: asyncio.shield(task)
                for key in request.keys
                if (task := self._entries.get(key))
            }
        finally:
            self._pins -= Counter(request.keys)

    async def bound(self, base: Entry, texts: list[str], stack: ExitStack) -> Entry:
        """A loaded grammar, held to `texts` until `stack` closes. Raises SchemaError."""

        def build() -> tuple[bytes, Constraint]:
            binding = bind(base.constraint.grammar, texts)
            return pickle.dumps(Bound(base.handle, binding)), base.constraint.copying(binding)

        pickled, constraint = await asyncio.to_thread(build)
        handle = _new_handle()
        stack.callback(lambda: self._unused.append(handle))
        await self._load_in_engine(handle, pickled)
        return Entry(handle, constraint, base.schema)

    def _add(self, compiled: Compiled) -> None:
        size = len(compiled.grammar) + len(compiled.schema or "") + _ENTRY_BYTES
        self._unused += map(self._handles.pop, self._entries.make_room(size))
        self._builds.inc()
        self._handles[compiled.key] = _new_handle()
        self._pins[compiled.key] += 1  # its request may leave before it is built
        self._entries.put(compiled.key, asyncio.create_task(self._load(compiled)), size)

    async def _load(self, compiled: Compiled) -> Entry:
        def own_grammar() -> tuple[Grammar, bytes]:
            grammar = pickle.loads(compiled.grammar)
            if not grammar.most_calls:
                return grammar, compiled.grammar
            grammar = written_as(grammar, self._family.form)
            return grammar, pickle.dumps(grammar)

        key, handle = compiled.key, self._handles[compiled.key]
        try:
            grammar, pickled = await asyncio.to_thread(own_grammar)
            _, constraint = await asyncio.gather(
                self._load_in_engine(handle, pickled),
                asyncio.to_thread(constraint_for, grammar, self._engine.vocabulary),
            )
        except Exception as error:
            self._entries.discard(key)  # so that the next request tries again
            self._unused.append(self._handles.pop(key))
            if isinstance(error, SchemaError):
                message = f"The grammar cannot be loaded: {error.detail}."
                raise ApiError(error.code, message) from None
            raise
        finally:
            self._pins -= Counter([key])
        return Entry(handle, constraint, compiled.schema)

    async def _load_in_engine(self, handle: str, pickled: bytes) -> None:
        """The call goes on if its request leaves, or the handles that it unloads would be lost."""
        unload, self._unused = self._unused, []
        if not await asyncio.shield(self._engine.load_grammar(handle, pickled, unload)):
            raise ApiError("internal_error", "The engine failed to load the grammar. Try again.")


def _new_handle() -> str:
    return secrets.token_hex(8)
