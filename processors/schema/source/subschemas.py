"""Where the standard keywords hold subschemas."""

from collections.abc import Iterator
from typing import Any, NamedTuple

NAME_MAPS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
KEYWORDS_WITH_SCHEMAS = NAME_MAPS | {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
}


class Slot(NamedTuple):
    """A place for a subschema: `holder[key]`, under `keyword`."""

    keyword: str
    holder: Any
    key: str | int
    value: Any


def slots(schema: dict[str, Any]) -> Iterator[Slot]:
    for keyword, value in schema.items():
        if keyword not in KEYWORDS_WITH_SCHEMAS:
            continue
        if isinstance(value, list):
            yield from (Slot(keyword, value, index, each) for index, each in enumerate(value))
        elif keyword not in NAME_MAPS:
            yield Slot(keyword, schema, keyword, value)
        elif isinstance(value, dict):
            yield from (Slot(keyword, value, name, each) for name, each in value.items())
