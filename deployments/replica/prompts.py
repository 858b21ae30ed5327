"""From a request's messages or text to token ids that fit the context."""

import asyncio
import inspect
import re
import secrets
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase
from vllm.exceptions import VLLMClientError
from vllm.renderers import ChatParams
from vllm.renderers.hf import resolve_chat_template

from deployments.config import ModelSettings
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.requests import Chat, Generation, ReplicaRequest
from deployments.replica import messages as rewriting
from deployments.replica.families import family_of
from processors.errors import shorten
from processors.tokens.vocabulary import Vocabulary

SCHEMA_SHARE = 0.25  # of the context, under `schema_in_prompt: auto`
LONG_TEXT = 4096  # characters; longer text is tokenized on a thread


class Prompt(NamedTuple):
    tokens: list[int]
    ending: str = ""  # of a rendered chat, which shows whether the model is thinking
    shows_schema: bool = False


class Prompter:
    def __init__(
        self, renderer: Any, model_config: Any, vocabulary: Vocabulary, settings: ModelSettings
    ) -> None:
        self._renderer, self._tokenizer, self._settings = (
            renderer,
            renderer.get_tokenizer(),
            settings,
        )
        self._context: int = model_config.max_model_len
        self._known_tokens = min(model_config.get_vocab_size(), len(self._tokenizer))
        self._longest_text = self._context * max(
            len(vocabulary.text(t)) for t in range(vocabulary.size)
        )
        template = resolve_chat_template(
            self._tokenizer, settings.chat_template, [{}], model_config=model_config
        )
        self.family = family_of(settings, template or "", self._probe)
        # A control token's name in a client's text gets this seam, and is tokenized in halves.
        self._seam = secrets.token_hex(16)
        names = [name for name in vocabulary.controls.values() if len(name) > 1]
        self._controls = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._reserved = {
            *inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters,
            *self._tokenizer.SPECIAL_TOKENS_ATTRIBUTES,
            *("messages", "model_config", "tokenizer"),
        }

    async def prompts(self, request: ReplicaRequest, schema: str | None) -> list[Prompt]:
        generation = request.generation
        self._check_ids(generation.sampling.logit_bias, "logit_bias")
        self._check_ids(generation.sampling.stop_token_ids, "stop_token_ids")
        if isinstance(generation.prompts, Chat):
            return [await self._chat(generation.prompts, request, schema)]
        prompts = []
        for given in generation.prompts:
            tokens = (
                await self._encode(given, "prompt", is_raw=True)
                if isinstance(given, str)
                else given
            )
            self._check_ids(tokens, "prompt")
            if not tokens:
                raise field_error("invalid_value", "prompt", "it has no tokens")
            prompts.append(Prompt(tokens))
        return prompts

    def budget(self, generation: Generation, prompt: Prompt) -> int:
        used, asked = len(prompt.tokens), generation.max_tokens
        if not self._fits(generation, prompt):
            param = generation.prompt_param if used >= self._context else generation.budget_param
            rule = (
                f"the prompt's {used} tokens and {asked or 1} for the reply "
                f"exceed the context of {self._context}"
            )
            raise field_error("context_length_exceeded", param, rule)
        budget = asked or min(self._context - used, self._settings.default_max_tokens)
        if (least := generation.sampling.min_tokens) > budget:
            raise field_error(
                "invalid_value", "min_tokens", f"{least} exceeds the budget of {budget}"
            )
        return budget

    def _probe(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> str:
        arguments = {"add_generation_prompt": True, "tokenize": False, "tools": tools}
        params = ChatParams(self._settings.chat_template, chat_template_kwargs=arguments)
        return self._renderer.render_messages(messages, params)[1]["prompt"]

    def _fits(self, generation: Generation, prompt: Prompt) -> bool:
        return len(prompt.tokens) + (generation.max_tokens or 1) <= self._context

    def _check_ids(self, tokens: Any, param: str) -> None:
        if (highest := max(tokens, default=0)) >= self._known_tokens:
            rule = f"token ids run from 0 to {self._known_tokens - 1}; got {shorten(str(highest))}"
            raise field_error(
                "invalid_token_id" if param == "prompt" else "invalid_value", param, rule
            )

    async def _chat(self, chat: Chat, request: ReplicaRequest, schema: str | None) -> Prompt:
        param = request.generation.prompt_param
        if schema is None or not request.schema_in_prompt:
            return await self._render(chat, None, param)
        if request.schema_in_prompt is True:
            return await self._render(chat, schema, param)
        if len(schema) <= self._longest_text * SCHEMA_SHARE:
            size = len(await self._encode(schema, param))
            if size <= self._context * SCHEMA_SHARE:
                shown = await self._render(chat, schema, param)
                if self._fits(request.generation, shown):
                    return shown
        return await self._render(chat, None, param)

    async def _render(self, chat: Chat, schema: str | None, param: str) -> Prompt:
        if reserved := sorted(self._reserved & chat.template_arguments.keys()):
            rule = "it is not a variable that a client may set"
            raise field_error("invalid_value", f"chat_template_kwargs.{reserved[0]}", rule)
        messages, tools = self._defuse(chat.messages), self._defuse(chat.tools)
        if not self.family.has_template:
            messages = rewriting.flattened(messages, self.family)
            if tools:
                messages = rewriting.with_preamble(
                    messages, rewriting.tools_preamble(tools, self.family)
                )
            tools = []
        elif self.family.call_id:
            messages = rewriting.with_own_ids(messages, self.family.call_id)
        if schema is not None:
            messages = rewriting.with_schema(messages, self._defuse(schema))
        arguments = self._defuse(chat.template_arguments) | {
            "add_generation_prompt": True,
            "tokenize": False,
        }
        arguments |= {"tools": tools} if tools else {}
        try:
            _, rendered = await self._renderer.render_messages_async(
                messages, ChatParams(self._settings.chat_template, chat_template_kwargs=arguments)
            )
        except (VLLMClientError, ValueError) as error:
            reason = shorten(str(error).replace(self._seam, ""))
            raise field_error(
                "invalid_value", param, f"the chat template refuses it: {reason}"
            ) from None
        text = rendered["prompt"]
        return Prompt(await self._encode(text, param), text[-200:], schema is not None)

    def _defuse(self, value: Any) -> Any:
        """So that no text of a client's becomes a control token, and opens a turn, say."""
        if isinstance(value, str):
            return self._controls.sub(lambda name: name[0][0] + self._seam + name[0][1:], value)
        if isinstance(value, dict):
            return {self._defuse(key): self._defuse(each) for key, each in value.items()}
        return list(map(self._defuse, value)) if isinstance(value, list) else value

    async def _encode(self, text: str, param: str, is_raw: bool = False) -> list[int]:
        pieces = text.split(self._seam)
        if (size := sum(map(len, pieces))) > self._longest_text:
            message = (
                f"'{param}': {size} characters cannot fit the context of {self._context} tokens."
            )
            raise ApiError("context_length_exceeded", message, param)

        def encode() -> list[int]:
            return [
                t
                for piece in pieces
                for t in self._tokenizer.encode(piece, add_special_tokens=is_raw, verbose=False)
            ]

        return await asyncio.to_thread(encode) if size > LONG_TEXT else encode()
