"""The messages that a chat template is given: the client's, with the schema and tools shown."""

import json
from collections.abc import Callable
from itertools import count, groupby
from typing import Any

from deployments.replica.families import Family

Message = dict[str, Any]


def with_preamble(messages: list[Message], text: str) -> list[Message]:
    """At the very start, where the prefix cache shares it between all conversations.

    It joins the first message, as not every template has a system role.
    """
    first = messages[0]
    if first["role"] in ("system", "user"):
        return [first | {"content": f"{text}\n\n{first['content']}"}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def with_schema(messages: list[Message], schema: str) -> list[Message]:
    return with_preamble(messages, f"Answer with JSON that fits this schema:\n{schema}")


def tools_preamble(tools: list[Message], family: Family) -> str:
    """For a template that knows nothing of tools."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = family.written([("TOOL_NAME", '{"ARGUMENT": "VALUE"}')])
    return f"You can call these tools:\n{listed}\n\nTo call one, write:\n{example}"


def flattened(messages: list[Message], family: Family) -> list[Message]:
    """Earlier calls and their results as plain text, for the same kind of template."""
    plain: list[Message] = []
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:
            results = (f"<tool_response>\n{result['content']}\n</tool_response>" for result in run)
            plain.append({"role": "user", "content": "\n".join(results)})
            continue
        for message in run:
            functions = [call["function"] for call in message.get("tool_calls", ())]
            calls = (
                family.written([(f["name"], f["arguments"]) for f in functions])
                if functions
                else ""
            )
            content = "\n".join(filter(None, [message["content"], calls]))
            plain.append(
                {k: v for k, v in message.items() if k != "tool_calls"} | {"content": content}
            )
    return plain


def with_own_ids(messages: list[Message], call_id: Callable[[str, str, int], str]) -> list[Message]:
    ids: dict[str, str] = {}
    numbers = count()

    def renamed(call: Message) -> Message:
        ids[call["id"]] = call_id(call["id"], call["function"]["name"], next(numbers))
        return call | {"id": ids[call["id"]]}

    def rewritten(message: Message) -> Message:
        if given := message.get("tool_call_id"):
            message = message | {"tool_call_id": ids.get(given) or call_id(given, "", 0)}
        if "tool_calls" in message:
            message = message | {"tool_calls": list(map(renamed, message["tool_calls"]))}
        return message

    return list(map(rewritten, messages))
