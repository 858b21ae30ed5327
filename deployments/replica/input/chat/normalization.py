"""Moves a conversation's messages to places where its renderer writes them. None is lost.

What a renderer can write as it is stays as it is, so that the prompt is the one vLLM would make.
"""

from collections.abc import Iterator
from itertools import groupby, takewhile

from deployments.protocol.content import images_in, joined, texts_in
from deployments.replica.family import Family
from deployments.replica.input.chat.capabilities import ChatTemplateCapabilities
from deployments.replica.input.chat.preambles import (
    Message,
    results_as_text,
    together,
    with_calls_as_text,
    with_own_ids,
)

FILLER = "..."  # in a turn that a renderer insists on. Some refuse an empty one


def arranged(
    messages: list[Message], habits: ChatTemplateCapabilities, family: Family, opens_turn: bool
) -> list[Message]:
    """`opens_turn`: whether the prompt is to end by opening a new turn of the assistant's."""
    messages = list(_with_users_images(list(_paired(messages, opens_turn))))
    messages = _with_system_placed(messages, habits)
    if family.call_id:
        messages = with_own_ids(messages, family.call_id)
    has_calls = family.has_template and habits.calls
    if not (family.has_template and habits.results):
        messages = list(_without_results(messages))
    if not has_calls:
        messages = [with_calls_as_text(message, family) for message in messages]
    if not habits.repeated_roles:
        messages = list(_merged(messages))
    if has_calls and not habits.content_with_calls:
        messages = list(_with_content_apart(messages, habits))
    if has_calls and not habits.parallel_calls:
        messages = list(_one_call_each(messages))
    return list(_filled(messages, habits, opens_turn))


def _paired(messages: list[Message], opens_turn: bool) -> Iterator[Message]:
    """Calls are followed at once by a result each, in their order: most templates show no ids."""
    starts = [at for at, each in enumerate(messages) if at == 0 or each["role"] == "assistant"]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        turn = messages[start:end]
        if turn[0].get("tool_calls") and (opens_turn or start < len(messages) - 1):
            yield turn[0]
            results, turn = _results_of(turn[0]["tool_calls"], turn[1:])
            yield from results
        for message in turn:
            if message["role"] == "tool":  # it answers no call
                content = together("A tool's result:", message["content"], separator="\n")
                message = {"role": "user", "content": content}
            yield message


def _results_of(calls: list[Message], later: list[Message]) -> tuple[list[Message], list[Message]]:
    """Also returns the messages that are left. Results with unknown ids go by their order."""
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
    """Few templates show an image in another role, so it goes in a user's turn just after."""
    moving = []
    for at, message in enumerate(messages):
        if message["role"] != "user" and (images := images_in(message["content"])):
            moving += images
            message = message | {"content": joined(texts_in(message["content"])) or FILLER}
        yield message
        if moving and not (at + 1 < len(messages) and messages[at + 1]["role"] == "tool"):
            yield {"role": "user", "content": moving}
            moving = []


def _with_system_placed(messages: list[Message], habits: ChatTemplateCapabilities) -> list[Message]:
    """A later one keeps its place, and so the prefix cache, by speaking as the user."""
    if habits.later_system:
        return messages
    leading = list(takewhile(lambda message: message["role"] == "system", messages))
    first = [_as_one(leading)] if leading and habits.first_system else []
    rest = messages[len(leading) :] if first else messages
    return first + [each | {"role": "user"} if each["role"] == "system" else each for each in rest]


def _without_results(messages: list[Message]) -> Iterator[Message]:
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        alike = list(run)
        yield from [results_as_text(alike)] if is_result else alike


def _merged(messages: list[Message]) -> Iterator[Message]:
    for role, run in groupby(messages, lambda message: message["role"]):
        alike = list(run)
        yield from alike if role == "tool" else [_as_one(alike)]


def _as_one(run: list[Message]) -> Message:
    """Only the last can have calls, as results follow those."""
    message = run[-1] | {"content": together(*(each["content"] for each in run))}
    if reasoning := together(*(each.get("reasoning", "") for each in run)):
        message["reasoning"] = reasoning
    return message


def _with_content_apart(
    messages: list[Message], habits: ChatTemplateCapabilities
) -> Iterator[Message]:
    """Text beside a call becomes a message before it. To gpt-oss's template that would be a final
    answer, after which it hides the reasoning, so in the latest turn the text joins the reasoning.
    """
    answers = [at for at, each in enumerate(messages) if _is_answer(each)]
    for at, message in enumerate(messages):
        if message.get("tool_calls") and (content := message["content"]):
            if habits.content_or_reasoning and not (answers and at < answers[-1]):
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


def _filled(
    messages: list[Message], habits: ChatTemplateCapabilities, opens_turn: bool
) -> Iterator[Message]:
    """With a turn in each gap that the renderer would refuse."""
    previous, has_user = "system", False
    for message in [*messages, None]:
        role = message["role"] if message else "assistant"  # the turn that the prompt opens
        may_repeat = habits.repeated_roles if message else habits.assistant_last
        lacks_user = not (has_user or habits.assistant_first)
        if role == "assistant" and (message or opens_turn):
            if lacks_user or (previous == "assistant" and not may_repeat):
                has_user = True
                yield {"role": "user", "content": FILLER}
        elif role == "user" and previous == "tool" and habits.calls > habits.user_after_results:
            yield {"role": "assistant", "content": FILLER}
        if message:
            previous, has_user = role, has_user or role == "user"
            # Mistral's encoder refuses a turn of the assistant's that says nothing.
            is_mute = habits.gives_tokens and _is_answer(message) and not message["content"]
            yield message | {"content": FILLER} if is_mute else message
