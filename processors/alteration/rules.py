"""Names the keyword that a value breaks, and says what it demands. It runs no client's regex."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote

from processors.errors import shorten
from processors.schema.scalars.numbers import decimal, divides
from processors.schema.source.format_hints import HINTS

_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
_DEMANDS = {keyword: f"be {words} {{}}" for keyword, words in _BOUNDS.items()} | {
    "multipleOf": "be a multiple of {}",
    "type": "be a JSON {}",
    "minLength": "have at least {} characters",
    "maxLength": "have at most {} characters",
    "pattern": "match the pattern {}",
    "format": "have the format {}",
    "minItems": "have at least {} items",
    "maxItems": "have at most {} items",
}


class Rule(NamedTuple):
    keyword: str
    value: Any

    @property
    def demand(self) -> str:
        """It completes "The value must"."""
        if self.keyword == "format" and self.value in HINTS:
            return f"be written as {HINTS[self.value]}"
        return _DEMANDS[self.keyword].format(shorten(str(self.value)))


def rules_at(root: Any, steps: list[str]) -> list[Rule]:
    """Those of every subschema that may describe the value at this path, in any branch."""
    schemas = list(_applicable(root, [root]))
    for step in steps:
        schemas = list(_applicable(root, [each for s in schemas for each in _children(s, step)]))
    return [Rule(key, value) for each in schemas for key, value in each.items() if key in _DEMANDS]


def _applicable(root: Any, schemas: list[Any]) -> Iterator[dict[str, Any]]:
    seen = set()
    while schemas:
        schema = schemas.pop()
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            schemas += [_referred(root, schema.get("$ref")), schema.get("then"), schema.get("else")]
            for keyword in ("allOf", "anyOf", "oneOf"):
                schemas += _of_type(list, schema.get(keyword))


def _referred(root: Any, reference: Any) -> Any:
    """It follows a JSON pointer into the same schema, and no other kind of reference."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target = root
    for step in steps_of(unquote(reference[1:])):
        members = dict(enumerate(target)) if isinstance(target, list) else _of_type(dict, target)
        target = members.get(int(step) if isinstance(target, list) and step.isdecimal() else step)
    return target


def steps_of(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def _children(schema: dict[str, Any], step: str) -> list[Any]:
    if step in (properties := _of_type(dict, schema.get("properties"))):
        return [properties[step]]
    patterned = _of_type(dict, schema.get("patternProperties")).values()
    children = [schema.get("additionalProperties"), *patterned]
    if step.isdecimal():
        items = schema.get("items")
        firsts = _of_type(list, schema.get("prefixItems", items))
        rest = schema.get("additionalItems") if isinstance(items, list) else items
        children.append(firsts[int(step)] if int(step) < len(firsts) else rest)
    return children


def _of_type(kind: type, value: Any) -> Any:
    """The schema is as the client sent it, so a keyword may have a value that we ignore."""
    return value if isinstance(value, kind) else kind()


def broken_by_number(rules: list[Rule], number: Decimal | None) -> Rule:
    """For a value that was to be a number. None stands for text that is not one."""
    for rule in rules:
        is_limit = isinstance(rule.value, int | float | Decimal) and not isinstance(
            rule.value, bool
        )
        if (
            number is not None
            and is_limit
            and not _holds(rule.keyword, decimal(rule.value), number)
        ):
            return rule
    is_integer = any(rule.keyword == "type" and "integer" in str(rule.value) for rule in rules)
    return Rule("type", "integer" if is_integer else "number")


def _holds(keyword: str, limit: Decimal, number: Decimal) -> bool:
    match keyword:
        case "minimum":
            return number >= limit
        case "exclusiveMinimum":
            return number > limit
        case "maximum":
            return number <= limit
        case "exclusiveMaximum":
            return number < limit
        case "multipleOf":
            return divides(limit, number)
    return True


def broken_by_string(rules: list[Rule], text: str) -> Rule | None:
    """For a string that the schema refuses. If its length fits, the fault is its form."""
    for rule in rules:
        if rule.keyword == "maxLength" and len(text) > rule.value:
            return rule
        if rule.keyword == "minLength" and len(text) < rule.value:
            return rule
    return first_of(rules, "pattern") or first_of(rules, "format")


def first_of(rules: list[Rule], keyword: str) -> Rule | None:
    return next((rule for rule in rules if rule.keyword == keyword), None)
