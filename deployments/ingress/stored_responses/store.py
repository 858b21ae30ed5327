"""Stored responses: one process's memory, which every ingress replica shares."""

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
from deployments.protocol.stored_responses import Recalled, Record, StoredItem, gone, taken

PATIENCE = 5  # seconds that a request waits for the store

# Python's own bytes, which matter when items are short.
RECORD_OVERHEAD = 512
ITEM_OVERHEAD = 320
POINTER = 8


@dataclass(slots=True)
class _Shared:
    item: StoredItem
    holders: int = 0


def _key(item: StoredItem) -> str | bytes:
    return item.id or item.json


def _own_size(record: Record) -> int:
    return RECORD_OVERHEAD + len(record.body) + POINTER * len(record.items)


def _item_size(item: StoredItem) -> int:
    return ITEM_OVERHEAD + len(item.json)


class _Shelf:
    """One API key's records, oldest first.

    A record holds its whole conversation, so it outlives those before it. Records share their
    items, so a conversation costs its length, and not the square of it.
    """

    def __init__(self) -> None:
        self.size = 0
        self.records: OrderedDict[str, tuple[float, Record]] = OrderedDict()  # with their expiry
        self.items: dict[str | bytes, _Shared] = {}

    def add(self, record: Record, expiry: float) -> None:
        record = record._replace(items=tuple(map(self._hold, record.items)))
        self.records[record.id] = expiry, record
        self.size += _own_size(record)

    def remove(self, response_id: str) -> bool:
        if response_id not in self.records:
            return False
        _, record = self.records.pop(response_id)
        self.size -= _own_size(record)
        for item in record.items:
            self._release(item)
        return True

    def remove_oldest(self) -> None:
        self.remove(next(iter(self.records)))

    def remove_expired(self, now: float) -> None:
        while self.records and next(iter(self.records.values()))[0] <= now:
            self.remove_oldest()

    def _hold(self, item: StoredItem) -> StoredItem:
        shared = self.items.setdefault(_key(item), _Shared(item))
        if not shared.holders:
            self.size += _item_size(item)
        shared.holders += 1
        return shared.item

    def _release(self, item: StoredItem) -> None:
        shared = self.items[_key(item)]
        shared.holders -= 1
        if not shared.holders:
            del self.items[_key(item)]
            self.size -= _item_size(item)


class ResponseStore:
    """A Serve deployment of one replica. Its methods never wait, so none sees another's half."""

    def __init__(
        self, limits: StoredResponses, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_bytes, self._max_age = limits.max_mb * 2**20, limits.max_age_s
        self._clock = clock
        self._shelves: dict[str, _Shelf] = {}

    async def save(self, tenant: str, record: Record) -> bool | ApiError:
        """Room is taken from the key that holds most, so a busy key cannot flush a quiet one."""
        if self._record(tenant, record.id):
            return taken(record.id)
        if _own_size(record) + sum(map(_item_size, set(record.items))) > self._max_bytes:
            return False
        shelf = self._shelf(tenant)
        shelf.add(record, self._clock() + self._max_age)
        while self.size > self._max_bytes:
            max(self._shelves.values(), key=lambda each: each.size).remove_oldest()
        return record.id in shelf.records

    async def can_save(self, tenant: str, response_id: str) -> bool | ApiError:
        return taken(response_id) if self._record(tenant, response_id) else True

    async def body(self, tenant: str, response_id: str) -> bytes | ApiError:
        record = self._record(tenant, response_id)
        return record.body if record else gone("response", response_id)

    async def delete(self, tenant: str, response_id: str) -> ApiError | None:
        return None if self._shelf(tenant).remove(response_id) else gone("response", response_id)

    async def recall(
        self, tenant: str, previous_id: str | None, item_ids: Sequence[str], max_bytes: int
    ) -> Recalled | ApiError:
        previous = self._record(tenant, previous_id) if previous_id else None
        if previous_id and not previous:
            return gone("previous response", previous_id)
        held = self._shelf(tenant).items
        if missing := [item_id for item_id in item_ids if item_id not in held]:
            return gone("item", missing[0])
        earlier = previous.items if previous else ()
        referenced = tuple(held[item_id].item for item_id in item_ids)
        if sum(len(item.json) for item in earlier + referenced) > max_bytes:
            message = f"The stored items that the request refers to exceed {max_bytes} bytes."
            return ApiError("request_too_large", message)
        return Recalled(earlier, referenced)

    async def check_health(self) -> None:
        """Serve calls this every few seconds, so what has expired goes even with no traffic."""
        for shelf in self._shelves.values():
            shelf.remove_expired(self._clock())

    @property
    def size(self) -> int:
        return sum(shelf.size for shelf in self._shelves.values())

    def _shelf(self, tenant: str) -> _Shelf:
        shelf = self._shelves.setdefault(tenant, _Shelf())
        shelf.remove_expired(self._clock())
        return shelf

    def _record(self, tenant: str, response_id: str) -> Record | None:
        _, record = self._shelf(tenant).records.get(response_id, (0, None))
        return record


async def ask_store(store: DeploymentHandle, method: str, *arguments: Any) -> Any:
    call = getattr(store, method).remote(*arguments)
    try:
        async with asyncio.timeout(PATIENCE):
            return await call
    except (TimeoutError, RayActorError, DeploymentUnavailableError, RequestCancelledError):
        call.cancel()
        raise ApiError("no_replica", "The store of responses did not answer. Try again.") from None
