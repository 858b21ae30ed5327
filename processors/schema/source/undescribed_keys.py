"""Finds the names in `required` that no schema of the same object describes.

The properties may be far from the `required`: in a sibling under `allOf`, behind a `$ref`, or in
the parent of a `oneOf`. So the subschemas are first sorted into *groups* that may apply to one
value. When two groups are merged, so are those of their children at the same key. A group can be
too large, as when two objects share a `$ref`. That hides a mistake, but raises no false alarm.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from processors.regex.errors import UnsupportedPatternError
from processors.regex.patterns import containing
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.subschemas import SchemaObject, children

_ON_THE_SAME_VALUE = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependencies", "dependentSchemas"}
)
_ON_ITEMS = frozenset({"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"})
_ON_OTHER_KEYS = frozenset({"additionalProperties", "unevaluatedProperties"})


class UndescribedKey(NamedTuple):
    schema: SchemaObject  # the one whose `required` has the name
    position: int  # in that list
    name: str
    properties: list[str]  # the names that are described for the same object


@dataclass(eq=False)
class _Group:
    schemas: list[SchemaObject]
    # One subschema for each place below the value: a property by its name, an item or another key.
    child_at: dict[tuple[str, ...], SchemaObject] = field(default_factory=dict)


def undescribed_keys(source: ClientSchema) -> Iterator[UndescribedKey]:
    """Skips an object that has no `properties` at all, or a schema for all its other keys."""
    negated = _negated_ids(source)
    for group in _groups(source):
        schemas = group.schemas
        has_properties = any("properties" in schema for schema in schemas)
        if not has_properties or any(map(_describes_other_keys, schemas)):
            continue
        names = dict.fromkeys(name for schema in schemas for name in _map_at(schema, "properties"))
        properties = list(names)
        patterns = {
            pattern for schema in schemas for pattern in _map_at(schema, "patternProperties")
        }
        for schema in schemas:
            required = schema.get("required")
            if id(schema) in negated or not isinstance(required, list):
                continue
            for position, name in enumerate(map(str, required)):
                if name not in names and not any(_may_match(each, name) for each in patterns):
                    yield UndescribedKey(schema, position, name, properties)


def _groups(source: ClientSchema) -> list[_Group]:
    group_of = {id(schema): _Group([schema]) for schema in source.subschemas}
    to_merge: list[tuple[object, object]] = []

    def add_child(group: _Group, place: tuple[str, ...], child: SchemaObject) -> None:
        to_merge.append((group.child_at.setdefault(place, child), child))

    for schema in source.subschemas:
        group = group_of[id(schema)]
        to_merge += [(schema, target) for target in source.targets(schema)]
        for keyword, _, key, child in children(schema):
            if not isinstance(child, dict):
                continue
            if keyword in _ON_THE_SAME_VALUE:
                to_merge.append((schema, child))
            elif keyword in _ON_ITEMS:
                add_child(group, ("item",), child)
            elif keyword in _ON_OTHER_KEYS:
                add_child(group, ("other key",), child)
            elif keyword == "properties":
                add_child(group, ("property", str(key)), child)
            elif keyword == "patternProperties":
                add_child(group, ("other key",), child)
                for name in _map_at(schema, "properties"):
                    if _may_match(str(key), name):
                        add_child(group, ("property", name), child)
    while to_merge:
        kept, absorbed = (group_of.get(id(schema)) for schema in to_merge.pop())
        if kept is None or absorbed is None or kept is absorbed:
            continue
        if len(kept.schemas) < len(absorbed.schemas):
            kept, absorbed = absorbed, kept
        kept.schemas += absorbed.schemas
        group_of.update((id(schema), kept) for schema in absorbed.schemas)
        for place, child in absorbed.child_at.items():
            add_child(kept, place, child)
    return list(dict.fromkeys(group_of.values()))


def _negated_ids(source: ClientSchema) -> set[int]:
    """Returns the id() of each subschema below a `not`, where `required` forbids a key."""
    negated: set[int] = set()
    pending = [schema["not"] for schema in source.subschemas if "not" in schema]
    while pending:
        schema = pending.pop()
        if isinstance(schema, dict) and id(schema) not in negated:
            negated.add(id(schema))
            pending += [*source.targets(schema), *(child.value for child in children(schema))]
    return negated


def _describes_other_keys(schema: SchemaObject) -> bool:
    return any(_map_at(schema, keyword) for keyword in _ON_OTHER_KEYS)


def _map_at(schema: SchemaObject, keyword: str) -> SchemaObject:
    """The metaschema does not check a keyword of another draft, so it may have any value."""
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}


def _may_match(pattern: str, name: str) -> bool:
    try:
        return containing(pattern).term.matches(name)
    except UnsupportedPatternError:
        return True
