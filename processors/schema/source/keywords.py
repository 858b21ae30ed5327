"""The types and the keywords of every draft, with OpenAPI's and ours."""

from typing import Any

from processors.schema.source.subschemas import SchemaObject
from processors.schema.verbatim_keyword import VERBATIM

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_JSON_TYPES = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}

_NEW_IN_DRAFT = {
    4: (
        *("type", "enum", "$ref", "allOf", "anyOf", "oneOf", "not", VERBATIM),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "pattern", "format"),
        *("items", "minItems", "maxItems", "uniqueItems"),
        *("properties", "patternProperties", "additionalProperties"),
        *("minProperties", "maxProperties", "required", "dependencies"),
    ),
    6: ("const", "contains", "propertyNames", "contentEncoding", "contentMediaType"),
    7: ("if",),
    2019: (
        *("$recursiveRef", "dependentRequired", "dependentSchemas"),
        *("unevaluatedProperties", "unevaluatedItems"),
    ),
    2020: ("prefixItems", "$dynamicRef"),
}
# Each keyword that can rule a value out by itself, with the first draft that has it.
FIRST_DRAFT = {keyword: draft for draft, new in _NEW_IN_DRAFT.items() for keyword in new}
# Those, and the keywords that rule a value out only beside one of them.
ASSERTIONS = frozenset(FIRST_DRAFT) | {
    "then",
    "else",
    "additionalItems",
    "minContains",
    "maxContains",
}
KEYWORDS = ASSERTIONS | {
    *("$defs", "definitions", "contentSchema", "$schema", "$id", "id", "$vocabulary"),
    *("$anchor", "$dynamicAnchor", "$recursiveAnchor", "$comment", "title", "description"),
    *("default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("nullable", "discriminator", "example"),  # OpenAPI's
}


def json_type_of(value: Any) -> str:
    """Returns the name of a value's type. That of an integer is "number"."""
    return _JSON_TYPES.get(type(value), "number")


def is_exclusive(schema: SchemaObject, bound: str) -> bool:
    """Returns whether a bound is exclusive, by its name or by draft 4's flag beside it."""
    return bound.startswith("exclusive") or schema.get(f"exclusive{bound.title()}") is True
