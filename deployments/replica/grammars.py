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
from processors.batch.grammars import Bound
from processors.errors import SchemaError
from processors.matcher import Constraint
from processors.notation.calls import written_as
from processors.notation.matcher import constraint_for
from processors.schema.grammar import Grammar
from processors.verbatim.binding import bind

_ENTRY_BYTES = 32 << 10  # a loaded grammar has lexer tables, however small its text
_POLL_SECONDS = 0.02


class Entry(NamedTuple):
    constraint: Constraint
    schema: str | None


class GrammarCache:
    """A request is admitted once its grammars are built, and pins them until it ends."""

    def __init__(self, engine: Engine, limit: float, family: Family) -> None:
        self._engine, self._family = engine, family
        self._builds = metrics.Counter("strictserve_grammar_builds", "Grammars loaded.")
        self._pins: Counter[str] = Counter()
        self._entries: SizedCache[str, asyncio.Task[Entry]] = SizedCache(limit, self._pins)
        self._unused: list[
            str
        ] = []  # failed loads and bound grammars, to unload with the next load

    def lacks(self, request: ReplicaRequest) -> bool:
        enclosed = {compiled.key for compiled in request.enclosed}
        return any(key not in self._entries and key not in enclosed for key in request.keys)

    @contextmanager
    def lend(self, request: ReplicaRequest) -> Iterator[dict[str, "asyncio.Future[Entry]"]]:
        self._pins.update(request.keys)
        try:
            for compiled in request.enclosed:
                if compiled.key not in self._entries:
                    size = len(compiled.grammar) + len(compiled.schema or "") + _ENTRY_BYTES
                    unload, self._unused = self._unused + self._entries.make_room(size), []
                    self._builds.inc()
                    loading = self._load(compiled, unload)
                    self._entries.put(compiled.key, asyncio.create_task(loading), size)
            yield {
                key: asyncio.shield(task)
                for key in request.keys
                if (task := self._entries.get(key))
            }
        finally:
            self._pins -= Counter(request.keys)

    async def bound(
        self, key: str, base: Constraint, texts: list[str], stack: ExitStack
    ) -> tuple[str, Constraint]:
        """A loaded grammar, held to `texts` until `stack` closes. Raises SchemaError."""

        def build() -> tuple[bytes, Constraint]:
            binding = bind(base.grammar, texts)
            return pickle.dumps(Bound(key, binding)), base.copying(binding)

        pickled, constraint = await asyncio.to_thread(build)
        own_key, unload, self._unused = secrets.token_hex(16), self._unused, []
        stack.callback(lambda: self._unused.append(own_key))
        await self._load_in_engine(own_key, pickled, unload)
        return own_key, constraint

    async def _load_in_engine(self, key: str, pickled: bytes, unload: list[str]) -> None:
        state = await self._engine.load_grammar(key, pickled, unload)
        while state == "loading":
            await asyncio.sleep(_POLL_SECONDS)
            state = await self._engine.load_grammar(key, None, [])
        if state == "failed":
            raise ApiError("internal_error", "The engine failed to load the grammar. Try again.")

    async def _load(self, compiled: Compiled, unload: list[str]) -> Entry:
        def own_grammar() -> tuple[Grammar, bytes]:
            grammar = pickle.loads(compiled.grammar)
            if not grammar.most_calls:
                return grammar, compiled.grammar
            grammar = written_as(grammar, self._family.form)
            return grammar, pickle.dumps(grammar)

        key = compiled.key
        self._pins[key] += 1  # its request may leave before it is built
        try:
            grammar, pickled = await asyncio.to_thread(own_grammar)
            _, constraint = await asyncio.gather(
                self._load_in_engine(key, pickled, unload),
                asyncio.to_thread(constraint_for, grammar, self._engine.vocabulary),
            )
        except Exception as error:
            self._entries.discard(key)  # so that the next request tries again
            self._unused.append(key)
            if isinstance(error, SchemaError):
                message = f"The grammar cannot be loaded: {error.detail}."
                raise ApiError(error.code, message) from None
            raise
        finally:
            self._pins -= Counter([key])
        return Entry(constraint, compiled.schema)
