"""Encodes a chat: escapes the client's text, adds our preambles, normalises it and renders it."""

import inspect
import json
import secrets
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase

from deployments.config import ModelSettings
from deployments.protocol.content import Message
from deployments.protocol.errors import field_error
from deployments.protocol.requests import Chat, ShownSchema
from deployments.replica.input.chat.capabilities import EFFORTS, probe_capabilities, quietly
from deployments.replica.input.chat.normalization import normalize_messages
from deployments.replica.input.chat.preambles import (
    decoded_arguments,
    together,
    with_schema,
    with_tools,
)
from deployments.replica.input.chat.renderer import REFUSALS, Renderer
from deployments.replica.input.chat.special_tokens import SpecialTokenEscaper
from deployments.replica.input.syntax.detection import detect_family
from processors.errors import shorten
from processors.tokens.vocabulary import Vocabulary

_RESERVED = {
    *inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters,
    *PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES,
    *("messages", "model_config", "tokenizer", "return_dict"),
} - {"documents"}


class RenderedPrompt(NamedTuple):
    prompt: str | list[int]  # text with the escaper's sentinels, or an encoder's tokens
    images: Any  # vLLM's `multi_modal_data`


class ChatEncoder:
    """Encodes chats for one model. Its methods block the calling thread."""

    def __init__(self, vllm_renderer: Any, vocabulary: Vocabulary, settings: ModelSettings) -> None:
        self._renderer = renderer = Renderer(vllm_renderer, settings.chat_template, vocabulary)
        self._tokenizer = vllm_renderer.get_tokenizer()
        self._escaper = SpecialTokenEscaper(vocabulary)
        self._reserved = _RESERVED | set(getattr(self._tokenizer, "special_tokens_map", ()))
        with quietly():
            self._capabilities = probe_capabilities(renderer)
        self.family = detect_family(settings, renderer.template, renderer.text, vocabulary)

    def write(self, chat: Chat, schema: ShownSchema | None, param: str) -> RenderedPrompt:
        is_empty = chat.messages[-1]["role"] == "assistant" and chat.messages[-1]["content"] == ""
        if chat.continue_final_message and is_empty and self._capabilities.gives_tokens:
            # Mistral's encoder refuses an empty message. Continuing one is opening a turn.
            _check_continuable(chat.messages[-1])
            earlier = chat.messages[:-1]
            chat = replace(
                chat, messages=earlier, continue_final_message=False, add_generation_prompt=True
            )
        variables, capabilities = self._variables(chat), self._capabilities
        messages, tools = list(map(self._message, chat.messages)), list(map(self._tool, chat.tools))
        if tools and not (self.family.has_template and capabilities.lists_tools):
            messages, tools = with_tools(messages, tools, self.family), []
        if schema is not None:
            messages = with_schema(messages, schema._replace(text=self._escaped(schema.text)))
        messages = normalize_messages(
            messages, capabilities, self.family, variables["add_generation_prompt"]
        )
        end = secrets.token_hex(16)  # The prompt is cut here, to leave the last message open.
        if chat.continue_final_message:
            _check_continuable(chat.messages[-1])
            if capabilities.gives_tokens:
                variables["continue_final_message"] = True
            else:
                content = together(messages[-1]["content"], end, separator="")
                messages[-1] = messages[-1] | {"content": content}
        try:
            rendered = self._renderer.render(messages, tools, **variables)
        except REFUSALS as error:
            reason = shorten(self._escaper.removed(str(error)).replace(end, ""))
            rule = f"the chat template refuses it: {reason}"
            raise field_error("invalid_value", param, rule) from None
        prompt = rendered.get("prompt_token_ids") or rendered["prompt"].partition(end)[0]
        return RenderedPrompt(prompt, rendered.get("multi_modal_data"))

    def plain(self, text: str) -> str:
        """Returns a rendered prompt's text without the sentinels."""
        return self._escaper.removed(text)

    def tokens(self, text: str, add_special_tokens: bool = False) -> list[int]:
        """Tokenizes a rendered prompt's text."""
        encode = self._tokenizer.encode
        start = encode("", add_special_tokens=True) if add_special_tokens else []
        return start + self._escaper.tokens(text, partial(encode, add_special_tokens=False))

    def _escaped(self, value: Any) -> Any:
        """Escapes a client's text or JSON, so that no control token comes of it."""
        return value if self._capabilities.gives_tokens else self._escaper.escape(value)

    def _message(self, given: Message) -> Message:
        message = {key: self._escaped(value) for key, value in given.items() if key != "tool_calls"}
        message["role"] = given["role"]
        if not self._capabilities.takes_reasoning:
            message.pop("reasoning", None)
        if given["role"] == "assistant" and given.get("tool_calls"):
            message["tool_calls"] = list(map(self._call, given["tool_calls"]))
        return message

    def _tool(self, given: Message) -> Message:
        """Escapes a tool. The keys of `function` are left alone, as templates look them up."""
        return given | {
            "function": {k: self._escaped(each) for k, each in given["function"].items()}
        }

    def _call(self, given: Message) -> Message:
        """Escapes a past call. Arguments are decoded first, as `\\u003c` may start a name."""
        function = given["function"]
        arguments = self._escaped(decoded_arguments(function["arguments"]))
        return given | {
            "id": self._escaped(given["id"]),
            "function": {
                "name": self._escaped(function["name"]),
                "arguments": json.dumps(arguments, ensure_ascii=False),
            },
        }

    def _variables(self, chat: Chat) -> dict[str, Any]:
        if reserved := sorted(self._reserved & chat.template_arguments.keys()):
            rule = "it is not a variable that a client may set"
            raise field_error("invalid_value", f"chat_template_kwargs.{reserved[0]}", rule)
        opens_turn = chat.add_generation_prompt and not chat.continue_final_message
        variables: dict[str, Any] = {"add_generation_prompt": opens_turn}
        if chat.effort and self._capabilities.efforts:
            variables["reasoning_effort"] = _nearest(chat.effort, self._capabilities.efforts)
        if chat.effort:
            enough = EFFORTS[EFFORTS.index(chat.effort) :] if chat.effort != "none" else ()
            switches = [each for each in self._capabilities.effort_switches if each in enough]
            variables |= {f"{each}_effort": True for each in switches[:1]}
        return variables | {
            key: self._escaped(each) for key, each in chat.template_arguments.items()
        }


def _nearest(effort: str, known: tuple[str, ...]) -> str:
    """Returns the closest known effort, the greater in a tie. Only "none" maps to "none"."""
    thinking = [each for each in known if each != "none" or effort == "none"] or list(known)
    return min(
        reversed(thinking), key=lambda each: abs(EFFORTS.index(each) - EFFORTS.index(effort))
    )


def _check_continuable(last: Message) -> None:
    if last["role"] != "assistant" or last.get("tool_calls") or isinstance(last["content"], list):
        rule = "the last message must be the assistant's, and hold only text"
        raise field_error("invalid_value", "continue_final_message", rule)
