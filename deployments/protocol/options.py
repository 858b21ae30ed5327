"""`json_options`, which a request and a model's config both set."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from deployments.protocol.fields import Items, RequestModel
from deployments.protocol.requests import Choose, OnAltered, OnLength
from processors.schema.layout import KeyOrder, Whitespace


class JsonOptions(RequestModel):
    """How constrained text is generated. The defaults can be changed for each model."""

    on_length: OnLength = "error"
    """When the budget ends inside a document: answer 400, go back to where a valid ending
    fits, or return the cut text with `finish_reason: length`."""
    on_altered: OnAltered = "error"
    """When a rule of the schema [would bend a value](alterations.md) that cannot be put right:
    answer 400, or return the bent value and list it in `json_report.altered`."""
    whitespace: Literal["auto", Whitespace] = "auto"
    """`spaced` is `json.dumps`'s style. `flexible` lets the model choose, within a bound. `auto`
    returns `spaced` text, but in JSON mode the model writes its own layout first."""
    extra_keys: bool = False
    """Whether the model may invent keys in an object that lists `properties` and is silent on
    others."""
    key_order: KeyOrder = "auto"
    """`auto`: required keys keep the schema's order among themselves, and an optional key may come
    anywhere. `schema`: all listed keys keep it. `any`: the model chooses."""
    schema_in_prompt: bool | Literal["auto"] = "auto"
    """Whether a chat prompt is shown the schema. `auto`: if it takes at most a quarter of the
    context and leaves room for the budget, unless [it misleads the model](images.md)."""
    choose: Choose = "greedy"
    """How a value of an `enum`, a `choice` or a boolean is picked: token by token, or as a whole
    [with the model's prior for it removed](classification.md)."""
    confidence: bool = False
    """Whether `json_report.fields` gives each value's probability, and says if the masks overruled
    the model there."""
    sources: Annotated[Items[NonNegativeInt], Field(min_length=1)] | None = None
    """The indices of the messages that `x-verbatim` values may be copied from. By default, all
    those of the user and of tools."""
    mark_forced: bool = False
    """Whether a chat stream sends text that the schema forced in chunks of its own, whose choice
    has `"forced": true`."""
