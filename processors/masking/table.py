"""A grammar's table of states, and the limits on its memory. `cursor.py` fills and reads it."""

from collections.abc import Hashable
from threading import Lock
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from processors.masking.token_mask import TokenMask

P = TypeVar("P", bound=Hashable)  # a parser's position in a document

MAX_TABLE_BYTES = 32 << 20  # a larger table would hold up a step while it is freed
MAX_TOTAL_BYTES = 256 << 20  # of all the tables in a process
CHECK_EVERY_BYTES = 64 << 10  # by which a table grows between checks of both limits
STATE_BYTES, EDGE_BYTES = 1200, 150  # as tracemalloc finds them, with a typical position


class State(Generic[P]):
    """A point in a document. Its mask and its edges are added when a row first needs them."""

    __slots__ = (
        "edges",
        "forced",
        "is_over",
        "is_whole",
        "mask",
        "position",
        "rules",
        "self_loops",
    )

    def __init__(
        self,
        position: P,
        forced: tuple[int, ...] = (),
        is_whole: bool = False,
        is_over: bool = False,
    ) -> None:
        self.position = position
        self.forced = forced  # the next tokens, as far as the grammar leaves no choice
        self.is_whole = is_whole  # the document may end here
        self.is_over = is_over  # the document must end here
        self.mask: TokenMask | None = None
        self.edges: dict[int, tuple[State[P], bytes]] = {}  # the next state, and the JSON added
        # Nonzero for each token that adds its own text and leads back to this state. A free string
        # has too many of those to keep an edge for each.
        self.self_loops = b""
        self.rules: Any = None  # what `processors.alteration.conflicts` has found for it


class StateTable(Generic[P]):
    """The states that the rows of one grammar share.

    Eviction empties a whole table. A row keeps its current state, and goes on into states that are
    computed again, so its masks do not change.
    """

    def __init__(self) -> None:
        self.start: State[P] | None = None
        self.by_key: dict[Hashable, State[P]] = {}
        self.size_bytes = 0
        self._states: list[State[P]] = []  # also those that only an edge leads to
        self._masks: set[TokenMask] = set()
        self._next_check = 0

    def add_state(self, state: State[P], key: Hashable | None, text_bytes: int) -> None:
        """`text_bytes` is the size of the text that the state's position holds."""
        self._states.append(state)
        if key is not None:
            self.by_key[key] = state
        self._grow(STATE_BYTES + text_bytes + 8 * len(state.forced))

    def add_edge(self, source: State[P], token: int, edge: tuple[State[P], bytes]) -> None:
        source.edges[token] = edge
        self._grow(EDGE_BYTES)

    def add_mask(self, state: State[P], mask: TokenMask) -> None:
        state.mask = mask
        if mask not in self._masks:
            self._masks.add(mask)
            self._grow(mask.bits.nbytes)

    def clear(self) -> None:
        states, self._states = self._states, []
        self.start, self.by_key, self._masks = None, {}, set()
        self.size_bytes = self._next_check = 0
        for state in states:  # without their cycles, they are freed at once
            state.edges.clear()

    def __del__(self) -> None:
        self.clear()

    def _grow(self, size_bytes: int) -> None:
        self.size_bytes += size_bytes
        if self.size_bytes > self._next_check:
            self._next_check = self.size_bytes + CHECK_EVERY_BYTES
            _limits.enforce(self)


class _Limits:
    """Evicts the largest tables. They are those whose states hold requests' own text."""

    def __init__(self) -> None:
        self._tables: WeakSet[StateTable[Hashable]] = WeakSet()
        self._lock = Lock()  # the library's matchers may run on several threads
        self._headroom = 0  # bytes by which the tables may grow before they are added up again

    def enforce(self, grown: StateTable[P]) -> None:
        if grown.size_bytes > MAX_TABLE_BYTES:
            grown.clear()
        with self._lock:
            self._tables.add(grown)  # type: ignore[arg-type]
            self._headroom -= CHECK_EVERY_BYTES
            if self._headroom >= 0:
                return
            tables = sorted(self._tables, key=lambda table: table.size_bytes)
            self._headroom = MAX_TOTAL_BYTES - sum(table.size_bytes for table in tables)
            while tables and self._headroom < MAX_TOTAL_BYTES // 16:
                self._headroom += tables[-1].size_bytes
                tables.pop().clear()


_limits = _Limits()
