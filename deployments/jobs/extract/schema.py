"""The user's schema: the table's fields that it gives, and the forms in which it is sent."""

import json
from collections.abc import Iterator
from typing import Any

from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.exact_numbers import parse_float
from processors.schema.source.schema_text import serialise
from processors.schema.source.subschemas import children
from processors.schema.verbatim_keyword import VERBATIM

FieldPath = tuple[str, ...]  # The keys that lead from the document to a field's value.
MAX_FIELD_DEPTH = 3  # An object that lies deeper, as in a recursive schema, is one cell of JSON.


class ExtractionSchema:
    """The constructor raises SchemaError if the text is not a valid schema."""

    def __init__(self, text: str) -> None:
        self._source = ClientSchema(text)
        self.validator = self._source.validator
        self.asks_verbatim = self._source.asks_verbatim
        self.fields = list(self._field_paths([self._source.root], ()))
        self.for_whole_text = text
        self.for_part = serialise(self._with_null_allowed(_parse(text)))
        self.for_image = serialise(_without_verbatim(_parse(text)))

    def _field_paths(self, schemas: list[Any], path: FieldPath) -> Iterator[FieldPath]:
        """Gives each key of an object a field, if all its keys are listed in the schema."""
        branches = [branch for schema in schemas for branch in self._branches(schema, set())]
        schemas_by_key: dict[str, list[Any]] = {}
        for branch in branches:
            for key, schema in branch.get("properties", {}).items():
                schemas_by_key.setdefault(key, []).append(schema)
        if not schemas_by_key or len(path) == MAX_FIELD_DEPTH or any(map(_is_open, branches)):
            yield path
            return
        for key, key_schemas in schemas_by_key.items():
            yield from self._field_paths(key_schemas, (*path, key))

    def _branches(self, schema: Any, visited: set[int]) -> Iterator[dict[str, Any]]:
        """Yields a schema, and all the others that it applies to the same value."""
        if not isinstance(schema, dict) or id(schema) in visited:
            return
        visited.add(id(schema))
        yield schema
        if "$ref" in schema:
            yield from self._branches(self._source.resolve(schema, "$ref"), visited)
        for child in children(schema):
            if child.keyword in ("allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas"):
                yield from self._branches(child.value, visited)

    @staticmethod
    def _with_null_allowed(schema: Any) -> Any:
        """Lets each top-level value be null, as a part of a text may lack what the whole has.

        The model would otherwise have to make the value up.
        """
        properties = schema.get("properties", {}) if isinstance(schema, dict) else {}
        for key, value in properties.items():
            types = _types(value)
            if "null" not in types and not (types == {"array"} and not value.get("minItems")):
                properties[key] = {"anyOf": [value, {"type": "null"}]}
        return schema


def _parse(text: str) -> Any:
    return json.loads(text, parse_float=parse_float)


def _types(schema: Any) -> set[str]:
    """Returns the types that a schema names itself, in `type` or in the branches of `anyOf`."""
    if not isinstance(schema, dict):
        return set()
    named = schema.get("type", [])
    own = {named} if isinstance(named, str) else set(named)
    return own.union(*map(_types, schema.get("anyOf", ())))


def _is_open(schema: dict[str, Any]) -> bool:
    """Says whether a schema asks for anything but an object of the keys that it lists."""
    has_other_keys = (
        schema.get("patternProperties")
        or isinstance(schema.get("additionalProperties"), dict)
        or ("properties" in schema and set(schema.get("required", ())) - set(schema["properties"]))
    )
    is_listed = "enum" in schema or "const" in schema
    return bool(has_other_keys or is_listed or _types(schema) - {"object", "null"})


def _without_verbatim(schema: Any) -> Any:
    """Removes `x-verbatim` at every depth, as an image has no text to copy from."""
    if isinstance(schema, dict):
        schema.pop(VERBATIM, None)
        for child in children(schema):
            _without_verbatim(child.value)
    return schema
