"""vLLM's renderer for the model: a Jinja template, or an encoder such as DeepSeek's."""

import base64
import json
from typing import Any, NamedTuple

from vllm.exceptions import VLLMClientError
from vllm.renderers import ChatParams
from vllm.renderers.chat_utils import parse_chat_messages
from vllm.renderers.hf import (
    HfRenderer,
    resolve_chat_template,
    resolve_chat_template_content_format,
    safe_apply_chat_template,
)
from vllm.utils.mistral import is_mistral_tokenizer

from deployments.protocol.content import Image, Message
from processors.tokens.vocabulary import Vocabulary

# What a template or an encoder raises at a conversation that it cannot write.
REFUSALS = (VLLMClientError, ValueError, TypeError, LookupError, AttributeError, AssertionError)

Rendered = dict[str, Any]  # `prompt` or `prompt_token_ids`, and `multi_modal_data` for images


class Workarounds(NamedTuple):
    """Changes to the messages that vLLM would give a template, for one that fails on those."""

    empty_text_beside_calls: bool = False  # It cannot write calls that come with no content.
    arguments_as_text: bool = False  # It cannot write arguments that are a mapping.
    empty_reasoning: bool = False  # It refuses an assistant's message with no `reasoning`.
    content_as_text: bool = False  # It would print a list of parts as Python does.


class Renderer:
    def __init__(self, vllm_renderer: Any, template: str | None, vocabulary: Vocabulary) -> None:
        """`template` is the config's, in place of the tokenizer's."""
        self._vllm, self._given, self._vocabulary = vllm_renderer, template, vocabulary
        self._tokenizer, self._config = vllm_renderer.get_tokenizer(), vllm_renderer.model_config
        self._is_jinja = isinstance(vllm_renderer, HfRenderer)
        if template and not self._is_jinja:
            raise ValueError(
                f"chat_template is set, but {type(vllm_renderer).__name__} reads no template. "
                "Set the engine's tokenizer_mode to 'hf' as well"
            )
        self.workarounds = Workarounds()

    @property
    def template(self) -> str:
        """The source of the Jinja template, or "" for an encoder."""
        if not self._is_jinja:
            return ""
        config = self._config
        return resolve_chat_template(self._tokenizer, self._given, [{}], model_config=config) or ""

    def render(self, messages: list[Message], tools: list[Message], **variables: Any) -> Rendered:
        """Renders a conversation, which is slow if it has images. Raises one of `REFUSALS`."""
        variables = {"add_generation_prompt": True} | variables
        variables |= {"tools": tools} if tools else {}
        messages = [_for_vllm(message, self.workarounds) for message in messages]
        if self._is_jinja:
            return self._by_template(messages, variables)
        # The text that Mistral's encoder returns is for display, and cannot be tokenized again.
        variables["tokenize"] = is_mistral_tokenizer(self._tokenizer)
        return self._vllm.render_messages(messages, ChatParams(chat_template_kwargs=variables))[1]

    def text(self, messages: list[Message], tools: list[Message], **variables: Any) -> str:
        rendered = self.render(messages, tools, **variables)
        if "prompt_token_ids" in rendered:
            return self._vocabulary.decode(rendered["prompt_token_ids"])
        return rendered["prompt"]

    def _by_template(self, messages: list[Message], variables: dict[str, Any]) -> Rendered:
        """Runs `HfRenderer`'s two steps, and between them adds fields that the first would drop."""
        tokenizer, config = self._tokenizer, self._config
        content_format = resolve_chat_template_content_format(
            self._given, variables.get("tools"), "auto", tokenizer, model_config=config
        )
        conversation, images, _ = parse_chat_messages(messages, config, content_format)
        for message in conversation:
            if self.workarounds.content_as_text and _is_all_text(content := message["content"]):
                message["content"] = "\n".join(part["text"] for part in content)
            if "reasoning" in message:
                message["thinking"] = message["reasoning"]
            if self.workarounds.arguments_as_text:
                for function in (call["function"] for call in message.get("tool_calls", ())):
                    function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        text = safe_apply_chat_template(
            config, tokenizer, conversation, chat_template=self._given, tokenize=False, **variables
        )
        return {"prompt": text, "multi_modal_data": images}


def _is_all_text(content: Any) -> bool:
    return isinstance(content, list) and all(part["type"] == "text" for part in content)


def _for_vllm(message: Message, workarounds: Workarounds) -> Message:
    """Converts a message to vLLM's shape. Calls are copied, as vLLM decodes them in place."""
    if calls := message.get("tool_calls"):
        message = message | {"tool_calls": [c | {"function": dict(c["function"])} for c in calls]}
        if not (message["content"] or workarounds.empty_text_beside_calls):
            message["content"] = None  # as OpenAI's clients send it
    if workarounds.empty_reasoning and message["role"] == "assistant":
        message = {"reasoning": ""} | message
    if isinstance(message.get("content"), list):
        message = message | {"content": list(map(_part, message["content"]))}
    return message


def _part(part: str | Image) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    assert isinstance(part.source, bytes), "vLLM is never given a URL to fetch"
    url = f"data:image/any;base64,{base64.b64encode(part.source).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
