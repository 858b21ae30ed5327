"""An ingress replica's client for the response store. It sees only one API key's responses."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from starlette.types import Scope

from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.stored_responses import LoadedItems, StoredResponse, gone

logger = logging.getLogger("ray.serve")

AskStore = Callable[..., Awaitable[Any]]  # takes a method of `ResponseStore` and its arguments


class ResponseStoreClient:
    def __init__(self, ask_store: AskStore | None, max_bytes: int, scope: Scope) -> None:
        """`ask_store` is None if storing is off. With no API keys, all clients share the store."""
        self._ask_store, self._max_bytes = ask_store, max_bytes
        self._owner = scope.get("state", {}).get("caller", "")
        self.is_on = ask_store is not None

    async def can_save(self, response_id: str) -> bool:
        """False if the store is down. Raises ApiError if a stored response has this id."""
        return await self._ask_if_up("can_save", response_id)

    async def save(self, record: StoredResponse) -> bool:
        """Whether the record was kept. Raises ApiError if a stored response has its id."""
        return await self._ask_if_up("save", record)

    async def body(self, response_id: str) -> bytes:
        if not self.is_on:
            raise gone("response", response_id)
        return await self._ask("body", response_id)

    async def delete(self, response_id: str) -> None:
        if not self.is_on:
            raise gone("response", response_id)
        await self._ask("delete", response_id)

    async def recall(self, previous_id: str | None, item_ids: Sequence[str]) -> LoadedItems:
        if not self.is_on:
            rule = "this server stores no responses, so send the whole conversation in 'input'"
            param = "previous_response_id" if previous_id else "input"
            raise field_error("unsupported_parameter", param, rule)
        return await self._ask("recall", previous_id, item_ids, self._max_bytes)

    async def _ask_if_up(self, method: str, argument: Any) -> bool:
        """Returns False if the store is down, so that the client still gets its reply."""
        try:
            return await self._ask(method, argument)
        except ApiError as error:
            if error.code != "no_replica":
                raise
            logger.warning("A response was not stored: %s", error.message)
            return False

    async def _ask(self, method: str, *arguments: Any) -> Any:
        assert self._ask_store
        answer = await self._ask_store(method, self._owner, *arguments)
        if isinstance(answer, ApiError):
            raise answer
        return answer
