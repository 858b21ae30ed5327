"""An index of one schema, which gives each subschema's pointer and resolves its references."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from processors.errors import SchemaError, show
from processors.schema.source.pointers import escape_step, pointer_to, schema_at
from processors.schema.source.subschemas import (
    NAME_MAPS,
    REFERENCES,
    Schema,
    SchemaObject,
    children,
)

_ROOT_URI = "https://schema.invalid/root"  # This is only a dictionary key, and is never fetched.
_KEYWORDS_WITH_DATA = frozenset({"const", "enum", "default", "examples", "example", "required"})


class SchemaIndex:
    """Subschemas are looked up by `id()`, so they must be the very objects that are in `root`."""

    def __init__(self, root: Schema, draft: int, tool: str | None) -> None:
        self.root, self.tool = root, tool
        self._pointers: dict[int, str] = {}
        self._base_uris: dict[int, str] = {}
        self._by_uri: dict[str, Schema] = {_ROOT_URI: root}
        self._single_keywords: dict[tuple[str, str], SchemaObject] = {}
        self.reindex(draft)

    def reindex(self, draft: int) -> None:
        """Indexes the root as this draft reads it. Call it again after the root has changed."""
        self.draft = draft
        self.dynamic_anchors: list[str] = []
        self._index(self.root, "", _ROOT_URI)

    def _index(self, schema: Any, pointer: str, base: str) -> None:
        if not isinstance(schema, dict):
            return
        identifier = schema.get("id" if self.draft == 4 else "$id")
        if isinstance(identifier, str) and not self.is_only_reference(schema):
            base, anchor = _join_uri(base, identifier)
            self._by_uri.setdefault(f"{base}#{anchor}" if anchor else base, schema)
            self._by_uri.setdefault(base, schema)
        for keyword in ("$anchor", "$dynamicAnchor", "$recursiveAnchor"):
            if keyword in schema:
                self._by_uri[f"{base}#{schema[keyword]}"] = schema
                if keyword != "$anchor":
                    self.dynamic_anchors.append(str(schema[keyword]))
        self._pointers[id(schema)], self._base_uris[id(schema)] = pointer, base
        for path, child in _possible_children(schema):
            self._index(child, pointer + path, base)

    def pointer(self, schema: Schema, *steps: str | int) -> str:
        """Returns the pointer to a subschema, or to what `steps` lead to from there."""
        return self._pointers.get(id(schema), "") + pointer_to(s for s in steps if s != "")

    def with_only(self, schema: SchemaObject, keyword: str) -> SchemaObject:
        """Returns a schema that has just this keyword of `schema`, and the same pointer."""
        pointer = self.pointer(schema)
        if (pointer, keyword) not in self._single_keywords:
            single = self._single_keywords[pointer, keyword] = {keyword: schema[keyword]}
            self._pointers[id(single)] = pointer
        return self._single_keywords[pointer, keyword]

    def resolve(self, schema: SchemaObject, keyword: str) -> Schema:
        """Returns the target of the reference `schema[keyword]`. Raises SchemaError."""
        reference = schema[keyword]
        uri, fragment = _join_uri(self._base_uris.get(id(schema), _ROOT_URI), reference)
        if fragment and not fragment.startswith("/"):
            target = self._by_uri.get(f"{uri}#{fragment}")
        else:
            target = schema_at(self._by_uri.get(uri), unquote(fragment))
        if target is not None:
            return target
        if uri in self._by_uri:
            detail = f"{show(reference)} leads to no schema"
        else:
            detail = (
                f"{show(reference)} is outside this schema, and URLs and files are never followed"
            )
        raise SchemaError("invalid_schema", detail, self.pointer(schema, keyword), self.tool)

    def targets(self, schema: SchemaObject) -> list[Schema]:
        """Returns the targets of those of the schema's references that lead somewhere."""
        targets = []
        for keyword in REFERENCES:
            if isinstance(schema.get(keyword), str):
                with suppress(SchemaError):  # The validator decides whether that is an error.
                    targets.append(self.resolve(schema, keyword))
        return targets

    def is_only_reference(self, schema: SchemaObject) -> bool:
        """Up to draft 7, the keywords beside a `$ref` are ignored."""
        return self.draft <= 7 and "$ref" in schema

    def find_subschemas(self) -> list[SchemaObject]:
        """Returns the root, what standard keywords hold, and the targets of references."""
        found: dict[int, SchemaObject] = {}
        pending: list[Any] = [self.root]
        while pending:
            schema = pending.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                pending += self.targets(schema)
                pending += reversed([child.value for child in children(schema)])
        return list(found.values())

    def conjuncts(self, schema: SchemaObject, follow_references: bool) -> list[SchemaObject]:
        """Returns `schema` and the others that must hold with it, by `allOf` or a reference."""
        found: dict[int, SchemaObject] = {}
        pending: list[Any] = [schema]
        while pending:
            each = pending.pop()
            if isinstance(each, dict) and id(each) not in found:
                found[id(each)] = each
                if follow_references:
                    pending += self.targets(each)
                if isinstance(each.get("allOf"), list) and not self.is_only_reference(each):
                    pending += each["allOf"]
        return [each for each in found.values() if not self.is_only_reference(each)]


def possible_subschemas(schema: Any) -> Iterator[SchemaObject]:
    """Yields `schema`, and every object in it that a reference could make a subschema."""
    if isinstance(schema, dict):
        yield schema
        for _, child in _possible_children(schema):
            yield from possible_subschemas(child)


def _possible_children(schema: SchemaObject) -> Iterator[tuple[str, Any]]:
    """Yields each with its relative pointer. Unknown keywords count, as `$ref` can enter them."""
    for keyword, value in schema.items():
        if type(value) is dict:
            if keyword in NAME_MAPS:
                yield from ((f"/{keyword}/{escape_step(name)}", v) for name, v in value.items())
            elif keyword not in _KEYWORDS_WITH_DATA:
                yield f"/{escape_step(keyword)}", value
        elif type(value) is list and keyword not in _KEYWORDS_WITH_DATA:
            yield from ((f"/{escape_step(keyword)}/{index}", v) for index, v in enumerate(value))


def _join_uri(base: str, reference: str) -> tuple[str, str]:
    """Returns the absolute URI of a reference, and its fragment."""
    if reference.startswith("#"):
        return base, reference[1:]
    try:
        uri, fragment = urldefrag(urljoin(base, reference))
    except ValueError:
        return reference, ""
    return uri, fragment
