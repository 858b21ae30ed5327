"""Rewrites draft 3's `"required": true` for a chat template, which expects a list there."""

from copy import deepcopy
from typing import Any

from processors.schema.source.subschemas import children


def with_required_lists(schema: Any) -> Any:
    """Returns a copy without the flags, or `schema` itself if it has none. It need not be valid."""
    if not _has_flag(schema):
        return schema
    copy = deepcopy(schema)
    _move_flags(copy)
    return copy


def _has_flag(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    is_flag = isinstance(schema.get("required"), bool)
    return is_flag or any(_has_flag(child.value) for child in children(schema))


def _move_flags(schema: Any) -> bool:
    """Returns whether the schema itself was flagged as required."""
    if not isinstance(schema, dict):
        return False
    is_required = isinstance(schema.get("required"), bool) and schema.pop("required")
    for child in list(children(schema)):
        if _move_flags(child.value) and child.keyword == "properties":
            required = schema.setdefault("required", [])
            if isinstance(required, list) and child.key not in required:
                required.append(child.key)
    return bool(is_required)
