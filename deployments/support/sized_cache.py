"""An LRU cache that is bounded by the total size of its entries."""

from collections import OrderedDict
from collections.abc import Container
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class SizedCache(Generic[K, V]):
    """It never evicts a `pinned` key or the newest entry, even if that exceeds the limit."""

    def __init__(self, limit: float, pinned: Container[K] = ()) -> None:
        self.size = 0
        self._limit, self._pinned = limit, pinned
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def get(self, key: K) -> V | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: K, value: V, size: int) -> V:
        self.make_room(size)
        self.discard(key)
        self._entries[key] = value, size
        self.size += size
        return value

    def discard(self, key: K) -> None:
        if key in self._entries:
            self.size -= self._entries.pop(key)[1]

    def make_room(self, size: int) -> list[K]:
        """Evicts entries until `size` more would fit, and returns their keys."""
        evicted, excess = [], self.size + size - self._limit
        for key, (_, entry_size) in self._entries.items():
            if excess <= 0:
                break
            if key not in self._pinned:
                evicted.append(key)
                excess -= entry_size
        for key in evicted:
            self.discard(key)
        return evicted
