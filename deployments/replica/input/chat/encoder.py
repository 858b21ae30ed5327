"""A chat's way to its tokens: seams, our preambles, places for its messages, and the renderer."""

import inspect
import json
import secrets
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase

from deployments.config import ModelSettings
from deployments.protocol.errors import field_error
from deployments.protocol.requests import Chat
from deployments.replica.family_detection import family_of
from deployments.replica.input.chat.capabilities import EFFORTS, habits_of, quietly
from deployments.replica.input.chat.normalization import arranged
from deployments.replica.input.chat.preambles import (
    Message,
    decoded_arguments,
    together,
    with_schema,
    with_tools,
)
from deployments.replica.input.chat.renderer import REFUSALS, Renderer
from deployments.replica.input.chat.special_tokens import SpecialTokenEscaper
from processors.errors import shorten
from processors.tokens.vocabulary import Vocabulary

_RESERVED = {
    *inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters,
    *PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES,
    *("messages", "model_config", "tokenizer", "return_dict"),
} - {"documents"}


class Written(NamedTuple):
    prompt: str | list[int]  # text with seams in it, or an encoder's own tokens
    images: Any  # vLLM's `multi_modal_data`


class ChatEncoder:
    """Its methods block."""

    def __init__(self, vllm_renderer: Any, vocabulary: Vocabulary, settings: ModelSettings) -> None:
        self._renderer = renderer = Renderer(vllm_renderer, settings.chat_template, vocabulary)
        self._tokenizer = vllm_renderer.get_tokenizer()
        self._seams = SpecialTokenEscaper(vocabulary)
        self._reserved = _RESERVED | set(getattr(self._tokenizer, "special_tokens_map", ()))
        with quietly():
            self._habits = habits_of(renderer)
        self.family = family_of(settings, renderer.template, renderer.text)

    def write(self, chat: Chat, schema: str | None, param: str) -> Written:
        is_empty = chat.messages[-1]["role"] == "assistant" and chat.messages[-1]["content"] == ""
        if chat.continue_final_message and is_empty and self._habits.gives_tokens:
            # Mistral's encoder refuses an empty message. Continuing one is opening a turn.
            _check_continuable(chat.messages[-1])
            earlier = chat.messages[:-1]
            chat = replace(
                chat, messages=earlier, continue_final_message=False, add_generation_prompt=True
            )
        variables, habits = self._variables(chat), self._habits
        messages, tools = list(map(self._message, chat.messages)), list(map(self._tool, chat.tools))
        if tools and not (self.family.has_template and habits.lists_tools):
            messages, tools = with_tools(messages, tools, self.family), []
        if schema is not None:
            messages = with_schema(messages, self._own(schema))
        messages = arranged(messages, habits, self.family, variables["add_generation_prompt"])
        end = secrets.token_hex(16)  # the prompt is cut here, to leave the last message open
        if chat.continue_final_message:
            _check_continuable(chat.messages[-1])
            if habits.gives_tokens:
                variables["continue_final_message"] = True
            else:
                content = together(messages[-1]["content"], end, separator="")
                messages[-1] = messages[-1] | {"content": content}
        try:
            rendered = self._renderer.render(messages, tools, **variables)
        except REFUSALS as error:
            reason = shorten(self._seams.removed(str(error)).replace(end, ""))
            rule = f"the chat template refuses it: {reason}"
            raise field_error("invalid_value", param, rule) from None
        prompt = rendered.get("prompt_token_ids") or rendered["prompt"].partition(end)[0]
        return Written(prompt, rendered.get("multi_modal_data"))

    def plain(self, text: str) -> str:
        """A `Written` prompt without its seams."""
        return self._seams.removed(text)

    def tokens(self, text: str, add_special_tokens: bool = False) -> list[int]:
        """Of a `Written` prompt."""
        encode = self._tokenizer.encode
        start = encode("", add_special_tokens=True) if add_special_tokens else []
        return start + self._seams.tokens(text, partial(encode, add_special_tokens=False))

    def _own(self, value: Any) -> Any:
        """A client's text, or JSON."""
        return value if self._habits.gives_tokens else self._seams.sewn(value)

    def _message(self, given: Message) -> Message:
        message = {key: self._own(value) for key, value in given.items() if key != "tool_calls"}
        message["role"] = given["role"]
        if not self._habits.takes_reasoning:
            message.pop("reasoning", None)
        if given["role"] == "assistant" and given.get("tool_calls"):
            message["tool_calls"] = list(map(self._call, given["tool_calls"]))
        return message

    def _tool(self, given: Message) -> Message:
        """Its own keys are ours, and a template looks them up."""
        return given | {"function": {k: self._own(each) for k, each in given["function"].items()}}

    def _call(self, given: Message) -> Message:
        """Its arguments get their seams when decoded: `\\u003c` may start a name too."""
        function = given["function"]
        arguments = self._own(decoded_arguments(function["arguments"]))
        return given | {
            "id": self._own(given["id"]),
            "function": {
                "name": self._own(function["name"]),
                "arguments": json.dumps(arguments, ensure_ascii=False),
            },
        }

    def _variables(self, chat: Chat) -> dict[str, Any]:
        if reserved := sorted(self._reserved & chat.template_arguments.keys()):
            rule = "it is not a variable that a client may set"
            raise field_error("invalid_value", f"chat_template_kwargs.{reserved[0]}", rule)
        opens_turn = chat.add_generation_prompt and not chat.continue_final_message
        variables: dict[str, Any] = {"add_generation_prompt": opens_turn}
        if chat.effort and self._habits.efforts:
            variables["reasoning_effort"] = _nearest(chat.effort, self._habits.efforts)
        if chat.effort:
            enough = EFFORTS[EFFORTS.index(chat.effort) :] if chat.effort != "none" else ()
            switches = [each for each in self._habits.effort_switches if each in enough]
            variables |= {f"{each}_effort": True for each in switches[:1]}
        return variables | {key: self._own(each) for key, each in chat.template_arguments.items()}


def _nearest(effort: str, known: tuple[str, ...]) -> str:
    """Of two that are as near, the greater. A little thinking is not none."""
    thinking = [each for each in known if each != "none" or effort == "none"] or list(known)
    return min(
        reversed(thinking), key=lambda each: abs(EFFORTS.index(each) - EFFORTS.index(effort))
    )


def _check_continuable(last: Message) -> None:
    if last["role"] != "assistant" or last.get("tool_calls") or isinstance(last["content"], list):
        rule = "the last message must be the assistant's, and hold only text"
        raise field_error("invalid_value", "continue_final_message", rule)
