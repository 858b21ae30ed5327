"""Finds the subschemas that a schema's keywords hold."""

from collections.abc import Iterator
from typing import Any, NamedTuple

SchemaObject = dict[str, Any]  # a schema that is not a boolean
Schema = SchemaObject | bool

# The value of each of these maps names to subschemas.
NAME_MAPS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
KEYWORDS_WITH_SCHEMAS = NAME_MAPS | {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
}
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class Child(NamedTuple):
    """A subschema under `keyword`. It is `holder[key]`, where it can be replaced."""

    keyword: str
    holder: Any
    key: str | int
    value: Any


def children(schema: SchemaObject) -> Iterator[Child]:
    """Yields what the standard keywords hold in place of a subschema, valid or not."""
    for keyword, value in schema.items():
        if keyword not in KEYWORDS_WITH_SCHEMAS:
            continue
        if isinstance(value, list):
            yield from (Child(keyword, value, index, each) for index, each in enumerate(value))
        elif keyword not in NAME_MAPS:
            yield Child(keyword, schema, keyword, value)
        elif isinstance(value, dict):
            yield from (Child(keyword, value, name, each) for name, each in value.items())


def prefix_and_rest(schema: SchemaObject, draft: int) -> tuple[list[Schema], Schema | None]:
    """Returns the schemas of an array's first items, and that of the others if there is one."""
    items = schema.get("items")
    if draft >= 2020:
        return schema.get("prefixItems", []), items
    if isinstance(items, list):
        return items, schema.get("additionalItems")
    return [], items
