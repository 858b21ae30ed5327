"""Adapts the earlier messages of a chat that began with another provider."""

from collections.abc import Iterator
from typing import Any

from deployments.ingress.dialects.common.content import is_unreadable_part
from deployments.ingress.dialects.common.history import (
    NOTHING,
    OMITTED_RESULT,
    objects_in,
    replace_parts,
)


def adapt_messages(messages: Any) -> Iterator[str]:
    """Changes the messages in place, and yields the paths of the parts that it leaves out."""
    for index, message in objects_in(messages):
        content, path = message.get("content"), f"messages[{index}].content"
        if message.get("role") == "assistant":
            _move_thinking_to_reasoning(message)
            yield from replace_parts(content, path, is_unreadable_part, NOTHING)
        elif message.get("role") == "tool":
            yield from replace_parts(content, path, is_unreadable_part, OMITTED_RESULT)


def _move_thinking_to_reasoning(message: dict[str, Any]) -> None:
    thoughts = []
    for index, part in objects_in(message.get("content")):
        if (kind := part.get("type")) in ("thinking", "reasoning"):
            thought = part.get(kind) or part.get("text")
            # Mistral's API has a list of text parts where the others have a string.
            texts = [thought, *(each.get("text") for _, each in objects_in(thought))]
            thoughts += [text for text in texts if isinstance(text, str)]
            message["content"][index] = NOTHING.copy()
    if thoughts and not (message.get("reasoning") or message.get("reasoning_content")):
        message["reasoning"] = "\n".join(thoughts)
