"""Puts notes on a schema's rules into a prompt, for a value that is to be written again."""

from dataclasses import replace

from deployments.protocol.requests import Chat, GenerateRequest
from deployments.replica.input.chat.preambles import together


def with_notes(generation: GenerateRequest, prompt: int, notes: list[str]) -> GenerateRequest:
    """Returns a generation of that one prompt, with the notes. Token ids get no notes."""
    text, given = " ".join(notes), generation.prompts
    if not isinstance(given, Chat):
        own = given[prompt]
        return replace(generation, prompts=[f"{text}\n\n{own}" if isinstance(own, str) else own])
    # The notes come last, so that the prefix cache still has what is before them.
    end = len(given.messages) - (1 if given.continue_final_message else 0)
    messages, continued = given.messages[:end], given.messages[end:]
    if messages and messages[-1]["role"] == "user":
        messages[-1] = messages[-1] | {"content": together(messages[-1]["content"], text)}
    else:
        messages.append({"role": "user", "content": text})
    return replace(generation, prompts=replace(given, messages=messages + continued))
