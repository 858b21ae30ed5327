"""Turns a request's messages or text into token ids, and fits them to the context."""

import asyncio
import pickle
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from vllm.inputs import tokens_input

from deployments.config import ModelSettings
from deployments.protocol.errors import Code, field_error
from deployments.protocol.requests import Chat, GenerateRequest, PromptRequest, ShownSchema
from deployments.replica.input.chat.encoder import ChatEncoder
from deployments.replica.input.images import ImageProcessor
from deployments.replica.input.render_limit import limited_rendering
from deployments.replica.offload import offload, offload_if
from deployments.support.sized_cache import SizedCache
from processors.errors import shorten
from processors.tokens.vocabulary import Vocabulary

SCHEMA_SHARE = 0.25  # the most of the context that `schema_in_prompt: auto` spends
REPLY_SHARE = 0.25  # the most of the context that truncation keeps for a reply with no budget
LONG_TEXT_CHARS = 4096  # A longer request is tokenized on a thread.
ENDING_TOKENS = 64  # how much of a prompt's end is read to see whether thinking is open
CUT_MARGIN_TOKENS = 64  # The tokens next to a cut may differ from those of the whole text.
CHARACTERS_PER_TOKEN = 8  # a first guess at how much text a truncated prompt needs


class Prompt(NamedTuple):
    input: dict[str, Any]  # for vLLM's engine: tokens, and images if there are any
    ending: str = ""  # the end of a rendered chat, which shows whether thinking is open
    shows_schema: bool = False
    prefill: tuple[int, ...] = ()  # The client counts it as prompt, and the engine as reply.

    @property
    def tokens(self) -> list[int]:
        return self.input["prompt_token_ids"]


class InputProcessor:
    def __init__(self, renderer: Any, vocabulary: Vocabulary, settings: ModelSettings) -> None:
        """`renderer` is vLLM's."""
        self.tokenizer, self._vocabulary = renderer.get_tokenizer(), vocabulary
        self._chat_encoder = ChatEncoder(renderer, vocabulary, settings)
        self._images = ImageProcessor(renderer, vocabulary)
        self.family = self._chat_encoder.family
        self.reads_images = self._images.max_images > 0
        self.hides_schema_beside_images = False  # see `copy_check.py`
        self.context: int = renderer.model_config.max_model_len
        self._default_budget = settings.default_max_tokens
        self._known_tokens = min(renderer.model_config.get_vocab_size(), len(self.tokenizer))
        longest_token = max(len(vocabulary.text(token)) for token in range(vocabulary.size))
        self._max_characters = self.context * longest_token
        self._schema_tokens: SizedCache[str, int] = SizedCache(4 << 20)

    async def prompts(self, request: PromptRequest) -> list[Prompt]:
        """Builds the request's prompts. They may exceed the context, which `budget` checks."""
        generation = request.generation
        if isinstance(generation.prompts, Chat):
            return [await self._chat(generation.prompts, request)]
        is_long = sum(map(len, generation.prompts)) > LONG_TEXT_CHARS
        return [
            await offload_if(is_long, partial(self._raw, given, generation))
            for given in generation.prompts
        ]

    def budget(self, generation: GenerateRequest, prompt: Prompt) -> int:
        used, needed = len(prompt.tokens) + len(prompt.prefill), _least_budget(generation)
        if used + needed > self.context:
            param = generation.prompt_param if used >= self.context else generation.budget_param
            rule = (
                f"the prompt's {used} tokens and {needed} for the reply "
                f"exceed the context of {self.context}"
            )
            raise field_error("context_length_exceeded", param, rule)
        budget = min(self.context - used, generation.max_tokens or self._default_budget)
        if (least := generation.sampling.min_tokens) > budget:
            rule = f"{least} exceeds the budget of {budget}"
            raise field_error("invalid_value", "min_tokens", rule)
        return budget

    def check_ids(self, tokens: Iterable[int], param: str) -> None:
        if (highest := max(tokens, default=0)) >= self._known_tokens:
            rule = f"token ids run from 0 to {self._known_tokens - 1}; got {shorten(str(highest))}"
            code: Code = "invalid_token_id" if param == "prompt" else "invalid_value"
            raise field_error(code, param, rule)

    def _raw(self, given: str | list[int], generation: GenerateRequest) -> Prompt:
        if isinstance(given, str):
            adds = generation.add_special_tokens is not False
            encode = partial(self.tokenizer.encode, add_special_tokens=adds)
            given = self._tokens(given, len(given), encode, generation, self._limit(generation))
        self.check_ids(given, "prompt")
        return Prompt(tokens_input(self._truncated(given, generation)))

    async def _chat(self, chat: Chat, request: PromptRequest) -> Prompt:
        generation, schema = request.generation, request.schema
        self._images.check_count(chat.images)
        if schema is None or request.schema_in_prompt is False:
            return await self._render(chat, None, generation)
        if request.schema_in_prompt is True:
            return await self._render(chat, schema, generation)
        would_mislead = self.hides_schema_beside_images and bool(chat.images)
        if not would_mislead and await self._is_small(schema.text):
            prompt = await self._render(chat, schema, generation)
            fits = len(prompt.tokens) + _least_budget(generation) <= self.context
            if fits and prompt.shows_schema:
                return prompt
        return await self._render(chat, None, generation)

    async def _is_small(self, schema: str) -> bool:
        if len(schema) > self._max_characters * SCHEMA_SHARE:
            return False
        if (tokens := self._schema_tokens.get(schema)) is None:
            encode = partial(self.tokenizer.encode, schema, add_special_tokens=False)
            tokens = len(await offload_if(len(schema) > LONG_TEXT_CHARS, encode))
            self._schema_tokens.put(schema, tokens, len(schema) + 200)
        return tokens <= self.context * SCHEMA_SHARE

    async def _render(
        self, chat: Chat, schema: ShownSchema | None, generation: GenerateRequest
    ) -> Prompt:
        write = partial(self._write, chat, schema, generation)
        if _renders_quickly(chat, schema):
            tokens, pixels = write(nullcontext())
        else:
            task = asyncio.current_task()
            assert task
            time_limit = limited_rendering(task.cancelling, generation.prompt_param)
            tokens, pixels = await offload(partial(write, time_limit))
        if pixels:
            limit = self._limit(generation)
            kept = await self._images.expanded(tokens, pixels, chat.images, generation, limit)
            is_cut = len(kept["prompt_token_ids"]) == limit
        else:
            kept = tokens_input(self._truncated(tokens, generation))
            is_cut = len(kept["prompt_token_ids"]) < len(tokens)
        ending = self._vocabulary.decode(kept["prompt_token_ids"][-ENDING_TOKENS:])
        return Prompt(kept, ending, shows_schema=schema is not None and not is_cut)

    def _write(
        self,
        chat: Chat,
        schema: ShownSchema | None,
        generation: GenerateRequest,
        time_limit: AbstractContextManager[None],
    ) -> tuple[list[int], Any]:
        """Renders and tokenizes a chat, and decodes its images. It blocks the calling thread."""
        with self._images.naming_the_broken(chat.images), time_limit:
            prompt, pixels = self._chat_encoder.write(chat, schema, generation.prompt_param)
        if not isinstance(prompt, str):
            return prompt, pixels
        encode = partial(
            self._chat_encoder.tokens, add_special_tokens=bool(generation.add_special_tokens)
        )
        limit = None if pixels else self._limit(generation)  # vLLM needs every image's placeholder.
        return self._tokens(
            prompt, len(self._chat_encoder.plain(prompt)), encode, generation, limit
        ), pixels

    def _tokens(
        self,
        text: str,
        characters: int,
        encode: Callable[[str], list[int]],
        generation: GenerateRequest,
        limit: int | None,
    ) -> list[int]:
        """Tokenizes the text. Under a `limit`, only enough of the end that is kept is tokenized."""
        if characters > self._max_characters and not (limit and limit <= self.context):
            rule = f"{characters} characters cannot fit the context of {self.context} tokens"
            raise field_error("context_length_exceeded", generation.prompt_param, rule)
        if limit:
            size = (limit + CUT_MARGIN_TOKENS) * CHARACTERS_PER_TOKEN
            while size < len(text):
                part = text[-size:] if generation.truncation_side == "left" else text[:size]
                if len(tokens := encode(part)) >= limit + CUT_MARGIN_TOKENS:
                    return tokens
                size *= 2
        return encode(text)

    def _limit(self, generation: GenerateRequest) -> int | None:
        """Returns how many of a prompt's tokens truncation keeps, or None for all."""
        if generation.truncate_prompt_tokens != -1:
            return generation.truncate_prompt_tokens
        room = generation.max_tokens or self._default_budget
        if generation.budget_may_shrink or not generation.max_tokens:
            room = min(room, int(self.context * REPLY_SHARE))
        return self.context - room if room < self.context else None

    def _truncated(self, tokens: list[int], generation: GenerateRequest) -> list[int]:
        if not tokens:
            raise field_error("invalid_value", generation.prompt_param, "it has no tokens")
        limit = self._limit(generation) or len(tokens)
        return tokens[-limit:] if generation.truncation_side == "left" else tokens[:limit]


def _renders_quickly(chat: Chat, schema: ShownSchema | None) -> bool:
    """Whether rendering the chat on the event loop costs less than a trip to a thread.

    A template may loop on a variable, or recurse into a tool or a call, so those need a time limit.
    """
    if chat.images or chat.tools or any(each.get("tool_calls") for each in chat.messages):
        return False
    if any(type(each) is not bool for each in chat.template_arguments.values()):
        return False
    return len(pickle.dumps(chat)) + len(schema.text if schema else "") <= LONG_TEXT_CHARS


def _least_budget(generation: GenerateRequest) -> int:
    return 1 if generation.budget_may_shrink else generation.max_tokens or 1
