"""Finds a short way to finish a document from any position.

The search is depth first and takes the cheapest move first. The graph's costs are exact, so it
only ever backs up where a guard forbids a repeat.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from math import inf
from typing import NamedTuple

from processors.checkpoint import Restore
from processors.document.scalars import finish_scalar, spellings
from processors.document.walker import (
    AFTER,
    ATOM,
    COLON,
    COMMA,
    KEY,
    OPENED,
    RAW,
    STRING,
    Level,
    Position,
    Slot,
    Thread,
    Value,
    Walker,
)
from processors.regex.search import effort, shortest
from processors.regex.terms import NOTHING, Term, both
from processors.schema.grammar import Grammar
from processors.schema.layout import separators

MAX_DEAD_ENDS = 400  # that one search may back out of
MAX_MOVES = 50_000
MAX_REMEMBERED = 20_000  # plans

# What else counts as a unit of work.
OPTIONS_IN_A_UNIT = 8  # keys or values that are only looked over
DERIVATIVES_IN_A_UNIT = 50
BYTES_IN_A_UNIT = 200  # of text that is matched or spelled

# Tokens to keep in hand for each value that has yet to start, so that it need not be cut short.
NUMBER_RESERVE = 8
OTHER_RESERVE = 4


class Plan(NamedTuple):
    source: bytes  # shared by the plans along one way, which would otherwise take quadratic memory
    reserve: int = 0
    offset: int = 0

    @property
    def text(self) -> bytes:
        return self.source[self.offset :]


class Move(NamedTuple):
    cost: float  # of the whole way to the end
    text: bytes
    reserve: int = 0


class Completer:
    def __init__(self, grammar: Grammar) -> None:
        self.walker = Walker(grammar)
        self.gave_up = False  # whether the last search stopped at a limit
        self.work = 0  # in units of about one simple move, whatever is cached
        self._is_trying = False
        self._graph, self._tail = grammar.graph, grammar.tail
        self._comma, self._colon = separators(grammar.whitespace)
        self._plans: dict[Position, Plan | None] = {}

    def finish(self, position: Position) -> Plan | None:
        if len(self._plans) > MAX_REMEMBERED and not self._is_trying:
            self._plans = {}
        return self._search(position, self._plans, self._ending)

    def checkpoint(self) -> Restore:
        """Remembered plans sway the count of work, so those made since must be forgotten."""
        plans, size = self._plans, len(self._plans)

        def restore() -> None:
            self._plans = plans
            while len(plans) > size:
                plans.popitem()

        return restore

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Counts `work` from zero. Its plans are then forgotten, so they sway no later count."""
        forget, self.work, self._is_trying = self.checkpoint(), 0, True
        yield
        self._is_trying = False
        forget()

    def can_reach(self, position: Position, is_safe: Callable[[Position], bool]) -> bool:
        """Whether some continuation gets to a safe position. In doubt, yes."""

        def goal(position: Position) -> Plan | None:
            return Plan(b"") if is_safe(position) else self._ending(position)

        return self._search(position, {}, goal) is not None or self.gave_up

    def _ending(self, position: Position) -> Plan | None:
        if position.mode is AFTER and position.level.parent is None:
            return Plan(self._tail[len(position.text) :])
        return None

    def _search(
        self,
        start: Position,
        plans: dict[Position, Plan | None],
        goal: Callable[[Position], Plan | None],
    ) -> Plan | None:
        self.gave_up = False
        stack: list[tuple[Position, Iterator[Move]]] = []
        taken: list[Move] = []
        dead_ends = 0
        position: Position | None = start
        while True:
            plan = position and (plans.get(position) or goal(position))
            if plan:
                break
            if position and position not in plans:
                stack.append((position, self._moves(position)))
            else:
                dead_ends += 1
            while stack and (move := next(stack[-1][1], None)) is None:
                plans[stack.pop()[0]] = None
            self.gave_up = dead_ends > MAX_DEAD_ENDS or len(stack) > MAX_MOVES
            if not stack or move is None or self.gave_up:
                return None
            taken[len(stack) - 1 :] = [move]
            self.work += len(stack[-1][0].level.threads) or 1
            position = self.walker.walk(stack[-1][0], move.text)
            position = position and self.walker.settle(position)
            position = position and self._without_idle_keys(position)
        if not stack:
            return plan
        way = b"".join(move.text for move in taken)
        source, offset = way + plan.text, len(way)
        for (position, _), move in zip(reversed(stack), reversed(taken), strict=True):
            offset -= len(move.text)
            plans[position] = plan = Plan(source, move.reserve + plan.reserve, offset)
        return plan

    def _without_idle_keys(self, position: Position) -> Position:
        """Unlisted keys that open an object have no bearing on its ending, so plans are shared."""
        level = position.level
        if position.mode is not AFTER or not level.open_keys or level.members is not None:
            return position
        states = [self._graph.states[state] for _, state, _ in level.threads]
        if all(state.reserved and state.skip is not None for state in states):
            return position._replace(level=level._replace(open_keys=frozenset()))
        return position

    def _moves(self, position: Position) -> Iterator[Move]:
        level, mode, text = position
        if mode is STRING or mode is ATOM or mode is RAW:
            yield from self._values(level, text, b"", started=True)
        elif mode is COLON:
            yield from self._values(level, b"", self._colon[len(text) :])
        elif mode is KEY:
            yield from self._keys(level, text, b"")
        else:
            if mode is not COMMA and self._should_close(level):
                yield Move(0, b"}" if level.is_object else b"]")
            lead = b"" if mode is OPENED else self._comma[len(text) :]
            if mode is AFTER:
                yield Move(0, lead)
            elif level.is_object:
                yield from self._keys(level, b"", lead)
            else:
                yield from self._values(level, b"", lead)
            if mode is not COMMA and not self._should_close(level):
                yield Move(0, b"}" if level.is_object else b"]")

    def _should_close(self, level: Level) -> bool:
        if len(level.threads) == 1:
            return self.walker.can_close(level.threads[0])
        costs = self._thread_costs(level, level.threads)
        return any(self.walker.can_close(t) for t in costs if costs[t] == min(costs.values()))

    def _thread_costs(self, level: Level, threads: tuple[Thread, ...]) -> dict[Thread, float]:
        """What each costs to the end of the document, up to a constant that they share."""
        owners = {thread[0] for thread in threads}
        above = self._slot_costs(level.parent) if len(owners) > 1 and level.parent else {}
        return {t: self._graph.rest_cost(t[1], t[2]) + above.get(t[0], 0) for t in threads}

    def _slot_costs(self, level: Level) -> dict[int, float]:
        """By node: what remains after a value of that node."""
        if level.parent is None:
            return {0: 0}
        after = self._thread_costs(level, tuple(thread for _, thread in level.slots))
        costs: dict[int, float] = {}
        for node, thread in level.slots:
            costs[node] = min(costs.get(node, inf), after[thread])
        return costs

    def _keys(self, level: Level, text: bytes, lead: bytes) -> Iterator[Move]:
        graph = self._graph
        options: list[tuple[Term, frozenset[bytes] | None, Slot]] = []
        for thread in level.threads:
            for name, edges in graph.options(thread[1]).named.items():
                if name.startswith(text):
                    options += [
                        (e.key, None, (e.value, (thread[0], e.next, 0))) for e in edges if e.key
                    ]
            options += self.walker.open_slots(thread)
        self.work += len(options) // OPTIONS_IN_A_UNIT
        after = self._thread_costs(level, tuple(thread for _, _, (_, thread) in options))
        options.sort(key=lambda o: o[0].least + graph.node_costs[o[2][0]] + after[o[2][1]])
        rival_keys = {key for rival in level.rivals for key, _ in rival}
        for term, reserved, _ in options:
            barred = [] if reserved is None else [level.open_keys | rival_keys, level.open_keys]
            if reserved and b"\\" in text:  # the term bars these only as they are usually spelled
                barred = [keys | reserved for keys in barred]
            for keys in dict.fromkeys(barred or [frozenset()]):
                if (rest := self._rest(term, text, list(keys))) is not None:
                    yield Move(0, lead + rest)

    def _values(
        self, level: Level, text: bytes, lead: bytes, started: bool = False
    ) -> Iterator[Move]:
        graph, taken = self._graph, level.taken()
        moves = []
        for index, after in self._slot_costs(level).items():
            scalars, containers = graph.nodes[index]
            reserve = 0
            if not started and not graph.is_constant(index):
                is_number = any(scalars.derive(code) is not NOTHING for code in b"-0123456789")
                reserve = NUMBER_RESERVE if is_number else OTHER_RESERVE
            if (rest := self._rest(scalars, text, taken)) is not None:
                moves.append(Move(len(rest) + after, lead + rest, reserve))
            for start in () if started else containers:
                opener = b"{" if graph.states[start].is_object else b"["
                moves.append(Move(1 + graph.state_costs[start] + after, lead + opener))
        yield from {move.text: move for move in sorted(moves)}.values()
        # Last, repeat a rival's value here and differ from it further on.
        for value in taken if level.rivals else ():
            for index, _ in level.slots if isinstance(value, bytes | Decimal) else ():
                same = both(graph.nodes[index].scalars, spellings([value]))
                if (rest := self._rest(same, text, [])) is not None:
                    yield Move(0, lead + rest)

    def _rest(self, term: Term, text: bytes, avoided: list[Value]) -> bytes | None:
        self.work += len(avoided) // OPTIONS_IN_A_UNIT + len(text) // BYTES_IN_A_UNIT
        is_new = text and self._is_trying  # whole terms are searched once, and remembered
        return finish_scalar(term, text, avoided, self._metered if is_new else shortest)

    def _metered(self, term: Term) -> str | None:
        self.work += effort(term) // DERIVATIVES_IN_A_UNIT
        return shortest(term)
