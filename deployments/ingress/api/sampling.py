"""The fields that all dialects share, and those that the two completion dialects share."""

from typing import Annotated, Any

from pydantic import AliasChoices, Field, field_validator

from deployments.ingress.api.formats import FormatFields
from deployments.protocol.errors import field_error
from deployments.protocol.fields import Fields, Items, inert, refuse
from deployments.protocol.options import JsonOptions
from deployments.protocol.requests import Chat, Format, Generation, Sampling, Task, Tool
from processors.errors import show

MAX_CHOICES = 1024  # `n` times the number of prompts
MAX_TOKENS = 2**31 - 1

Stop = Annotated[str, Field(min_length=1, max_length=1000)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Count = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
Budget = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
TopLogprobs = Annotated[int, Field(ge=0, le=20)]


class StreamOptions(Fields):
    include_usage: bool = False
    """End the stream with a chunk that has the usage and no choices."""
    include_obfuscation: bool | None = inert()


class Request(Fields):
    model: str
    """A name from `/v1/models`."""
    stream: bool = False
    """Reply with server-sent events."""
    stream_options: StreamOptions | None = None
    """Only with `stream`."""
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
    user: str | None = inert()

    def task(self, sent_as: dict[str, str]) -> Task:
        raise NotImplementedError

    def _sampling(self, **more: Any) -> Sampling:
        return Sampling(
            self.temperature,
            self.top_p,
            self.top_k,
            self.min_p,
            self.repetition_penalty,
            seed=self.seed,
            **more,
        )

    def _task(self, generation: Generation, format: Format | None, tools: tuple[Tool, ...]) -> Task:
        """Checks the rules that span fields."""
        sampling, prompts = generation.sampling, generation.prompts
        options = self.json_options.model_dump(exclude_unset=True) if self.json_options else {}
        if self.stream_options and not self.stream:
            raise field_error("invalid_value", "stream_options", "it needs 'stream' to be true")
        if generation.choices > MAX_CHOICES:
            rule = f"a request may have {MAX_CHOICES} choices in all; got {generation.choices}"
            raise field_error("invalid_value", "n", rule)
        if format or any(tool.is_callable for tool in tools):
            for name in ("min_tokens", "ignore_eos"):
                if getattr(sampling, name):
                    rule = "it cannot be used with a constraint or tools, which decide the end"
                    raise field_error("invalid_value", name, rule)
        if options.get("schema_in_prompt") is True and not isinstance(prompts, Chat):
            rule = "a raw prompt is never changed"
            raise field_error("unsupported_parameter", "json_options.schema_in_prompt", rule)
        return Task(self.model, generation, format, tools, options)


class CompletionFields(FormatFields, Request):
    max_tokens: Budget | None = Field(
        None, validation_alias=AliasChoices("n_predict", "max_completion_tokens", "max_tokens")
    )
    """Each choice's budget. By default the rest of the context, under the model's cap; 16 for an
    unconstrained raw prompt."""
    n: Annotated[int, Field(ge=1, le=128)] = 1
    """Choices for each prompt."""
    stop: Stop | Annotated[Items[Stop], Field(max_length=4)] | None = None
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
    min_tokens: Count = 0
    """The reply cannot end before so many tokens. Refused beside a constraint."""
    ignore_eos: bool = False
    """Go on past end tokens. Refused beside a constraint."""

    @field_validator("logit_bias")
    @classmethod
    def _keyed_by_ids(cls, biases: dict[str, float]) -> dict[str, float]:
        for key in biases:
            if not (key.isascii() and key.isdigit() and len(key) <= 10):
                refuse("invalid_value", f"keys must be token ids; got {show(key)}")
        return biases

    def _generation(
        self,
        prompts: Chat | list[str | list[int]],
        logprobs: int | None,
        sent_as: dict[str, str],
        default_budget: int | None = None,
    ) -> Generation:
        sampling = self._sampling(
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias={int(token): bias for token, bias in (self.logit_bias or {}).items()},
            logprobs=logprobs,
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ()),
            stop_token_ids=tuple(self.stop_token_ids or ()),
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
        )
        prompt_param = "messages" if isinstance(prompts, Chat) else "prompt"
        budget, budget_param = (
            self.max_tokens or default_budget,
            sent_as.get("max_tokens", "max_tokens"),
        )
        return Generation(
            prompts, sampling, self.n, budget, self.stream, prompt_param, budget_param
        )
