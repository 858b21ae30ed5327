"""Adapts the earlier turns of a conversation that began at Anthropic's own API."""

from collections.abc import Iterator
from typing import Any

from deployments.ingress.dialects.anthropic.blocks import ResultBlock, types_of
from deployments.ingress.dialects.anthropic.messages import AnyBlock
from deployments.ingress.dialects.common.history import (
    NOTHING,
    OMITTED_RESULT,
    objects_in,
    replace_parts,
)

_BLOCK_TYPES, _RESULT_TYPES = types_of(AnyBlock), types_of(ResultBlock)
_READABLE_SOURCES = {"image": ("base64", "url"), "document": ("text",)}


def adapt_turns(turns: Any) -> Iterator[str]:
    """Changes the turns in place, and yields the paths of the blocks that it leaves out."""
    for index, turn in objects_in(turns):
        blocks, path = turn.get("content"), f"messages[{index}].content"
        is_unreadable = _is_unknown if turn.get("role") == "assistant" else _is_hosted_result
        yield from replace_parts(blocks, path, is_unreadable, NOTHING)
        for number, block in objects_in(blocks):
            if block.get("type") == "tool_result":
                inner, inner_path = block.get("content"), f"{path}[{number}].content"
                yield from replace_parts(inner, inner_path, _is_unreadable_result, OMITTED_RESULT)


def _is_unknown(block: dict[str, Any]) -> bool:
    return block["type"] not in _BLOCK_TYPES


def _is_hosted_result(block: dict[str, Any]) -> bool:
    return bool(block["type"].endswith("_tool_result"))


def _is_unreadable_result(block: dict[str, Any]) -> bool:
    kind, source = block["type"], block.get("source")
    if kind in _READABLE_SOURCES and isinstance(source, dict):
        return source.get("type") not in _READABLE_SOURCES[kind]
    return kind not in _RESULT_TYPES
