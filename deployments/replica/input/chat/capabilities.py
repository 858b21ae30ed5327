"""Finds out at start what a chat template can render, by giving it small conversations.

Many templates refuse a message because of its position, and some drop it silently. So a
conversation counts as supported only if all of its words come out, in their order.
"""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, product
from typing import Any, NamedTuple

from deployments.protocol.content import Message
from deployments.replica.input.chat.renderer import REFUSALS, Renderer, Workarounds

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_USUAL_EFFORTS = ("low", "medium", "high")
_WORD = re.compile(r"probe\d+")
_PRINTED_PART = re.compile(r"""["']text["']: ?["']probe""")
_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "An x"}}}
_NAME = "look_up"
_FUNCTION = {"name": _NAME, "description": "Finds a thing", "parameters": _PARAMETERS}
_TOOLS = [{"type": "function", "function": _FUNCTION}]


class ChatTemplateCapabilities(NamedTuple):
    """Each flag from `first_system` on says whether the template renders that arrangement."""

    gives_tokens: bool  # An encoder that returns tokens needs no `SpecialTokenEscaper`.
    efforts: tuple[str, ...]  # the values of `reasoning_effort` that it knows
    effort_switches: tuple[str, ...]  # Nemotron reads `low_effort: true` and the like
    takes_reasoning: bool  # Mistral's encoders for models that do not think refuse it
    first_system: bool
    later_system: bool
    repeated_roles: bool
    assistant_first: bool  # the assistant before any user, or no user at all
    assistant_last: bool
    lists_tools: bool
    calls: bool
    results: bool
    parallel_calls: bool
    content_with_calls: bool
    content_or_reasoning: bool  # either of the two beside a call, but not both
    user_after_results: bool


@contextmanager
def quietly() -> Iterator[None]:
    """Silences vLLM, which logs each conversation that a template refuses."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def probe_capabilities(renderer: Renderer) -> ChatTemplateCapabilities:
    """As a side effect, it sets the renderer's workarounds."""
    probe = _Probe(renderer)
    writes = probe.writes
    _choose_workarounds(renderer, probe)
    calls = writes("user call result")
    return ChatTemplateCapabilities(
        gives_tokens=probe.gives_tokens(),
        efforts=probe.efforts(),
        effort_switches=probe.effort_switches(),
        takes_reasoning=bool(probe.text("user reasoning+assistant user", [])),
        first_system=writes("system user"),
        later_system=writes("system system user assistant system user system", opens=True)
        and writes("user system user")
        and (not calls or writes("user call result system", opens=True)),
        repeated_roles=writes("user user assistant assistant user")
        and (not calls or writes("user assistant call result")),
        assistant_first=writes("assistant user")
        and writes("system")
        and (not calls or writes("call result assistant user")),
        assistant_last=writes("user assistant", opens=True),
        lists_tools=_NAME in probe.text("user", _TOOLS),
        calls=calls,
        results=calls or writes("user assistant result"),
        parallel_calls=writes("user call+call result result"),
        content_with_calls=writes(
            "user assistant+call result assistant+call result assistant user"
        ),
        content_or_reasoning=writes("user reasoning+call result")
        and not probe.text("user reasoning+assistant+call result", _TOOLS),
        user_after_results=writes("user call result user"),
    )


def _choose_workarounds(renderer: Renderer, probe: "_Probe") -> None:
    """Takes the fewest with which the template writes calls, or else at least an answer."""

    def writes(outline: str, workarounds: Workarounds) -> bool:
        renderer.workarounds = workarounds
        return probe.writes(outline)

    options = [Workarounds(*flags) for flags in sorted(product([False, True], repeat=3), key=sum)]
    outlines = "user call result", "user assistant user"
    working = (each for outline in outlines for each in options if writes(outline, each))
    renderer.workarounds = next(working, Workarounds())
    prompts = probe.text("user assistant user", []) + probe.text("user assistant+call result", [])
    prints_parts = bool(_PRINTED_PART.search(prompts))
    renderer.workarounds = renderer.workarounds._replace(content_as_text=prints_parts)


class _Probe:
    """Renders outlines such as "user assistant+call result": a word for each message or part."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._opening = _WORD.split(self.text("user", []))[-1]  # the generation prompt

    def text(self, outline: str, tools: list[Message], **variables: Any) -> str:
        """Returns the prompt, or "" if the template refuses the conversation."""
        try:
            return self._renderer.text(_conversation(outline), tools, **variables)
        except REFUSALS:
            return ""

    def writes(self, outline: str, opens: bool = False) -> bool:
        """Whether every message is rendered. With `opens`, the generation prompt must be too."""
        text = self.text(outline, _TOOLS if "call" in outline else [])
        words = [f"probe{number}" for number in range(len(re.findall(r"\w+", outline)))]
        return _WORD.findall(text) == words and (not opens or text.endswith(self._opening))

    def gives_tokens(self) -> bool:
        try:
            return "prompt_token_ids" in self._renderer.render(_conversation("user"), [])
        except REFUSALS:  # a base model, with no template
            return False

    def efforts(self) -> tuple[str, ...]:
        if "unheard" in self.text("user", [], reasoning_effort="unheard"):
            return _USUAL_EFFORTS  # The template would print any word.
        return tuple(each for each in EFFORTS if self.text("user", [], reasoning_effort=each))

    def effort_switches(self) -> tuple[str, ...]:
        def text(effort: str, is_on: bool) -> str:
            return self.text("user", [], **{f"{effort}_effort": is_on})

        return tuple(each for each in _USUAL_EFFORTS if text(each, True) != text(each, False))


def _conversation(outline: str) -> list[Message]:
    numbers, messages = count(), []
    unanswered: list[str] = []
    for kinds in outline.split():
        message: Message = {"role": "assistant", "content": ""}
        for kind in kinds.split("+"):
            number = next(numbers)
            word, call_id = f"probe{number}", f"call{number:05}"  # Mistral wants nine characters
            if kind == "call":
                function = {"name": _NAME, "arguments": json.dumps({"x": word})}
                call = {"id": call_id, "type": "function", "function": function}
                message.setdefault("tool_calls", []).append(call)
                unanswered.append(call_id)
            elif kind == "result":
                answered = unanswered.pop(0) if unanswered else call_id
                message = {"role": "tool", "content": word, "tool_call_id": answered}
                message["name"] = _NAME
            elif kind == "reasoning":
                message["reasoning"] = word
            else:
                message |= {"role": kind, "content": word}
        messages.append(message)
    return messages
