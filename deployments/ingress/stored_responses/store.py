"""The response store: one process that keeps responses in memory for all ingress replicas."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ray.exceptions import RayActorError
from ray.serve.exceptions import DeploymentUnavailableError, RequestCancelledError
from ray.serve.handle import DeploymentHandle

from deployments.config import StoredResponses
from deployments.protocol.errors import ApiError
from deployments.protocol.stored_responses import (
    LoadedItems,
    StoredItem,
    StoredResponse,
    gone,
    taken,
)

STORE_TIMEOUT_S = 5

# The memory of the Python objects themselves, which matters when items are short.
RECORD_OVERHEAD_BYTES = 512
ITEM_OVERHEAD_BYTES = 320
POINTER_BYTES = 8


@dataclass(slots=True)
class _SharedItem:
    item: StoredItem
    references: int = 0


def _item_key(item: StoredItem) -> str | bytes:
    return item.id or item.json


def _size_without_items(record: StoredResponse) -> int:
    return RECORD_OVERHEAD_BYTES + len(record.body) + POINTER_BYTES * len(record.items)


def _item_size(item: StoredItem) -> int:
    return ITEM_OVERHEAD_BYTES + len(item.json)


class _Partition:
    """One API key's records, oldest first.

    A record holds its whole conversation, so it stays usable when earlier ones are gone. Records
    share their items, so a conversation's memory is linear in its length, and not quadratic.
    """

    def __init__(self) -> None:
        self.size = 0
        # Each record is kept with its expiry.
        self.records: OrderedDict[str, tuple[float, StoredResponse]] = OrderedDict()
        self.items: dict[str | bytes, _SharedItem] = {}

    def add(self, record: StoredResponse, expiry: float) -> None:
        record = record._replace(items=tuple(map(self._retain, record.items)))
        self.records[record.id] = expiry, record
        self.size += _size_without_items(record)

    def remove(self, response_id: str) -> bool:
        if response_id not in self.records:
            return False
        _, record = self.records.pop(response_id)
        self.size -= _size_without_items(record)
        for item in record.items:
            self._release(item)
        return True

    def remove_oldest(self) -> None:
        self.remove(next(iter(self.records)))

    def remove_expired(self, now: float) -> None:
        while self.records:
            oldest_expiry, _ = next(iter(self.records.values()))
            if oldest_expiry > now:
                return
            self.remove_oldest()

    def _retain(self, item: StoredItem) -> StoredItem:
        shared = self.items.setdefault(_item_key(item), _SharedItem(item))
        if not shared.references:
            self.size += _item_size(item)
        shared.references += 1
        return shared.item

    def _release(self, item: StoredItem) -> None:
        shared = self.items[_item_key(item)]
        shared.references -= 1
        if not shared.references:
            del self.items[_item_key(item)]
            self.size -= _item_size(item)


class ResponseStore:
    """A Serve deployment of one replica. Its methods never await, so each is atomic.

    An `owner` is the digest of the API key that made a response.
    """

    def __init__(
        self, limits: StoredResponses, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_bytes, self._max_age_s = limits.max_mb * 2**20, limits.max_age_s
        self._clock = clock
        self._partitions: dict[str, _Partition] = {}

    async def save(self, owner: str, record: StoredResponse) -> bool | ApiError:
        """Evicts from the owner that holds most, so a busy one cannot flush out the others."""
        if self._record(owner, record.id):
            return taken(record.id)
        if _size_without_items(record) + sum(map(_item_size, set(record.items))) > self._max_bytes:
            return False
        partition = self._partition(owner)
        partition.add(record, self._clock() + self._max_age_s)
        while self.size > self._max_bytes:
            max(self._partitions.values(), key=lambda each: each.size).remove_oldest()
        return record.id in partition.records

    async def can_save(self, owner: str, response_id: str) -> bool | ApiError:
        return taken(response_id) if self._record(owner, response_id) else True

    async def body(self, owner: str, response_id: str) -> bytes | ApiError:
        record = self._record(owner, response_id)
        return record.body if record else gone("response", response_id)

    async def delete(self, owner: str, response_id: str) -> ApiError | None:
        return None if self._partition(owner).remove(response_id) else gone("response", response_id)

    async def recall(
        self, owner: str, previous_id: str | None, item_ids: Sequence[str], max_bytes: int
    ) -> LoadedItems | ApiError:
        previous = self._record(owner, previous_id) if previous_id else None
        if previous_id and not previous:
            return gone("previous response", previous_id)
        held = self._partition(owner).items
        if missing := [item_id for item_id in item_ids if item_id not in held]:
            return gone("item", missing[0])
        earlier = previous.items if previous else ()
        referenced = tuple(held[item_id].item for item_id in item_ids)
        if sum(len(item.json) for item in earlier + referenced) > max_bytes:
            message = f"The stored items that the request refers to exceed {max_bytes} bytes."
            return ApiError("request_too_large", message)
        return LoadedItems(earlier, referenced)

    async def check_health(self) -> None:
        """Serve calls this every few seconds, so records expire even with no traffic."""
        for partition in self._partitions.values():
            partition.remove_expired(self._clock())

    @property
    def size(self) -> int:
        return sum(partition.size for partition in self._partitions.values())

    def _partition(self, owner: str) -> _Partition:
        partition = self._partitions.setdefault(owner, _Partition())
        partition.remove_expired(self._clock())
        return partition

    def _record(self, owner: str, response_id: str) -> StoredResponse | None:
        _, record = self._partition(owner).records.get(response_id, (0, None))
        return record


async def ask_store(store: DeploymentHandle, method: str, *arguments: Any) -> Any:
    call = getattr(store, method).remote(*arguments)
    try:
        async with asyncio.timeout(STORE_TIMEOUT_S):
            return await call
    except (TimeoutError, RayActorError, DeploymentUnavailableError, RequestCancelledError):
        call.cancel()
        raise ApiError("no_replica", "The store of responses did not answer. Try again.") from None
