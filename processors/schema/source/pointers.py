"""JSON pointers (RFC 6901), which say where something is in a schema or a document."""

from collections.abc import Iterable
from typing import Any

from processors.schema.source.subschemas import Schema


def escape_step(name: object) -> str:
    return str(name).replace("~", "~0").replace("/", "~1")


def unescape_step(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")


def pointer_to(steps: Iterable[object]) -> str:
    return "".join(f"/{escape_step(step)}" for step in steps)


def schema_at(root: Any, pointer: str) -> Schema | None:
    """Returns the schema that `pointer` leads to from `root`, or None if it leads to none."""
    target = root
    try:
        for name in map(unescape_step, pointer.split("/")[1:]):
            target = target[int(name) if isinstance(target, list) else name]
    except (LookupError, TypeError, ValueError):
        return None
    return target if isinstance(target, dict | bool) else None
