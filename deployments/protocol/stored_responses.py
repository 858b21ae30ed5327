"""The types that an ingress replica exchanges with the response store, which parses no JSON."""

from typing import Literal, NamedTuple

from deployments.protocol.errors import ApiError, field_error
from processors.errors import show

_WHY = (
    "It may have expired, been deleted or been made with another API key. Nothing is kept under "
    "'store: false', or across a restart."
)


class StoredItem(NamedTuple):
    json: bytes
    id: str = ""  # Only the items of our own output have one.


class StoredResponse(NamedTuple):
    id: str
    body: bytes  # the response, as JSON
    items: tuple[StoredItem, ...]  # the conversation, up to and with its output


class LoadedItems(NamedTuple):
    earlier: tuple[StoredItem, ...] = ()  # the previous response's conversation
    referenced: tuple[StoredItem, ...] = ()  # the items that the request names, in its order


def gone(what: Literal["response", "previous response", "item"], wanted: str) -> ApiError:
    message = f"{what.capitalize()} with id {show(wanted)} not found. {_WHY}"
    if what == "previous response":
        return ApiError("previous_response_not_found", message, "previous_response_id")
    return ApiError("not_found", message, "input" if what == "item" else None)


def taken(response_id: str) -> ApiError:
    rule = (
        f"a stored response already has the id {show(response_id)}. "
        "Choose another, delete that response, or send 'store: false'"
    )
    return field_error("invalid_value", "request_id", rule)
