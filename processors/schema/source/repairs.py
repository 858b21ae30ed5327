"""Mends what a metaschema refuses, where the author can only have meant one thing."""

from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Any, TypeGuard

from processors.schema.source.subschemas import KEYWORDS_WITH_SCHEMAS, NAME_MAPS, slots

Keywords = dict[str, Any]
Mended = Iterator[tuple[str, str]]  # each keyword that was changed, and how it is now read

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


def mend(schema: Keywords) -> Mended:
    """The slips that are such in every draft. `schema` is changed in place."""
    for keyword, value in list(schema.items()):
        if why := _why_absent(keyword, value):
            del schema[keyword]
            yield keyword, f"{why}, so it is ignored"
    if isinstance(kinds := schema.get("type"), list) and None in kinds:
        schema["type"] = ["null" if kind is None else kind for kind in kinds]
        yield "type", 'null is read as "null"'
    for keyword in ("type", "required"):
        if _drop_repeats(schema.get(keyword)):
            yield keyword, "a repeated entry counts once"
    for keyword in ("dependencies", "dependentRequired"):
        lists = schema[keyword].values() if isinstance(schema.get(keyword), dict) else ()
        if sum(map(_drop_repeats, lists)):
            yield keyword, "a repeated entry counts once"


def _why_absent(keyword: str, value: Any) -> str | None:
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
    if not isinstance(entries, list):
        return False
    distinct: dict[Hashable, Any] = {}
    for entry in entries:
        distinct.setdefault(_identity(entry), entry)
    had_repeats = len(distinct) < len(entries)
    entries[:] = distinct.values()
    return had_repeats


def _identity(value: Any) -> Hashable:
    """Equal for equal JSON values: 1 and 1.0 are, and 1 and true are not."""
    if isinstance(value, dict):
        return frozenset((key, _identity(each)) for key, each in value.items())
    if isinstance(value, list):
        return ("array", *map(_identity, value))
    return isinstance(value, bool), value


def mend_for_draft_4(schema: Keywords) -> Mended:
    """What later drafts allow, and this one has its own way to say."""
    if _drop_repeats(schema.get("enum")):
        yield "enum", "a repeated entry counts once"
    if schema.get("required") == []:
        del schema["required"]
        yield "required", "it is empty, so it is ignored"
    if "id" in schema and schema["id"] is None:
        del schema["id"]
        yield "id", "it is null, so it is ignored"
    if isinstance(needs := schema.get("dependencies"), dict) and [] in needs.values():
        schema["dependencies"] = {name: need for name, need in needs.items() if need != []}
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
    for slot in slots(schema):
        takes_booleans = slot.keyword in ("additionalProperties", "additionalItems")
        if isinstance(slot.value, bool) and not takes_booleans:
            slot.holder[slot.key] = {} if slot.value else {"not": {}}
            yield slot.keyword, "a boolean is a schema, as in later drafts"


def mend_for_later_draft(schema: Keywords, draft: int) -> Mended:
    """What is left over from an earlier draft, in a schema that declares this one."""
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
