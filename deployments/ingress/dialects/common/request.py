"""The base classes of the dialects' requests.

`Request` has the fields of every dialect. `OpenAIFields` adds those of chat completions, text
completions and responses, and `CompletionFields` those of the first two only.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, field_validator

from deployments.ingress.dialects.common.formats import FormatFields, StructuredOutputs
from deployments.ingress.dialects.common.vllm_fields import VllmCompletionFields, VllmFields
from deployments.ingress.reply_size import check_repeated_prompts
from deployments.ingress.stored_responses.client import ResponseStoreClient
from deployments.protocol.content import TextPart
from deployments.protocol.errors import field_error
from deployments.protocol.fields import Items, RequestModel, no_effect, refuse
from deployments.protocol.options import JsonOptions
from deployments.protocol.requests import (
    Chat,
    Format,
    GenerateRequest,
    Sampling,
    Tool,
    ValidatedRequest,
)
from processors.errors import show
from processors.schema.verbatim_keyword import VERBATIM

MAX_CHOICES = 1024  # `n` times the number of prompts
MAX_TOKENS = 2**31 - 1
MAX_STOPS = 64

Stop = Annotated[str, Field(min_length=1, max_length=1000)]
Word = Annotated[str, Field(min_length=1, max_length=200)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Count = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
Budget = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
TopLogprobs = Annotated[int, Field(ge=0, le=20)]


class StreamOptions(RequestModel):
    include_usage: bool = False
    """End the stream with a chunk that has the usage and no choices."""
    continuous_usage_stats: bool = False
    """With `include_usage`, every chunk has the usage so far."""
    include_obfuscation: bool | None = no_effect()


class Request(RequestModel):
    model: str = ""
    """A name from `/v1/models`. By default the first."""
    stream: bool = False
    """Reply with server-sent events."""
    stream_options: StreamOptions | None = None
    """No effect without `stream`."""
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """0 is greedy. Sampling defaults come from the model's generation config."""
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    """Sample from the likeliest tokens that add up to this probability."""
    top_k: Annotated[int, Field(ge=-1, le=MAX_TOKENS)] | None = None
    """Sample from this many tokens. 0 and -1 mean all."""
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    """Drop tokens less likely than this share of the likeliest."""
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = Field(
        None, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    """Above 1, discourages tokens that are in the prompt or the reply."""
    seed: Annotated[int, Field(ge=-(2**63), le=2**63 - 1)] | None = None
    """Choice `i` samples with `seed + i`."""
    json_options: JsonOptions | None = None
    """How constrained text is generated."""
    user: str | None = no_effect()

    async def recall(self, store: ResponseStoreClient) -> int:
        """Loads the stored items that the request names, before `task`. Returns their bytes."""
        return 0

    def task(self, sent_as: dict[str, str]) -> ValidatedRequest:
        """Translates the request. `sent_as` has the name that each aliased field was sent by."""
        raise NotImplementedError

    def unused(self) -> list[str]:
        """Lists the paths of the parts that are left out, for the `x-ignored-fields` header."""
        return []

    def _text_parts(self) -> Iterator[TextPart]:
        """Yields the texts of a conversation, each with its place in the request."""
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        return self.json_options.model_dump(exclude_unset=True) if self.json_options else {}

    def _sampling(self, **more: Any) -> Sampling:
        return Sampling(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
            seed=self.seed,
            **more,
        )

    def _task(
        self, generation: GenerateRequest, format: Format | None, tools: tuple[Tool, ...]
    ) -> ValidatedRequest:
        """Builds the result of `task`, after checking the rules that involve several fields."""
        sampling, prompts = generation.sampling, generation.prompts
        options = self._options()
        if generation.choices > MAX_CHOICES:
            rule = f"a request may have {MAX_CHOICES} choices in all; got {generation.choices}"
            raise field_error("invalid_value", "n", rule)
        if format or any(tool.is_callable for tool in tools):
            for name in ("min_tokens", "ignore_eos"):
                if getattr(sampling, name):
                    rule = "it cannot be used with a constraint or tools, which decide the end"
                    raise field_error("invalid_value", name, rule)
            if sampling.allowed_token_ids:
                rule = "it cannot be used with a constraint or tools, which decide what is allowed"
                raise field_error("invalid_value", "allowed_token_ids", rule)
        if format and generation.echo:
            rule = "it cannot be used with a constraint, which the echoed text would break"
            raise field_error("invalid_value", "echo", rule)
        if options.get("schema_in_prompt") is True and not isinstance(prompts, Chat):
            rule = "a raw prompt is never changed"
            raise field_error("unsupported_parameter", "json_options.schema_in_prompt", rule)
        if options.get("sources") and not isinstance(prompts, Chat):
            raise field_error(
                "invalid_value", "json_options.sources", "a raw prompt has no messages"
            )
        schemas = [format.text if format else "", *(tool.parameters for tool in tools)]
        has_verbatim = isinstance(prompts, Chat) and any(VERBATIM in schema for schema in schemas)
        parts = tuple(self._text_parts()) if has_verbatim else None
        return ValidatedRequest(self.model, generation, format, tools, options, parts)


class OpenAIFields(VllmFields, Request):
    structured_outputs: StructuredOutputs | None = None
    """vLLM's way to set a constraint."""
    stop: Stop | Annotated[Items[Stop], Field(max_length=MAX_STOPS)] | None = None
    """Strings that end prose. They fire neither in a document nor in thinking."""
    stop_token_ids: Annotated[Items[Count], Field(max_length=100)] | None = None
    """Tokens that end prose."""
    frequency_penalty: Penalty = 0
    """Discourages a token by how often the reply has it."""
    presence_penalty: Penalty = 0
    """Discourages a token that the reply has."""
    logit_bias: (
        Annotated[
            dict[str, Annotated[float, Field(ge=-100, le=100)]],
            Field(max_length=1024, fail_fast=True),
        ]
        | None
    ) = None
    """Added to the logits, by token id. It cannot lift a mask."""
    include_stop_str_in_output: bool = False
    """Keep the stop string in the text."""
    skip_special_tokens: bool = True
    """Leave control tokens out of prose."""
    priority: Annotated[int, Field(ge=-(2**63), le=2**63 - 1)] = 0
    """Lower goes first. Any but 0 needs an engine with `scheduling_policy: priority`."""
    cache_salt: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    """Only requests with the same salt and key name share the prefix cache."""
    request_id: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """The reply's `id`, after `chatcmpl-` or `cmpl-` in a completion."""
    ignore_eos: bool = False
    """Go on past end tokens. Refused beside a constraint."""

    @field_validator("logit_bias")
    @classmethod
    def _keyed_by_ids(cls, biases: dict[str, float]) -> dict[str, float]:
        for key in biases:
            if not (key.isascii() and key.isdigit() and len(key) <= 10):
                refuse("invalid_value", f"keys must be token ids; got {show(key)}")
        return biases

    def _options(self) -> dict[str, Any]:
        switches = self.structured_outputs.options() if self.structured_outputs else {}
        return switches | super()._options()

    def _sampling(self, **more: Any) -> Sampling:
        return super()._sampling(
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias={int(token): bias for token, bias in (self.logit_bias or {}).items()},
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ()),
            stop_token_ids=tuple(self.stop_token_ids or ()),
            ignore_eos=self.ignore_eos,
            include_stop_str_in_output=self.include_stop_str_in_output,
            skip_special_tokens=self.skip_special_tokens,
            **more,
        )


class CompletionFields(VllmCompletionFields, FormatFields, OpenAIFields):
    max_tokens: Budget | None = Field(
        None, validation_alias=AliasChoices("n_predict", "max_completion_tokens", "max_tokens")
    )
    """Each choice's budget. By default the rest of the context, under the model's cap."""
    n: Annotated[int, Field(ge=1, le=128)] = 1
    """Choices for each prompt."""
    min_tokens: Count = 0
    """The reply cannot end before so many tokens. Refused beside a constraint."""
    bad_words: Annotated[Items[Word], Field(max_length=1000)] | None = None
    """Words to ban, as the tokenizer spells them, unless a constraint leaves nothing else."""
    allowed_token_ids: Annotated[Items[Count], Field(min_length=1, max_length=2**19)] | None = None
    """The only tokens that the model may write. Refused beside a constraint."""
    add_special_tokens: bool | None = None
    """Whether the tokenizer adds its start token. By default only to a raw prompt."""
    truncate_prompt_tokens: Literal[-1] | Budget | None = None
    """Cut the prompt to so many tokens, or with -1 to what the budget leaves of the context."""
    truncation_side: Literal["left", "right"] = "left"
    """The end at which tokens are dropped."""
    echo: bool = False
    """Start the text with the raw prompt, or with the message that it continues. With `logprobs`, a
    raw prompt's tokens are scored too. Refused beside a constraint."""
    return_token_ids: bool = False
    """Add `prompt_token_ids`, and each choice's `token_ids`."""
    return_tokens_as_token_ids: bool = False
    """In log probabilities, write each token as `token_id:ID`."""

    @property
    def streams_running_usage(self) -> bool:
        options = self.stream_options
        is_wanted = options and options.include_usage and options.continuous_usage_stats
        return self.stream and bool(is_wanted)

    def _generation(
        self,
        prompts: Chat | list[str | list[int]],
        logprobs: int | None,
        sent_as: dict[str, str],
        default_budget: int | None = None,
    ) -> GenerateRequest:
        if self.echo and logprobs is not None and isinstance(prompts, Chat):
            rule = "only /v1/completions scores a prompt, so here it cannot be used with 'logprobs'"
            raise field_error("unsupported_parameter", "echo", rule)
        sampling = self._sampling(
            logprobs=logprobs,
            min_tokens=self.min_tokens,
            bad_words=tuple(self.bad_words or ()),
            allowed_token_ids=tuple(self.allowed_token_ids or ()),
        )
        generation = GenerateRequest(
            prompts,
            sampling,
            n=self.n,
            max_tokens=default_budget if self.max_tokens is None else self.max_tokens,
            stream=self.stream,
            prompt_param="messages" if isinstance(prompts, Chat) else "prompt",
            budget_param=sent_as.get("max_tokens", "max_tokens"),
            add_special_tokens=self.add_special_tokens,
            truncate_prompt_tokens=self.truncate_prompt_tokens,
            truncation_side=self.truncation_side,
            echo=self.echo,
            return_token_ids=self.return_token_ids or self.streams_running_usage,
            priority=self.priority,
            cache_salt=self.cache_salt,
        )
        # A whole chat reply has its prompt's ids once. Any other reply has them in each choice.
        repeats_ids = self.return_token_ids and (self.stream or not isinstance(prompts, Chat))
        if self.echo or repeats_ids:
            check_repeated_prompts(generation, "echo" if self.echo else "return_token_ids")
        return generation
