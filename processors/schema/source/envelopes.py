"""Tells a schema from what carries one: a response format, a tool, a list of tools or a request.

A schema may have any unknown keyword, so `{"name": ..., "schema": ...}` is a valid one, which every
value satisfies. An object is taken for a wrapper only if it has no keyword of its own to enforce.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from processors.errors import SchemaError, shorten
from processors.schema.source.keywords import ASSERTIONS, TYPES

WrapperKind = Literal["a response format", "a tool", "a list of tools", "a request"]

_ARGUMENT_FIELDS = ("parameters", "input_schema", "inputSchema")  # OpenAI's, Anthropic's and MCP's
_FORMAT_FIELDS = ("response_format", "output_format")
_FORMAT_HOLDERS = ("text", "output_config")  # each has a `format`
_TOOL_FIELDS = ("tools", "functions")
_TRANSPORT_FIELDS = ("body", "result")  # a line of a batch file, and an MCP server's reply
# Wrappers have a `type` and a `format` too, and authors often put `required` and
# `additionalProperties` in the wrapper by mistake.
_ONLY_IN_SCHEMAS = ASSERTIONS - {"type", "format", "required", "additionalProperties"}
_NO_ARGUMENTS = {"type": "object", "properties": {}}


class Envelope(NamedTuple):
    """A schema inside a wrapper. `schema` is None if the wrapper should have one and does not."""

    pointer: str
    schema: Any
    tool: str | None = None  # the tool whose arguments it describes
    is_implied: bool = False  # true for JSON mode, and for a tool that lists no arguments


def refuse_wrapper(text: str, tool: str | None = None) -> None:
    """Raises SchemaError if `text`, given as a schema or as a `tool`'s arguments, is a wrapper."""
    with suppress(ValueError, RecursionError):  # `ClientSchema` reports these itself.
        value = json.loads(text)
        if kind := wrapper_kind(value):
            detail = f"this is {kind}, where a JSON Schema belongs"
            if inner := next((each for each in unwrap(value) if _is_written(each)), None):
                detail += f". Give only the schema, which is at '#{shorten(inner.pointer)}'"
            raise SchemaError("invalid_schema", detail, "", tool)


def wrapper_kind(value: Any) -> WrapperKind | None:
    """Returns what kind of wrapper `value` is, or None if it is a schema or anything else."""
    if isinstance(value, list):
        is_tool = (wrapper_kind(each) == "a tool" or _is_named(each) for each in value)
        return "a list of tools" if any(is_tool) else None
    if not isinstance(value, dict) or _has_assertion(value):
        return None
    if _is_request(value):
        return "a request"
    if any(isinstance(value.get(field), list) for field in _TOOL_FIELDS):
        return "a list of tools"
    if _is_tool(value):
        return "a tool"
    if _is_format(value) or _is_format(value.get("format")):
        return "a response format"
    kinds = (wrapper_kind(value.get(field)) for field in _TRANSPORT_FIELDS)
    return next((kind for kind in kinds if kind in ("a request", "a list of tools")), None)


def unwrap(value: Any, pointer: str = "") -> Iterator[Envelope]:
    """Yields the schemas in a wrapper. JSON mode implies one. A tool that takes text has none."""
    kind = wrapper_kind(value)
    if kind == "a tool":
        yield from _in_tool(value, pointer)
    elif kind == "a response format" and _is_format(value):
        yield from _in_format(value, pointer)
    elif kind == "a response format":
        yield from _in_format(value["format"], f"{pointer}/format")
    elif kind and isinstance(value, list):
        yield from _in_tools(value, pointer)
    elif kind:
        yield from _in_request(value, pointer)


def _has_assertion(value: dict[str, Any]) -> bool:
    has_type = isinstance(value.get("type"), list) or value.get("type") in TYPES
    return has_type or not _ONLY_IN_SCHEMAS.isdisjoint(value)


def _is_written(envelope: Envelope) -> bool:
    return envelope.schema is not None and not envelope.is_implied


def _is_named(value: Any) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("name"), str) and not _has_assertion(value)
    )


def _is_request(value: dict[str, Any]) -> bool:
    has_input = isinstance(value.get("input", value.get("prompt")), str | list)
    return (
        isinstance(value.get("messages"), list)
        or (has_input and not value.keys().isdisjoint(("model", "json_schema", *_TOOL_FIELDS)))
        or any(_is_format(value.get(field)) for field in _FORMAT_FIELDS)
        or any(_is_format(_member(value.get(field), "format")) for field in _FORMAT_HOLDERS)
        or not value.keys().isdisjoint(("guided_json", "structured_outputs"))
    )


def _is_tool(value: dict[str, Any]) -> bool:
    if value.get("type") in ("function", "custom") or _is_named(value.get("function")):
        return True
    has_arguments = any(isinstance(value.get(field), dict) for field in _ARGUMENT_FIELDS)
    return has_arguments and isinstance(value.get("name", ""), str)


def _is_format(value: Any) -> bool:
    if not isinstance(value, dict) or _has_assertion(value):
        return False
    has_schema = any(isinstance(value.get(key), dict | bool) for key in ("schema", "json_schema"))
    is_typed = value.get("type") in ("json_schema", "json_object")
    return is_typed or (has_schema and isinstance(value.get("name", ""), str))


def _member(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _decoded(schema: Any) -> Any:
    """Parses a schema that is given as a string, which vLLM's fields allow."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(schema)
    return schema


def _in_format(format: Any, pointer: str, is_nested: bool = False) -> Iterator[Envelope]:
    """Chat nests a format's schema in `json_schema`. Responses and Messages do not."""
    if _member(format, "type") == "json_object" and "schema" not in format:
        yield Envelope(pointer, {"type": "object"}, is_implied=True)
    elif format is None or _member(format, "type") == "text":
        return
    elif is_nested or _member(format, "json_schema") is not None:
        named = _member(format, "json_schema")
        yield Envelope(f"{pointer}/json_schema/schema", _member(named, "schema"))
    else:
        yield Envelope(f"{pointer}/schema", _member(format, "schema"))


def _in_tools(tools: list[Any], pointer: str) -> Iterator[Envelope]:
    for index, tool in enumerate(tools):
        if isinstance(members := _member(tool, "tools"), list):  # a namespace
            yield from _in_tools(members, f"{pointer}/{index}/tools")
        else:
            yield from _in_tool(tool, f"{pointer}/{index}")


def _in_tool(tool: Any, pointer: str) -> Iterator[Envelope]:
    if isinstance(_member(tool, "function"), dict):
        tool, pointer = tool["function"], f"{pointer}/function"
    name = str(_member(tool, "name") or "")
    if field := next((key for key in _ARGUMENT_FIELDS if _member(tool, key) is not None), None):
        yield Envelope(f"{pointer}/{field}", tool[field], name)
    elif not isinstance(tool, dict) or _has_assertion(tool) or "schema" in tool:
        yield Envelope(f"{pointer}/parameters", None, name)
    elif tool.get("type", "function") == "function":
        yield Envelope(pointer, _NO_ARGUMENTS, name, is_implied=True)
    if _member(tool, "outputSchema") is not None:
        yield Envelope(f"{pointer}/outputSchema", tool["outputSchema"])


def _in_request(request: dict[str, Any], pointer: str) -> Iterator[Envelope]:
    for field, value in request.items():
        where = f"{pointer}/{field}"
        if field in _FORMAT_FIELDS:
            yield from _in_format(value, where, is_nested=field == "response_format")
        elif field in _FORMAT_HOLDERS:
            yield from _in_format(_member(value, "format"), f"{where}/format")
        elif field in _TOOL_FIELDS and isinstance(value, list):
            yield from _in_tools(value, where)
        elif field == "json_schema" and value is not None:
            yield Envelope(where, value)
        elif field == "guided_json" and value is not None:
            yield Envelope(where, _decoded(value))
        elif field == "structured_outputs" and _member(value, "json") is not None:
            yield Envelope(f"{where}/json", _decoded(value["json"]))
        elif field in _TRANSPORT_FIELDS:
            yield from unwrap(value, where)
