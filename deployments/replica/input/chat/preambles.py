"""Text that we add to a conversation: the schema, and tools and calls that its template omits."""

import json
from collections.abc import Callable
from itertools import count
from typing import Any

from deployments.protocol.content import Message, MessageContent, joined, parts_of
from deployments.protocol.requests import ShownSchema
from deployments.replica.family import Family
from processors.schema.source.schema_text import is_deeper_than

MAX_ARGUMENTS_DEPTH = 100  # Templates render arguments by recursion.


def together(*contents: MessageContent, separator: str = "\n\n") -> MessageContent:
    return joined((part for each in contents for part in parts_of(each) if part), separator)


def with_preamble(messages: list[Message], text: str) -> list[Message]:
    """Puts the text at the very start, where all conversations share it in the prefix cache."""
    first = messages[0]
    if first["role"] in ("system", "user"):
        return [first | {"content": together(text, first["content"])}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def with_schema(messages: list[Message], schema: ShownSchema) -> list[Message]:
    """Shows the schema, and asks for the bare value if the schema allows only a scalar.

    A model that is asked for JSON starts an object. If the masks forbid that, it guesses.
    """
    request = "the value alone. It must fit" if schema.is_scalar else "JSON that fits"
    return with_preamble(messages, f"Answer with {request} this schema:\n{schema.text}")


def with_tools(messages: list[Message], tools: list[Message], family: Family) -> list[Message]:
    """Describes the tools. The sample call is blank, as a small model would copy its values."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    form = family.written([("", "{}")])
    how = "To call one, write this, with its name and its arguments filled in"
    return with_preamble(messages, f"You can call these tools:\n{listed}\n\n{how}:\n{form}")


def decoded_arguments(text: str) -> dict[str, Any]:
    """Decodes a past call's arguments. Text that is no JSON object becomes a single argument."""
    try:
        value = json.loads(text or "{}")
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # It raises on a surrogate.
    except (ValueError, RecursionError):
        value = None
    is_usable = isinstance(value, dict) and not is_deeper_than(value, MAX_ARGUMENTS_DEPTH)
    return value if is_usable else {"arguments": text}


def with_calls_as_text(message: Message, family: Family) -> Message:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    if not functions:
        return message
    written = family.written([(each["name"], each["arguments"]) for each in functions])
    plain = {key: value for key, value in message.items() if key != "tool_calls"}
    return plain | {"content": together(message["content"], written, separator="\n")}


def results_as_text(results: list[Message]) -> Message:
    texts = (f"<tool_response>\n{result['content']}\n</tool_response>" for result in results)
    return {"role": "user", "content": "\n".join(texts)}


def with_own_ids(messages: list[Message], call_id: Callable[[str, str, int], str]) -> list[Message]:
    """Gives calls the family's ids. Results are matched by order, as a client's ids may repeat."""
    numbers, renamed = count(), []
    unanswered: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            message = message | {"tool_call_id": unanswered.pop(0)}
        elif calls := message.get("tool_calls"):
            unanswered = [call_id(c["id"], c["function"]["name"], next(numbers)) for c in calls]
            calls = [call | {"id": own} for call, own in zip(calls, unanswered, strict=True)]
            message = message | {"tool_calls": calls}
        renamed.append(message)
    return renamed
