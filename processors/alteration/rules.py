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
    """One keyword of the client's schema, with its value."""

    keyword: str
    value: Any

    @property
    def demand(self) -> str:
        """The rule in words that can follow "The value must"."""
        if self.keyword == "format" and self.value in HINTS:
            return f"be written as {HINTS[self.value]}"
        return _DEMANDS[self.keyword].format(shorten(str(self.value)))


def rules_at(root: Any, steps: list[str]) -> list[Rule]:
    """The rules of every subschema that may describe the value at this path, in any branch."""
    schemas = list(_with_subschemas(root, [root]))
    for step in steps:
        children = [child for schema in schemas for child in _child_schemas(schema, step)]
        schemas = list(_with_subschemas(root, children))
    return [Rule(key, value) for each in schemas for key, value in each.items() if key in _DEMANDS]


def _with_subschemas(root: Any, schemas: list[Any]) -> Iterator[dict[str, Any]]:
    """Yields the schemas, and those that references and branches apply to the same value."""
    seen = set()
    while schemas:
        schema = schemas.pop()
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            schemas += [
                _resolve_reference(root, schema.get("$ref")),
                schema.get("then"),
                schema.get("else"),
            ]
            for keyword in ("allOf", "anyOf", "oneOf"):
                schemas += _or_empty(list, schema.get(keyword))


def _resolve_reference(root: Any, reference: Any) -> Any:
    """Follows a JSON pointer into the same schema. Any other kind of reference gives None."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target = root
    for step in split_pointer(unquote(reference[1:])):
        if isinstance(target, list):
            target = target[int(step)] if step.isdecimal() and int(step) < len(target) else None
        else:
            target = _or_empty(dict, target).get(step)
    return target


def split_pointer(pointer: str) -> list[str]:
    """Splits a JSON pointer into its keys and indices."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def _child_schemas(schema: dict[str, Any], step: str) -> list[Any]:
    """The subschemas that may apply to this key or index. Every pattern is taken to match."""
    if step in (properties := _or_empty(dict, schema.get("properties"))):
        return [properties[step]]
    patterned = _or_empty(dict, schema.get("patternProperties")).values()
    children = [schema.get("additionalProperties"), *patterned]
    if step.isdecimal():
        items = schema.get("items")
        prefix_items = _or_empty(list, schema.get("prefixItems", items))
        rest = schema.get("additionalItems") if isinstance(items, list) else items
        children.append(prefix_items[int(step)] if int(step) < len(prefix_items) else rest)
    return children


def _or_empty(kind: type, value: Any) -> Any:
    """A client's schema may give a keyword a value of the wrong type, which counts as empty."""
    return value if isinstance(value, kind) else kind()


def broken_by_number(rules: list[Rule], number: Decimal | None) -> Rule:
    """The rule that a meant number breaks. `number` is None if the meant text is not a number."""
    if number is not None:
        for rule in rules:
            if _is_number(rule.value) and not _satisfies(rule.keyword, decimal(rule.value), number):
                return rule
    is_integer = any(rule.keyword == "type" and "integer" in str(rule.value) for rule in rules)
    return Rule("type", "integer" if is_integer else "number")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _satisfies(keyword: str, limit: Decimal, number: Decimal) -> bool:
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
    """The rule that a refused string breaks. If its length fits, that is a pattern or a format."""
    for rule in rules:
        if rule.keyword == "maxLength" and len(text) > rule.value:
            return rule
        if rule.keyword == "minLength" and len(text) < rule.value:
            return rule
    return find_rule(rules, "pattern") or find_rule(rules, "format")


def find_rule(rules: list[Rule], keyword: str) -> Rule | None:
    return next((rule for rule in rules if rule.keyword == keyword), None)
