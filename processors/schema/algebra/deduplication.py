"""Generated schemas repeat a union wherever it is used. Each is resolved only once."""

import json
from collections.abc import Iterable

from processors.schema.source.client_schema import ClientSchema, Schema


class Deduplicator:
    def __init__(self, source: ClientSchema) -> None:
        self._source = source
        self._by_text: dict[str, Schema] = {}
        self._firsts: dict[int, Schema] = {}
        self._copies: dict[str, list[str]] = {}  # by pointer

    def first_like(self, schema: Schema) -> Schema:
        if isinstance(schema, bool) or "oneOf" not in schema:
            return schema
        if id(schema) not in self._firsts:
            text = json.dumps(schema, default=repr)
            is_local = '"$' in text  # a reference may mean something else in another place
            first = self._firsts[id(schema)] = (
                schema if is_local else self._by_text.setdefault(text, schema)
            )
            if first is not schema:
                pointer = self._source.pointer
                self._copies.setdefault(pointer(first), []).append(pointer(schema))
        return self._firsts[id(schema)]

    def everywhere(self, pointers: Iterable[str]) -> list[str]:
        """`pointers`, and the same places in every copy."""
        found = dict.fromkeys(pointers)
        for first in sorted(self._copies, key=len, reverse=True):
            inside = [each.removeprefix(first) for each in found if each.startswith(first + "/")]
            found |= dict.fromkeys(copy + rest for copy in self._copies[first] for rest in inside)
        return list(found)
