"""Leaves out the parts of a conversation's history that no model here can read.

They come from a run that began with another provider: a hosted tool's call and its result, or a
file that a tool returned. The client cannot easily remove them, and would be refused for ever.
"""

from collections.abc import Callable, Iterator
from typing import Any

# A part is replaced and not removed, so that the later ones keep their paths.
NOTHING = {"type": "text", "text": ""}
OMITTED_RESULT = {"type": "text", "text": "[A part of this result cannot be shown.]"}


def objects_in(array: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the objects in a value that is not validated yet, with their indices."""
    if isinstance(array, list):
        yield from ((index, each) for index, each in enumerate(array) if isinstance(each, dict))


def replace_parts(
    parts: Any, path: str, is_unreadable: Callable[[dict[str, Any]], bool], by: dict[str, Any]
) -> Iterator[str]:
    """Replaces the unreadable parts in place, and yields their paths."""
    for index, part in objects_in(parts):
        if isinstance(part.get("type"), str) and is_unreadable(part):
            parts[index] = by.copy()
            yield f"{path}[{index}]"
