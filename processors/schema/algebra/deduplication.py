"""Finds the copies of a `oneOf`, so that it is resolved only once.

Generated schemas repeat a union wherever it is used, and an exact `oneOf` is costly.
"""

import json
from collections.abc import Iterable

from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.subschemas import Schema


class Deduplicator:
    def __init__(self, source: ClientSchema) -> None:
        self._source = source
        self._first_by_text: dict[str, Schema] = {}
        self._first_by_id: dict[int, Schema] = {}
        self._copies: dict[str, list[str]] = {}  # from the first one's pointer to its copies'

    def first_equal(self, schema: Schema) -> Schema:
        """Returns the first schema seen that equals this one, if it has `oneOf`, or else itself."""
        if isinstance(schema, bool) or "oneOf" not in schema:
            return schema
        if id(schema) not in self._first_by_id:
            text = json.dumps(schema, default=repr)
            may_have_reference = '"$' in text  # It could mean something else in another place.
            first = schema if may_have_reference else self._first_by_text.setdefault(text, schema)
            self._first_by_id[id(schema)] = first
            if first is not schema:
                pointer = self._source.pointer
                self._copies.setdefault(pointer(first), []).append(pointer(schema))
        return self._first_by_id[id(schema)]

    def in_every_copy(self, pointers: Iterable[str]) -> list[str]:
        """Returns `pointers`, and the pointers to the same places in every copy."""
        found = dict.fromkeys(pointers)
        for first in sorted(self._copies, key=len, reverse=True):
            paths = [each.removeprefix(first) for each in found if each.startswith(first + "/")]
            found |= dict.fromkeys(copy + path for copy in self._copies[first] for path in paths)
        return list(found)
