"""The grammars that a replica has loaded, in itself and in each of its engine's workers."""

import asyncio
import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from deployments.cache import SizedCache
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Compiled, ReplicaRequest
from deployments.replica.engine import Engine
from processors.errors import SchemaError
from processors.matcher import Constraint

_ENTRY_BYTES = 32 << 10  # a loaded grammar has lexer tables, however small its text
_POLL_SECONDS = 0.02


class Entry(NamedTuple):
    constraint: Constraint
    schema: str | None


class Library:
    """A request is admitted once its grammars are built, and pins them until it ends."""

    def __init__(self, engine: Engine, limit: float) -> None:
        self._engine = engine
        self._pins: Counter[str] = Counter()
        self._entries: SizedCache[str, asyncio.Task[Entry]] = SizedCache(limit, self._pins)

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
                    loading = self._load(compiled, self._entries.make_room(size))
                    self._entries.put(compiled.key, asyncio.create_task(loading), size)
            yield {
                key: asyncio.shield(task)
                for key in request.keys
                if (task := self._entries.get(key))
            }
        finally:
            self._pins -= Counter(request.keys)

    async def _load(self, compiled: Compiled, unload: list[str]) -> Entry:
        def build() -> Constraint:
            return Constraint(pickle.loads(compiled.grammar), self._engine.vocabulary)

        key, ask = compiled.key, self._engine.ask_workers
        self._pins[key] += 1  # its request may leave before it is built
        try:
            building = asyncio.create_task(asyncio.to_thread(build))
            ready = await ask("load_grammar", key, compiled.grammar, unload)
            constraint = await building
            while not all(ready):
                await asyncio.sleep(_POLL_SECONDS)
                ready = await ask("load_grammar", key, None, [])
        except SchemaError as error:
            raise ApiError(error.code, f"The grammar cannot be loaded: {error.detail}.") from None
        finally:
            self._pins -= Counter([key])
        return Entry(constraint, compiled.schema)
