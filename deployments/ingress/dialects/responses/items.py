"""The items of a Responses conversation, and the chat messages that they amount to."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from deployments.ingress.dialects.common.content import Content, is_unreadable_part, message
from deployments.ingress.dialects.common.history import OMITTED_RESULT, objects_in, replace_parts
from deployments.ingress.dialects.common.tools import custom_arguments, past_call, qualified
from deployments.ingress.dialects.responses.tools import SEARCH, ResponseTools, offers_of
from deployments.protocol.fields import Items, LenientModel, refuse
from processors.errors import show

_REQUIRED_FIELDS = {
    "message": ("role", "content"),
    "reasoning": (),
    "function_call": ("call_id", "name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "custom_tool_call": ("call_id", "name", "input"),
    "custom_tool_call_output": ("call_id", "output"),
    "tool_search_call": ("call_id", "arguments"),
    "tool_search_output": ("call_id", "tools"),
    "additional_tools": ("tools",),
    "item_reference": ("id",),
}


class Thought(LenientModel):
    text: str = ""
    """Earlier thinking."""


class Item(LenientModel):
    """Fields that are not listed here are ignored, so output items can be appended as they are."""

    type: str = "message"
    """`message`, `reasoning`, `function_call`, `custom_tool_call`, the `_output` of either,
    `tool_search_call`, `tool_search_output`, `additional_tools` or `item_reference`."""
    id: str = ""
    """Required in a reference: the id of a stored response's output item."""
    role: Literal["system", "developer", "user", "assistant"] = "user"
    """Required in a message."""
    content: Content | None = None
    """Required in a message. In `reasoning`, it is passed to the chat template."""
    summary: Items[Thought] | None = None
    """It stands in for the `content` of `reasoning` that has none."""
    call_id: str = ""
    """Required in a call and in its output."""
    name: str = ""
    """Required in a call."""
    namespace: str | None = None
    """In a call to a tool that is in one."""
    arguments: str = ""
    """Required in a function's call. In a search's, it is an object."""
    input: str = ""
    """Required in a custom tool's call."""
    output: Content | None = None
    """Required in a call's output."""
    tools: ResponseTools | None = None
    """Required in `tool_search_output` and `additional_tools`. They join the request's tools."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        kind = data.setdefault("type", "item_reference" if data.keys() == {"id"} else "message")
        if not isinstance(kind, str):
            return
        if kind not in _REQUIRED_FIELDS:
            refuse("unsupported_parameter", f"items of type {show(kind)} are not supported", "type")
        for name in _REQUIRED_FIELDS[kind]:
            if name not in data:
                refuse("missing_required_parameter", f"a {kind} item needs it", name)
        if kind == "reasoning" and isinstance(parts := data.get("content"), list):
            data["content"] = [p | {"type": "text"} if isinstance(p, dict) else p for p in parts]
        if kind == "tool_search_call" and not isinstance(data["arguments"], str):
            data["arguments"] = json.dumps(data["arguments"], ensure_ascii=False)


def adapt_items(items: Any) -> Iterator[str]:
    """Leaves out, in place, what hosted tools wrote and what no model here can read of a result.

    Yields the paths of those.
    """
    yield from replace_parts(items, "input", _is_of_a_hosted_tool, by={"type": "reasoning"})
    for index, item in objects_in(items):
        path = f"input[{index}].output"
        yield from replace_parts(item.get("output"), path, is_unreadable_part, OMITTED_RESULT)


def _is_of_a_hosted_tool(item: dict[str, Any]) -> bool:
    kind = item["type"]
    return kind not in _REQUIRED_FIELDS and (kind.endswith(("_call", "_output")) or "mcp_" in kind)


def chat_messages(items: Iterable[tuple[str, Item]]) -> list[dict[str, Any]]:
    """Converts (path, item) pairs. A turn's thinking, text and calls become one message."""
    messages: list[dict[str, Any]] = []
    for path, item in items:
        match item.type:
            case "message" if item.role != "assistant":
                messages.append(message(item.role, item.content, f"{path}.content"))
            case "message":
                said = message("assistant", item.content, f"{path}.content")
                _assistant_message(messages, lacking="content").update(said)
            case "reasoning":
                summary = "\n\n".join(thought.text for thought in item.summary or ())
                if text := message("assistant", item.content)["content"] or summary:
                    _assistant_message(messages, lacking="reasoning")["reasoning"] = text
            case "function_call" | "custom_tool_call" | "tool_search_call":
                _assistant_message(messages).setdefault("tool_calls", []).append(_call(item))
            case "function_call_output" | "custom_tool_call_output":
                output = message("tool", item.output, f"{path}.output", tool_call_id=item.call_id)
                messages.append(output)
            case "tool_search_output":
                names = [offer.full_name for offer in offers_of(item.tools or (), f"{path}.tools")]
                found = json.dumps({"tools_found": names})
                messages.append(message("tool", found, tool_call_id=item.call_id))
    return messages


def _assistant_message(messages: list[dict[str, Any]], lacking: str = "") -> dict[str, Any]:
    """Returns the last message if it is the assistant's and lacks that key, or else adds one."""
    if not messages or messages[-1]["role"] != "assistant" or messages[-1].get(lacking):
        messages.append(message("assistant", ""))
    return messages[-1]


def _call(item: Item) -> dict[str, Any]:
    name = SEARCH if item.type == "tool_search_call" else qualified(item.namespace, item.name)
    is_custom = item.type == "custom_tool_call"
    return past_call(
        item.call_id, name, custom_arguments(item.input) if is_custom else item.arguments
    )
