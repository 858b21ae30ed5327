"""A grammar's table of states, and the limits on its memory. `cursor.py` fills and reads it."""

from collections.abc import Hashable
from threading import Lock
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from processors.masking.token_mask import TokenMask

PositionT = TypeVar("PositionT", bound=Hashable)  # a state source's position in a document

MAX_TABLE_BYTES = 32 << 20  # Freeing a larger table would delay an engine step.
MAX_TOTAL_BYTES = 256 << 20  # for all the tables in a process together
CHECK_EVERY_BYTES = 64 << 10  # Both limits are checked whenever a table has grown by this much.
STATE_BYTES, TRANSITION_BYTES = 1200, 150  # measured with tracemalloc, for a typical position


class TableState(Generic[PositionT]):
    """A point in a document. Its mask and transitions are added when a row first needs them."""

    __slots__ = (
        "forced",
        "is_over",
        "is_whole",
        "mask",
        "position",
        "rules",
        "self_loops",
        "transitions",
    )

    def __init__(
        self,
        position: PositionT,
        forced: tuple[int, ...] = (),
        is_whole: bool = False,
        is_over: bool = False,
    ) -> None:
        self.position = position
        self.forced = forced  # the next tokens, as far as the grammar leaves no choice
        self.is_whole = is_whole  # The document may end here.
        self.is_over = is_over  # The document must end here.
        self.mask: TokenMask | None = None
        self.transitions: dict[int, Transition[PositionT]] = {}  # by token
        # One flag for each token, set if the token adds its own text and leads back to this state.
        # A free string has too many such tokens to keep a transition for each.
        self.self_loops = b""
        self.rules: Any = None  # `processors.alteration` caches the schema's rules here.


Transition = tuple[TableState[PositionT], bytes]  # the next state, and the JSON that a token adds


class StateTable(Generic[PositionT]):
    """The states that the rows of one grammar share.

    Eviction empties a whole table. A row keeps its current state, and goes on into states that are
    computed again, so its masks do not change.
    """

    def __init__(self) -> None:
        self.start: TableState[PositionT] | None = None
        self.by_key: dict[Hashable, TableState[PositionT]] = {}
        self.size_bytes = 0
        self._states: list[TableState[PositionT]] = []  # all states, with or without a key
        self._masks: set[TokenMask] = set()
        self._next_check_bytes = 0

    def add_state(
        self, state: TableState[PositionT], key: Hashable | None, text_bytes: int
    ) -> None:
        """Adds a state whose position holds `text_bytes` of text. With a key, paths share it."""
        self._states.append(state)
        if key is not None:
            self.by_key[key] = state
        self._grow(STATE_BYTES + text_bytes + 8 * len(state.forced))

    def add_transition(
        self, origin: TableState[PositionT], token: int, transition: Transition[PositionT]
    ) -> None:
        origin.transitions[token] = transition
        self._grow(TRANSITION_BYTES)

    def add_mask(self, state: TableState[PositionT], mask: TokenMask) -> None:
        state.mask = mask
        if mask not in self._masks:
            self._masks.add(mask)
            self._grow(mask.bits.nbytes)

    def clear(self) -> None:
        states, self._states = self._states, []
        self.start, self.by_key, self._masks = None, {}, set()
        self.size_bytes = self._next_check_bytes = 0
        for state in states:  # Breaking the reference cycles frees the states at once.
            state.transitions.clear()

    def __del__(self) -> None:
        self.clear()

    def _grow(self, size_bytes: int) -> None:
        self.size_bytes += size_bytes
        if self.size_bytes > self._next_check_bytes:
            self._next_check_bytes = self.size_bytes + CHECK_EVERY_BYTES
            _evictor.enforce_limits(self)


class _Evictor:
    """Keeps a process's tables within their limits, by emptying the largest first.

    The largest tables are those whose states hold requests' own text, which is seldom reused.
    """

    def __init__(self) -> None:
        self._tables: WeakSet[StateTable[Any]] = WeakSet()
        self._lock = Lock()  # The library's matchers may run on several threads.
        self._headroom_bytes = 0  # The tables may grow by this much before they are summed again.

    def enforce_limits(self, grown: StateTable[Any]) -> None:
        if grown.size_bytes > MAX_TABLE_BYTES:
            grown.clear()
        with self._lock:
            self._tables.add(grown)
            self._headroom_bytes -= CHECK_EVERY_BYTES
            if self._headroom_bytes >= 0:
                return
            tables = sorted(self._tables, key=lambda table: table.size_bytes)
            self._headroom_bytes = MAX_TOTAL_BYTES - sum(table.size_bytes for table in tables)
            while tables and self._headroom_bytes < MAX_TOTAL_BYTES // 16:
                self._headroom_bytes += tables[-1].size_bytes
                tables.pop().clear()


_evictor = _Evictor()
