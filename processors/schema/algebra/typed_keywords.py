"""The table of the keywords that constrain values of one JSON type, with the handler of each.

A handler takes one shape, and returns the shapes that are left where its keyword holds, or, in the
role FAILS, where it fails. If nothing is removed, it should return the very shape that it was
given, because that ends the search for other ways to fail.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from processors.schema.algebra import array_keywords, object_keywords, scalar_keywords
from processors.schema.algebra.context import AlgebraContext
from processors.schema.algebra.shapes import Container, Role, Shape
from processors.schema.source.subschemas import SchemaObject
from processors.schema.verbatim_keyword import VERBATIM

Handler = Callable[[AlgebraContext, Any, SchemaObject, str, Role], Iterable[Shape]]


class TypedKeyword(NamedTuple):
    json_type: str | None  # None stands for every type.
    handler: Handler

    def applies_to(self, shape: Shape) -> bool:
        return self.json_type is None or self.json_type == shape.json_type


def _count(
    _: AlgebraContext, shape: Container, schema: SchemaObject, keyword: str, role: Role
) -> list[Shape]:
    limit, is_minimum = int(schema[keyword]), keyword.startswith("min")
    if role is Role.FAILS:
        return shape.with_count(high=limit - 1) if is_minimum else shape.with_count(low=limit + 1)
    return shape.with_count(low=limit) if is_minimum else shape.with_count(high=limit)


_ROWS: list[tuple[str, str | None, Handler]] = [
    ("minLength maxLength", "string", scalar_keywords.length),
    ("pattern format", "string", scalar_keywords.pattern_or_format),
    ("contentEncoding contentMediaType", "string", scalar_keywords.content),
    (VERBATIM, None, scalar_keywords.verbatim),
    ("minimum maximum exclusiveMinimum exclusiveMaximum", "number", scalar_keywords.bound),
    ("multipleOf", "number", scalar_keywords.multiple_of),
    ("minItems maxItems", "array", _count),
    ("uniqueItems", "array", array_keywords.unique_items),
    ("items prefixItems", "array", array_keywords.items),
    ("contains", "array", array_keywords.contains),
    ("minProperties maxProperties", "object", _count),
    ("required", "object", object_keywords.required),
    ("propertyNames", "object", object_keywords.property_names),
    ("properties patternProperties additionalProperties", "object", object_keywords.properties),
]
TYPED_KEYWORDS = {
    keyword: TypedKeyword(json_type, handler)
    for keywords, json_type, handler in _ROWS
    for keyword in keywords.split()
}
