"""The fields that constrain the reply's text, in OpenAI's, vLLM's and llama.cpp's spellings."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.protocol.errors import field_error
from deployments.protocol.fields import Fields, Items, inert, only, refuse, unsupported
from deployments.protocol.requests import Format
from processors.schema.source import serialise

Schema = dict[str, Any] | bool
Choices = Annotated[Items[str], Field(min_length=1)]
NO_GRAMMARS = "only JSON, regexes and choices can be enforced"
_NoGrammar = Annotated[Any, only(why=NO_GRAMMARS)]


class NamedSchema(Fields):
    name: str | None = inert()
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


class ResponseFormat(Fields):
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


class StructuredOutputs(Fields):
    """vLLM's field."""

    json_: Schema | str | None = Field(default=None, alias="json")
    """A JSON Schema, or one as a string."""
    json_object: bool = False
    """Any one JSON object."""
    regex: str | None = None
    """An ECMA-262 regex that the whole reply must match."""
    choice: Choices | None = None
    """The reply is one of these."""
    grammar: _NoGrammar = unsupported(NO_GRAMMARS)
    structural_tag: _NoGrammar = unsupported(NO_GRAMMARS)


class FormatFields(Fields):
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
    guided_grammar: _NoGrammar = unsupported(NO_GRAMMARS)
    grammar: _NoGrammar = unsupported(NO_GRAMMARS)

    def format(self) -> Format | None:
        given, vllm = self.response_format, self.structured_outputs or StructuredOutputs()
        formats = []
        if given and given.json_schema:
            formats.append(given.json_schema.format("response_format.json_schema"))
        if given and given.type == "json_object":
            formats.append(Format("object", "", "response_format"))
        if vllm.json_object:
            formats.append(Format("object", "", "structured_outputs.json_object"))
        others = [
            (schema_format, vllm.json_, "structured_outputs.json"),
            (schema_format, self.json_schema, "json_schema"),
            (schema_format, self.guided_json, "guided_json"),
            (_regex_format, vllm.regex, "structured_outputs.regex"),
            (_regex_format, self.guided_regex, "guided_regex"),
            (_choice_format, vllm.choice, "structured_outputs.choice"),
            (_choice_format, self.guided_choice, "guided_choice"),
        ]
        formats += [make(value, param) for make, value, param in others if value is not None]
        for other in formats[1:]:
            if (other.kind, other.text) != (formats[0].kind, formats[0].text):
                raise field_error(
                    "invalid_value", other.param, f"it conflicts with '{formats[0].param}'"
                )
        return formats[0] if formats else None


def schema_format(schema: Any, param: str) -> Format:
    return Format("schema", schema if isinstance(schema, str) else serialise(schema), param)


def _regex_format(regex: Any, param: str) -> Format:
    return Format("regex", regex, param)


def _choice_format(choices: Any, param: str) -> Format:
    return Format("choice", json.dumps(choices), param)
