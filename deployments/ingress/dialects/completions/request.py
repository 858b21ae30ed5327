"""The request of `POST /v1/completions`."""

from typing import Annotated, Any

from pydantic import AliasChoices, Field, PlainValidator

from deployments.ingress.dialects.common.request import (
    MAX_CHOICES,
    CompletionFields,
    Count,
    TopLogprobs,
)
from deployments.protocol.errors import field_error
from deployments.protocol.fields import refuse, refused
from deployments.protocol.requests import ValidatedRequest
from processors.errors import show

DEFAULT_MAX_TOKENS = 16  # OpenAI's default. It is too small for a document, so only prose gets it.


def _prompts(prompt: Any) -> list[str | list[int]]:
    """Returns `prompt` as a list of prompts. A list with any number in it is one prompt's ids."""
    if isinstance(prompt, str):
        return [prompt]
    if not isinstance(prompt, list):
        refuse("invalid_type", f"should be a string or an array; got {show(prompt)}")
    if not prompt:
        refuse("invalid_value", "should not be empty")
    kinds = set(map(type, prompt))
    if kinds not in ({str}, {list}):
        return [_ids(prompt)]
    if len(prompt) > MAX_CHOICES:
        refuse("invalid_value", f"should have at most {MAX_CHOICES} prompts; got {len(prompt)}")
    return prompt if kinds == {str} else [_ids(ids, index) for index, ids in enumerate(prompt)]


def _ids(ids: list[Any], *path: int) -> list[int]:
    if not ids:
        refuse("invalid_value", "should not be empty", *path)
    for index, token in enumerate(ids):
        if type(token) is not int or token < 0:
            rule = f"a token id is an integer from 0; got {show(token)}"
            refuse("invalid_token_id", rule, *path, index)
    return ids


_Sent = str | list[str] | list[int] | list[list[int]]


class CompletionRequest(CompletionFields):
    prompt: Annotated[list[str | list[int]], PlainValidator(_prompts, json_schema_input_type=_Sent)]
    """One prompt or several, as text or token ids. No chat template is applied."""
    max_tokens: Count | None = Field(
        None, validation_alias=AliasChoices("n_predict", "max_completion_tokens", "max_tokens")
    )
    """Each choice's budget. By default 16, or under a constraint the rest of the context, up to the
    model's cap. It may be 0 with `echo`, to score a prompt."""
    logprobs: TopLogprobs | None = None
    """Report log probabilities, taken before masks, with so many alternatives."""
    suffix: Any = refused("text is only continued", but="")
    prompt_embeds: Any = refused("a prompt is text or token ids")
    thinking_token_budget: Any = refused("a raw prompt is not read for thinking", but=-1)

    def task(self, sent_as: dict[str, str]) -> ValidatedRequest:
        if self.max_tokens == 0 and not self.echo:
            rule = "it may be 0 only with 'echo'"
            raise field_error("invalid_value", sent_as["max_tokens"], rule)
        format = self.format()
        default_budget = None if format else DEFAULT_MAX_TOKENS
        return self._task(
            self._generation(self.prompt, self.logprobs, sent_as, default_budget), format, ()
        )
