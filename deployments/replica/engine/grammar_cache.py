"""Loads grammars both in the replica and in its engine's scheduler, and caches them by key."""

import asyncio
import pickle
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from ray.serve import metrics

from deployments.config import ModelSettings
from deployments.ingress.sandbox.errors import LimitError
from deployments.ingress.sandbox.pool import SandboxPool
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.limits import MEMORY_MB
from deployments.protocol.requests import (
    Chat,
    Compiled,
    GenerateRequest,
    ReplicaRequest,
    ShownSchema,
)
from deployments.replica.engine.engine import Engine
from deployments.replica.engine.sandbox_jobs import bind_texts, lower_calls
from deployments.replica.family import Family
from deployments.replica.offload import offload
from deployments.support.sized_cache import SizedCache
from processors.compile import ExtendedGrammar
from processors.constraint import Constraint
from processors.errors import SchemaError
from processors.extended_constraint import load_constraint
from processors.notation.markers import lexicon_of
from processors.schema.grammar import Grammar
from processors.vllm.grammar_store import BoundGrammar

MAX_VERBATIM_WORK = 10_000_000  # a request's distinct `x-verbatim` rules, times its characters
LONG_ENDING_BYTES = 1000
_ENTRY_OVERHEAD_BYTES = 32 << 10  # A loaded grammar has lexer tables, however small its text.


class LoadedGrammar(NamedTuple):
    handle: str  # the grammar's name in the scheduler
    constraint: Constraint
    schema: ShownSchema | None
    pickled: bytes  # the pickled `Grammar`
    is_heavy: bool  # whether its forced opening, or one search for an ending, may take long


def check_verbatim_work(entries: Collection[LoadedGrammar], generation: GenerateRequest) -> None:
    """Raises ApiError if binding the `x-verbatim` strings to the request's texts is too much work.

    A binding holds a number for each rule and each character.
    """
    grammars = (entry.constraint.grammar for entry in entries)
    rules = sum(len({node.rules for node in each.verbatim.values()}) for each in grammars)
    if not rules:
        return
    prompts = 1 if isinstance(generation.prompts, Chat) else len(generation.prompts)
    size = sum(len(text) for index in range(prompts) for text in generation.source_texts(index))
    if rules * size > MAX_VERBATIM_WORK:
        rule = (
            f"its {size:,} characters, times {rules} `x-verbatim` strings that differ in pattern "
            f"or length, exceed the limit of {MAX_VERBATIM_WORK:,}"
        )
        raise field_error("schema_too_complex", generation.prompt_param, rule)


class GrammarCache:
    """A cache of loaded grammars, limited in size.

    A request is admitted once its grammars are built, and pins them until it ends.
    Each load has a new handle. So a grammar that is evicted and loaded again is not the one that
    the eviction unloads, whichever message reaches the engine first.
    """

    def __init__(self, engine: Engine, settings: ModelSettings, family: Family) -> None:
        self._engine, self._family, self._cpu_limit_s = engine, family, settings.grammar_cpu_s
        limit = settings.grammar_cache_mb * 2**20
        self._builds_counter = metrics.Counter("strictserve_grammar_builds", "Grammars loaded.")
        self._pins: Counter[str] = Counter()
        self._entries: SizedCache[str, asyncio.Task[LoadedGrammar]] = SizedCache(limit, self._pins)
        self._handles: dict[str, str] = {}  # by the entries' keys
        self._handles_to_unload: list[str] = []  # They are sent with the next load.

    def lacks(self, request: ReplicaRequest) -> bool:
        """Returns whether the request names a grammar that is neither cached nor sent with it."""
        inline_keys = {compiled.key for compiled in request.inline_grammars}
        return any(key not in self._entries and key not in inline_keys for key in request.keys)

    @contextmanager
    def acquire(
        self, request: ReplicaRequest
    ) -> Iterator[dict[str, "asyncio.Future[LoadedGrammar]"]]:
        """Pins the request's grammars, starts to load the new ones, and yields each load by key."""
        self._pins.update(request.keys)
        try:
            for compiled in request.inline_grammars:
                if compiled.key not in self._entries:
                    self._add(compiled)
            yield {
                key: asyncio.shield(task)
                for key in request.keys
                if (task := self._entries.get(key))
            }
        finally:
            self._pins -= Counter(request.keys)
            for key in request.keys:
                if key not in self._pins:
                    self._drop_unless_loaded(key)

    async def bind(self, base: LoadedGrammar, texts: list[str], stack: ExitStack) -> LoadedGrammar:
        """Returns the grammar with its `x-verbatim` strings bound to `texts`. Raises SchemaError.

        The engine keeps the result until `stack` closes.
        """
        lexicon = self._engine.vocabulary.cached(lexicon_of, base.constraint.grammar.whitespace)
        purpose = "The `x-verbatim` strings cannot be matched against the prompt"
        binding = await self._in_sandbox(purpose, bind_texts, base.pickled, texts, lexicon)

        def build() -> tuple[Constraint, bool]:
            constraint = base.constraint.bound_to(pickle.loads(binding))
            return constraint, _is_heavy(constraint.grammar)

        constraint, is_heavy = await offload(build)
        handle = await self.load_for_request(
            pickle.dumps(BoundGrammar(base.handle, binding)), stack
        )
        return base._replace(handle=handle, constraint=constraint, is_heavy=is_heavy)

    async def load_for_request(self, pickled: bytes, stack: ExitStack) -> str:
        """Loads a binding or token bans in the engine until `stack` closes. Returns the handle."""
        handle = _new_handle()
        stack.callback(lambda: self._handles_to_unload.append(handle))
        await self._load_in_engine(handle, pickled)
        return handle

    @cached_property
    def _sandbox(self) -> SandboxPool:
        """The sandbox, which is started by the first request that has tools or `x-verbatim`."""
        return SandboxPool(3, self._cpu_limit_s, MEMORY_MB, per_tenant=2)

    async def _in_sandbox(self, purpose: str, job: Callable[..., bytes], *arguments: Any) -> bytes:
        try:
            return await self._sandbox.run(job, *arguments)
        except LimitError as error:
            raise ApiError("schema_too_complex", f"{purpose}: {error}.") from None

    def _add(self, compiled: Compiled) -> None:
        schema_chars = len(compiled.schema.text) if compiled.schema else 0
        size = len(compiled.grammar) + schema_chars + _ENTRY_OVERHEAD_BYTES
        self._handles_to_unload += map(self._handles.pop, self._entries.make_room(size))
        self._builds_counter.inc()
        handle = self._handles[compiled.key] = _new_handle()
        self._entries.put(compiled.key, asyncio.create_task(self._load(compiled, handle)), size)

    def _drop_unless_loaded(self, key: str) -> None:
        """Cancels a load that no request waits for, and forgets one that has failed."""
        task = self._entries.get(key)
        if task and (task.cancel() or task.exception()):
            self._entries.discard(key)
            self._handles_to_unload.append(self._handles.pop(key))

    async def _load(self, compiled: Compiled, handle: str) -> LoadedGrammar:
        pickled, vocabulary = compiled.grammar, self._engine.vocabulary

        def build() -> LoadedGrammar:
            constraint = load_constraint(grammar, vocabulary)
            return LoadedGrammar(handle, constraint, compiled.schema, pickled, _is_heavy(grammar))

        try:
            grammar = await offload(lambda: pickle.loads(pickled))
            if grammar.max_calls:
                purpose = "The tools cannot be written in this model's notation"
                form, lexicon = self._family.form, vocabulary.cached(lexicon_of, grammar.whitespace)
                pickled = await self._in_sandbox(purpose, lower_calls, pickled, form, lexicon)
                grammar = await offload(lambda: pickle.loads(pickled))
            if isinstance(grammar, ExtendedGrammar):
                # It may name a token that the model lacks, and only our own build says which.
                entry = await offload(build)
                await self._load_in_engine(handle, pickled)
                return entry
            entry, _ = await asyncio.gather(offload(build), self._load_in_engine(handle, pickled))
        except SchemaError as error:
            raise ApiError(error.code, f"The grammar cannot be loaded: {error.detail}.") from None
        return entry

    async def _load_in_engine(self, handle: str, pickled: bytes) -> None:
        """Loads one handle in the scheduler, and unloads those that are no longer used."""
        unload, self._handles_to_unload = self._handles_to_unload, []
        # The call must go on if its request is cancelled, or `unload` would be lost.
        if not await asyncio.shield(self._engine.load_grammar(handle, pickled, unload)):
            raise ApiError("internal_error", "The engine failed to load the grammar. Try again.")


def _is_heavy(grammar: Grammar) -> bool:
    """Returns whether the grammar may force a long text.

    A grammar that cannot be closed always counts, for its graph does not show the text that a
    client's own rules force.
    """
    longest = max(grammar.graph.node_costs[0], grammar.max_step_bytes)
    return longest > LONG_ENDING_BYTES or not grammar.is_closable


def _new_handle() -> str:
    return secrets.token_hex(8)
