"""The fields that constrain the reply's text, in OpenAI's, vLLM's and llama.cpp's spellings."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.protocol.errors import field_error
from deployments.protocol.fields import Items, RequestModel, no_effect, refuse, refused
from deployments.protocol.requests import Format
from processors.schema.source.schema_text import serialise

Schema = dict[str, Any] | bool
Choices = Annotated[Items[str], Field(min_length=1)]
_USE_WHITESPACE = "use 'json_options.whitespace'"


class NamedSchema(RequestModel):
    name: str | None = no_effect()
    description: str | None = None
    """Shown to the model with the schema."""
    schema_: Schema = Field(alias="schema")
    """Any JSON Schema, drafts 4 to 2020-12."""
    strict: bool | None = Field(None, description="Accepted. Every schema is enforced.")

    def format(self, param: str) -> Format:
        schema = self.schema_
        if self.description and isinstance(schema, dict):
            own = schema.get("description", "")
            if isinstance(own, str) and own != self.description:
                schema = schema | {"description": f"{self.description} {own}".strip()}
        return schema_format(schema, f"{param}.schema")


class ResponseFormat(RequestModel):
    type: Literal["text", "json_object", "json_schema"]
    """`json_object` gives any one JSON object."""
    json_schema: NamedSchema | None = None
    """Required by the type `json_schema`, and refused by the others."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if data.get("type") == "json_schema" and "json_schema" not in data:
            refuse("missing_required_parameter", "the schema goes inside this field", "json_schema")
        if data.get("type") in ("text", "json_object") and "json_schema" in data:
            refuse("invalid_value", "this field needs the type 'json_schema'", "json_schema")


class StructuredOutputs(RequestModel):
    """vLLM's field."""

    json_: Schema | str | None = Field(default=None, alias="json")
    """A JSON Schema, or one as a string."""
    json_object: bool = False
    """Any one JSON object."""
    regex: str | None = None
    """An ECMA-262 regex that the whole reply must match."""
    choice: Choices | None = None
    """The reply is one of these."""
    grammar: str | None = None
    """A [grammar](grammars.md) in Lark or GBNF."""
    disable_any_whitespace: bool = False
    """Sets `json_options.whitespace` to `spaced`."""
    disable_additional_properties: bool = False
    """Turns `json_options.extra_keys` off."""
    whitespace_pattern: Any = refused(_USE_WHITESPACE)
    structural_tag: Any = refused("use 'tools', which are held to the model's own tags")

    def formats(self) -> list[Format]:
        given = _given(
            (schema_format, self.json_, "structured_outputs.json"),
            (_regex_format, self.regex, "structured_outputs.regex"),
            (_choice_format, self.choice, "structured_outputs.choice"),
            (_grammar_format, self.grammar, "structured_outputs.grammar"),
        )
        if self.json_object:
            given.append(Format("object", "", "structured_outputs.json_object"))
        return given

    def options(self) -> dict[str, Any]:
        """Translates the two `disable_` fields to `json_options`."""
        whitespace = {"whitespace": "spaced"} if self.disable_any_whitespace else {}
        extra_keys = {"extra_keys": False} if self.disable_additional_properties else {}
        return {**whitespace, **extra_keys}


class FormatFields(RequestModel):
    response_format: ResponseFormat | None = None
    """What the reply's text must be. Two constraints that differ are refused."""
    structured_outputs: StructuredOutputs | None = None
    """vLLM's way to set a constraint."""
    json_schema: Schema | None = None
    """llama.cpp's way to give a schema."""
    guided_json: Schema | str | None = None
    """The older name of `structured_outputs.json`."""
    guided_regex: str | None = None
    """The older name of `structured_outputs.regex`."""
    guided_choice: Choices | None = None
    """The older name of `structured_outputs.choice`."""
    guided_grammar: str | None = None
    """The older name of `structured_outputs.grammar`."""
    guided_decoding_backend: str | None = no_effect()
    guided_whitespace_pattern: Any = refused(_USE_WHITESPACE)
    grammar: str | None = None
    """llama.cpp's way to give a [grammar](grammars.md), in GBNF. An empty one is none."""

    def format(self) -> Format | None:
        given, formats = self.response_format, []
        if given and given.json_schema:
            formats.append(given.json_schema.format("response_format.json_schema"))
        if given and given.type == "json_object":
            formats.append(Format("object", "", "response_format"))
        if self.structured_outputs:
            formats += self.structured_outputs.formats()
        formats += _given(
            (schema_format, self.json_schema, "json_schema"),
            (schema_format, self.guided_json, "guided_json"),
            (_regex_format, self.guided_regex, "guided_regex"),
            (_choice_format, self.guided_choice, "guided_choice"),
            (_grammar_format, self.guided_grammar, "guided_grammar"),
            (_gbnf_format, self.grammar or None, "grammar"),
        )
        return only_format(formats)


def only_format(formats: list[Format]) -> Format | None:
    """Returns the request's one constraint. It may be sent twice, but not as two that differ."""
    for other in formats[1:]:
        if (other.kind, other.text) != (formats[0].kind, formats[0].text):
            rule = f"it conflicts with '{formats[0].param}'"
            raise field_error("invalid_value", other.param, rule)
    return formats[0] if formats else None


def _given(*fields: tuple[Callable[[Any, str], Format], Any, str]) -> list[Format]:
    return [make(value, param) for make, value, param in fields if value is not None]


def schema_format(schema: Any, param: str) -> Format:
    return Format("schema", schema if isinstance(schema, str) else serialise(schema), param)


def _regex_format(regex: Any, param: str) -> Format:
    return Format("regex", regex, param)


def _grammar_format(grammar: Any, param: str) -> Format:
    return Format("grammar", grammar, param)


def _gbnf_format(grammar: Any, param: str) -> Format:
    return Format("gbnf", grammar, param)


def _choice_format(choices: Any, param: str) -> Format:
    return Format("choice", json.dumps(choices), param)
