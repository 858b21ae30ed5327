"""Converts between a schema and its JSON text, within the limits on size and depth."""

import json
from typing import Any

from processors.errors import SchemaError, shorten, show
from processors.schema.source.exact_numbers import dumps, parse_exact
from processors.schema.source.subschemas import Schema

MAX_SCHEMA_BYTES = 4 << 20
MAX_SCHEMA_DEPTH = 128  # levels of JSON nesting

_TOO_DEEP = f"the schema is nested more than {MAX_SCHEMA_DEPTH} levels deep"


def serialise(schema: Any) -> str:
    """Returns the text that stands for a schema in caches and messages. Key order is kept."""
    try:
        return dumps(schema)
    except RecursionError:
        raise SchemaError("schema_too_complex", _TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise SchemaError("invalid_schema", f"the schema is not JSON: {error}") from None


def parse_schema(text: str, tool: str | None) -> Schema:
    """Parses a schema's text. Raises SchemaError, which names `tool` as the schema's owner."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        detail = "the schema holds a lone surrogate"
        raise SchemaError("invalid_schema", detail, tool=tool) from None
    if size > MAX_SCHEMA_BYTES:
        detail = f"the schema has {size} bytes; the limit is {MAX_SCHEMA_BYTES}"
        raise SchemaError("schema_too_complex", detail, tool=tool)
    try:
        root = json.loads(text, parse_float=parse_exact, parse_constant=refuse_constant)
    except OverflowError as error:
        raise SchemaError("invalid_schema", shorten(str(error)), tool=tool) from None
    except ValueError as error:
        raise SchemaError("invalid_schema", f"the schema is not JSON: {error}", tool=tool) from None
    except RecursionError:
        raise SchemaError("schema_too_complex", _TOO_DEEP, tool=tool) from None
    if not isinstance(root, dict | bool):
        detail = f"{show(root)} is not an object or a boolean"
        raise SchemaError("invalid_schema", detail, tool=tool)
    if is_deeper_than(root, MAX_SCHEMA_DEPTH):
        raise SchemaError("schema_too_complex", _TOO_DEEP, tool=tool)
    return root


def refuse_constant(constant: str) -> None:
    """As the `parse_constant` of `json.loads`, this refuses NaN and Infinity."""
    raise ValueError(f"{constant} is not a number")


def is_deeper_than(value: Any, limit: int) -> bool:
    """Returns whether a JSON value nests more than `limit` containers. It does not recurse."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limit):
        if not level:
            break
        values = (v for item in level for v in (item.values() if type(item) is dict else item))
        level = [value for value in values if type(value) in (dict, list)]
    return bool(level)
