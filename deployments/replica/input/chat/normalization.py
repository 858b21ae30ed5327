"""Rearranges a conversation so that the chat template renders all of it.

Whatever the template supports is left unchanged, so that the prompt is the one vLLM would make.
"""

from collections.abc import Iterator
from itertools import groupby, takewhile

from deployments.protocol.content import Message, images_in, joined, texts_in
from deployments.replica.family import Family
from deployments.replica.input.chat.capabilities import ChatTemplateCapabilities
from deployments.replica.input.chat.preambles import (
    results_as_text,
    together,
    with_calls_as_text,
    with_own_ids,
)

FILLER = "..."  # the text of a turn that a template insists on, as some refuse an empty one


def normalize_messages(
    messages: list[Message],
    capabilities: ChatTemplateCapabilities,
    family: Family,
    opens_turn: bool,
) -> list[Message]:
    """`opens_turn` says whether the prompt will end with a generation prompt."""
    messages = list(_with_users_images(list(_with_results_after_calls(messages, opens_turn))))
    messages = _with_system_placed(messages, capabilities)
    if family.call_id:
        messages = with_own_ids(messages, family.call_id)
    has_calls = family.has_template and capabilities.calls
    if not (family.has_template and capabilities.results):
        messages = list(_without_results(messages))
    if not has_calls:
        messages = [with_calls_as_text(message, family) for message in messages]
    if not capabilities.repeated_roles:
        messages = list(_with_repeated_roles_merged(messages))
    if has_calls and not capabilities.content_with_calls:
        messages = list(_with_content_apart(messages, capabilities))
    if has_calls and not capabilities.parallel_calls:
        messages = list(_one_call_each(messages))
    return list(_with_filler_turns(messages, capabilities, opens_turn))


def _with_results_after_calls(messages: list[Message], opens_turn: bool) -> Iterator[Message]:
    """Puts one result for each call right after the calls, in order. Few templates show ids."""
    starts = [at for at, each in enumerate(messages) if at == 0 or each["role"] == "assistant"]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        turn = messages[start:end]
        if turn[0].get("tool_calls") and (opens_turn or start < len(messages) - 1):
            yield turn[0]
            results, turn = _results_of(turn[0]["tool_calls"], turn[1:])
            yield from results
        for message in turn:
            if message["role"] == "tool":  # This result answers no call.
                content = together("A tool's result:", message["content"], separator="\n")
                message = {"role": "user", "content": content}
            yield message


def _results_of(calls: list[Message], later: list[Message]) -> tuple[list[Message], list[Message]]:
    """Returns each call's result, and the other messages. Unknown ids are matched by order."""
    waiting: dict[str, list[int]] = {}
    for at, message in enumerate(later):
        if message["role"] == "tool":
            waiting.setdefault(message.get("tool_call_id", ""), []).append(at)
    by_id = [own.pop(0) if (own := waiting.get(call["id"])) else None for call in calls]
    strays = iter(sorted(at for own in waiting.values() for at in own))
    places = [next(strays, None) if at is None else at for at in by_id]
    results = [
        {"role": "tool", "content": FILLER, "name": call["function"]["name"]}
        | ({} if at is None else later[at])
        | {"tool_call_id": call["id"]}
        for call, at in zip(calls, places, strict=True)
    ]
    taken = set(places)
    return results, [message for at, message in enumerate(later) if at not in taken]


def _with_users_images(messages: list[Message]) -> Iterator[Message]:
    """Moves other roles' images to a user's turn just after, as few templates render them."""
    moving = []
    for at, message in enumerate(messages):
        if message["role"] != "user" and (images := images_in(message["content"])):
            moving += images
            message = message | {"content": joined(texts_in(message["content"])) or FILLER}
        yield message
        if moving and not (at + 1 < len(messages) and messages[at + 1]["role"] == "tool"):
            yield {"role": "user", "content": moving}
            moving = []


def _with_system_placed(
    messages: list[Message], capabilities: ChatTemplateCapabilities
) -> list[Message]:
    """Merges leading system messages. A later one becomes a user's, and stays in its place."""
    if capabilities.later_system:
        return messages
    leading = list(takewhile(lambda message: message["role"] == "system", messages))
    first = [_merge_run(leading)] if leading and capabilities.first_system else []
    rest = messages[len(leading) :] if first else messages
    return first + [each | {"role": "user"} if each["role"] == "system" else each for each in rest]


def _without_results(messages: list[Message]) -> Iterator[Message]:
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        alike = list(run)
        yield from [results_as_text(alike)] if is_result else alike


def _with_repeated_roles_merged(messages: list[Message]) -> Iterator[Message]:
    for role, run in groupby(messages, lambda message: message["role"]):
        alike = list(run)
        yield from alike if role == "tool" else [_merge_run(alike)]


def _merge_run(run: list[Message]) -> Message:
    """Merges messages of one role. Only the last can have calls, because results follow calls."""
    message = run[-1] | {"content": together(*(each["content"] for each in run))}
    if reasoning := together(*(each.get("reasoning", "") for each in run)):
        message["reasoning"] = reasoning
    return message


def _with_content_apart(
    messages: list[Message], capabilities: ChatTemplateCapabilities
) -> Iterator[Message]:
    """Moves the text beside a call to a message of its own, before the call.

    gpt-oss's template would take that message for a final answer, and hide the reasoning before it.
    So in the latest turn, the text is added to the reasoning instead.
    """
    answers = [at for at, each in enumerate(messages) if _is_answer(each)]
    for at, message in enumerate(messages):
        if message.get("tool_calls") and (content := message["content"]):
            if capabilities.content_or_reasoning and not (answers and at < answers[-1]):
                message = message | {"reasoning": together(message.get("reasoning", ""), content)}
            else:
                yield {"role": "assistant", "content": content}
            message = message | {"content": ""}
        yield message


def _is_answer(message: Message) -> bool:
    return message["role"] == "assistant" and not message.get("tool_calls")


def _one_call_each(messages: list[Message]) -> Iterator[Message]:
    remaining = iter(messages)
    for message in remaining:
        if not (calls := message.get("tool_calls")):
            yield message
        for call in calls or ():
            yield message | {"tool_calls": [call]}
            message = {"role": "assistant", "content": ""}
            if result := next(remaining, None):
                yield result


def _with_filler_turns(
    messages: list[Message], capabilities: ChatTemplateCapabilities, opens_turn: bool
) -> Iterator[Message]:
    """Inserts a filler turn wherever the template would refuse the order of roles."""
    previous, has_user = "system", False
    needs_answer_after_results = capabilities.calls and not capabilities.user_after_results
    for message in [*messages, None]:
        role = message["role"] if message else "assistant"  # the turn that the prompt opens
        may_repeat = capabilities.repeated_roles if message else capabilities.assistant_last
        lacks_user = not (has_user or capabilities.assistant_first)
        if role == "assistant" and (message or opens_turn):
            if lacks_user or (previous == "assistant" and not may_repeat):
                has_user = True
                yield {"role": "user", "content": FILLER}
        elif role == "user" and previous == "tool" and needs_answer_after_results:
            yield {"role": "assistant", "content": FILLER}
        if message:
            previous, has_user = role, has_user or role == "user"
            # Mistral's encoder refuses a turn of the assistant's that says nothing.
            is_mute = capabilities.gives_tokens and _is_answer(message) and not message["content"]
            yield message | {"content": FILLER} if is_mute else message
