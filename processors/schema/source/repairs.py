"""Repairs what a metaschema refuses, where the author can only have meant one thing.

Each repair changes the schema in place, and yields what it did, which is reported as a liberty.
"""

from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Any, TypeGuard

from processors.schema.source.references import SchemaIndex
from processors.schema.source.subschemas import (
    KEYWORDS_WITH_SCHEMAS,
    NAME_MAPS,
    SchemaObject,
    children,
)

Repairs = Iterator[tuple[str, str]]  # each keyword that was changed, and how it is now read

_ANNOTATIONS: dict[str, type] = {
    **dict.fromkeys(["title", "description", "$comment"], str),
    **dict.fromkeys(["deprecated", "readOnly", "writeOnly"], bool),
    "examples": list,
}
_COUNTS = frozenset(
    edge + what for edge in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")
)
_FLAGGED_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_NEVER_NULL = frozenset(
    {
        *(*KEYWORDS_WITH_SCHEMAS, *_ANNOTATIONS, *_COUNTS),
        *(*_FLAGGED_BOUNDS, *_FLAGGED_BOUNDS.values(), "multipleOf"),
        *("type", "enum", "required", "dependentRequired", "uniqueItems"),
        *("pattern", "format", "contentEncoding", "contentMediaType"),
        *("$schema", "$id", "$ref", "$anchor", "$vocabulary"),
        *("$dynamicRef", "$dynamicAnchor", "$recursiveRef", "$recursiveAnchor"),
    }
)


def apply_nullable(schema: SchemaObject) -> None:
    """Rewrites OpenAPI's `nullable` as a type. That is supported, and so is not a liberty."""
    if schema.get("nullable") is True and isinstance(types := schema.get("type"), str | list):
        types = [types] if isinstance(types, str) else types
        schema["type"] = types if "null" in types else [*types, "null"]


def repair(schema: SchemaObject) -> Repairs:
    """Repairs the mistakes that are mistakes in every draft."""
    for keyword, value in list(schema.items()):
        if reason := _reason_to_ignore(keyword, value):
            del schema[keyword]
            yield keyword, f"{reason}, so it is ignored"
    if isinstance(types := schema.get("type"), list) and None in types:
        schema["type"] = ["null" if name is None else name for name in types]
        yield "type", 'null is read as "null"'
    for keyword in ("type", "required"):
        if _drop_repeats(schema.get(keyword)):
            yield keyword, "a repeated entry counts once"
    for keyword in ("dependencies", "dependentRequired"):
        lists = schema[keyword].values() if isinstance(schema.get(keyword), dict) else ()
        had_repeats = [_drop_repeats(names) for names in lists]
        if any(had_repeats):
            yield keyword, "a repeated entry counts once"


def repair_required_flags(
    index: SchemaIndex, subschemas: list[SchemaObject]
) -> Iterator[tuple[SchemaObject, str]]:
    """Moves draft 3's `"required": true` from each property to its object's list.

    The flag also counts if the property has it through `$ref` or `allOf`. Anywhere else it means
    nothing. Yields each schema that had the flag, and how that is read.
    """
    flagged = {id(schema): schema for schema in subschemas if schema.get("required") is True}
    if not flagged:
        return
    for schema in flagged.values():
        del schema["required"]
    on_properties: set[int] = set()
    for parent in subschemas:
        required = parent.get("required", [])
        if not isinstance(required, list):  # The metaschema will refuse this.
            continue
        listed = set(map(_equality_key, required))
        for keyword, _, name, child in children(parent):
            if keyword != "properties" or not isinstance(child, dict):
                continue
            schemas = [child, *index.conjuncts(child, follow_references=True)]
            if flags := flagged.keys() & map(id, schemas):
                on_properties |= flags
                if _equality_key(name) not in listed:
                    required.append(name)
        if required:
            parent["required"] = required
    for schema in flagged.values():
        if id(schema) in on_properties:
            yield schema, "true makes the property required, as in draft 3"
        else:
            yield schema, "true means something only on a property, so it is ignored"


def _reason_to_ignore(keyword: str, value: Any) -> str | None:
    if value is None:
        return "it is null" if keyword in _NEVER_NULL else None
    if keyword in _ANNOTATIONS and not isinstance(value, _ANNOTATIONS[keyword]):
        return "this annotation has the wrong type"
    if value == [] and (keyword in NAME_MAPS or keyword in ("allOf", "prefixItems")):
        return "it is empty"
    if keyword == "required" and (value is False or value == {}):
        return "it requires nothing"
    return None


def _drop_repeats(entries: Any) -> bool:
    """Removes the repeated entries of a list in place, and returns whether there were any."""
    if not isinstance(entries, list):
        return False
    distinct: dict[Hashable, Any] = {}
    for entry in entries:
        distinct.setdefault(_equality_key(entry), entry)
    had_repeats = len(distinct) < len(entries)
    entries[:] = distinct.values()
    return had_repeats


def _equality_key(value: Any) -> Hashable:
    """Returns a key that is equal for equal JSON values: for 1 and 1.0, but not for 1 and true."""
    if isinstance(value, dict):
        return frozenset((key, _equality_key(each)) for key, each in value.items())
    if isinstance(value, list):
        return ("array", *map(_equality_key, value))
    return isinstance(value, bool), value


def repair_for_draft_4(schema: SchemaObject) -> Repairs:
    """Rewrites what only later drafts allow in draft 4's own way."""
    if _drop_repeats(schema.get("enum")):
        yield "enum", "a repeated entry counts once"
    if schema.get("required") == []:
        del schema["required"]
        yield "required", "it is empty, so it is ignored"
    if "id" in schema and schema["id"] is None:
        del schema["id"]
        yield "id", "it is null, so it is ignored"
    if isinstance(dependencies := schema.get("dependencies"), dict) and [] in dependencies.values():
        schema["dependencies"] = {name: each for name, each in dependencies.items() if each != []}
        yield "dependencies", "an empty list is ignored"
    for keyword in sorted(_COUNTS & schema.keys()):
        if isinstance(count := schema[keyword], float) and count.is_integer():
            schema[keyword] = int(count)
            yield keyword, "it is read as an integer"
    for flag, bound in _FLAGGED_BOUNDS.items():
        if _is_number(limit := schema.get(flag)) and _is_number(other := schema.get(bound, limit)):
            is_tighter = limit >= other if bound == "minimum" else limit <= other
            schema[bound], schema[flag] = (limit, True) if is_tighter else (other, False)
            yield flag, "a number is an exclusive bound, as in later drafts"
    for child in children(schema):
        takes_booleans = child.keyword in ("additionalProperties", "additionalItems")
        if isinstance(child.value, bool) and not takes_booleans:
            child.holder[child.key] = {} if child.value else {"not": {}}
            yield child.keyword, "a boolean is a schema, as in later drafts"


def repair_for_later_draft(schema: SchemaObject, draft: int) -> Repairs:
    """Rewrites what is left over from an earlier draft, in a schema that declares this one."""
    for flag, bound in _FLAGGED_BOUNDS.items():
        if isinstance(schema.get(flag), bool) and _is_number(schema.get(bound)):
            if schema.pop(flag):
                schema[flag] = schema.pop(bound)
            yield flag, f"a boolean is a flag on {bound}, as in draft 4"
    if draft >= 2019 and str(schema.get("$id")).startswith("#/"):
        del schema["$id"]
        yield "$id", "it is only a pointer, so it is ignored"


def _is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float, Decimal)
