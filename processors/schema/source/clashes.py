"""Explains why a schema has no value, by naming the rules that clash, such as two bounds.

Each JSON type has one *measure*: a number's value, a string's length, and the count of an array's
items or of an object's keys. Many rules put a limit on it. `required` with three names is a lower
limit of 3, and `"format": "date"` is an upper limit of 10. Two limits clash if they leave no room.
A schema is explained if each type that it allows has a clash. Some schemas are empty for other
reasons, such as two patterns with no common match, and get no explanation.
"""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from math import ceil, inf
from typing import Any, NamedTuple

from processors.errors import shorten, show
from processors.regex.errors import UnsupportedPatternError
from processors.regex.patterns import containing
from processors.regex.terms import NOTHING
from processors.schema.scalars.formats import format_content
from processors.schema.scalars.intervals import Bound, Interval
from processors.schema.scalars.numbers import decimal, least_common_multiple
from processors.schema.source.keywords import FIRST_DRAFT, is_exclusive, json_type_of
from processors.schema.source.pointers import schema_at
from processors.schema.source.references import SchemaIndex
from processors.schema.source.subschemas import SchemaObject, prefix_and_rest

MAX_VISITS = 200  # how many children and branches are examined for one explanation
MAX_CLASHES_SHOWN = 3

_JSON_TYPES = ("null", "boolean", "number", "string", "array", "object")
_UNITS = {"string": "character", "array": "item", "object": "key"}
_LOWER_BOUNDS = {
    **dict.fromkeys(["minimum", "exclusiveMinimum"], "number"),
    "minLength": "string",
    "minItems": "array",
    "minProperties": "object",
}
_UPPER_BOUNDS = {
    **dict.fromkeys(["maximum", "exclusiveMaximum"], "number"),
    "maxLength": "string",
    "maxItems": "array",
    "maxProperties": "object",
}


class _Rule(NamedTuple):
    schema: SchemaObject
    keyword: str
    remark: str = ""  # what the rule implies, if its value does not show that

    @property
    def value(self) -> Any:
        return self.schema[self.keyword]


class _Limit(NamedTuple):
    bound: Bound
    is_lower: bool
    rule: _Rule


Clash = list[_Rule]  # rules that cannot all hold


def explain_clashes(index: SchemaIndex, pointer: str) -> str:
    """Names the rules that clash in the subschema at `pointer`. Returns "" if none were found."""
    schema = schema_at(index.root, pointer)
    if schema is False:  # As in `"items": false`, the clash is with a rule beside it.
        schema = schema_at(index.root, pointer.removesuffix("/items"))

    def describe(rule: _Rule) -> str:
        is_decimal = isinstance(rule.value, Decimal)
        text = f'"{rule.keyword}": {shorten(str(rule.value)) if is_decimal else show(rule.value)}'
        if rule.remark:
            text += f" ({rule.remark})"
        if (place := index.pointer(rule.schema)) != pointer:
            text += f" at '#{shorten(place)}'"
        return text

    sentences: dict[str, None] = {}
    for clash in _ClashFinder(index).find([schema])[:MAX_CLASHES_SHOWN]:
        first, *others = map(describe, clash)
        sentence = f"{first} clashes with {' and '.join(others)}" if others else f"{first} is empty"
        sentences[sentence] = None
    return "; ".join(sentences)


class _ClashFinder:
    def __init__(self, index: SchemaIndex) -> None:
        self._index = index
        self._visits = 0

    def find(self, schemas: list[Any], entered: frozenset[int] = frozenset()) -> list[Clash]:
        """Returns clashes that leave no value for all of `schemas` together, or else none.

        `entered` has the id() of each union of which a branch is already among `schemas`.
        """
        self._visits += 1
        if self._visits > MAX_VISITS:
            return []
        rules = [
            _Rule(conjunct, keyword)
            for schema in schemas
            for conjunct in self._index.conjuncts(schema, follow_references=True)
            for keyword in conjunct
            if FIRST_DRAFT.get(keyword, inf) <= self._index.draft
        ]
        if clashes := self._in_every_type(rules):
            return clashes
        for union in _values_of(rules, "anyOf", "oneOf"):
            if id(union) not in entered:
                found = [self.find([*schemas, each], entered | {id(union)}) for each in union]
                if all(found):
                    return [clash for clashes in found for clash in clashes]
        return []

    def _in_every_type(self, rules: list[_Rule]) -> list[Clash]:
        types, narrowing = set(_JSON_TYPES), []
        for rule in rules:
            if not types <= (allowed := _allowed_types(rule)):
                types &= allowed
                narrowing.append(rule)
            if not types:
                return [narrowing if allowed else [rule]]
        clashes: list[Clash] = []
        for json_type in sorted(types):
            if not (found := self._in_type(rules, json_type)):
                return []
            clashes += found
        return clashes

    def _in_type(self, rules: list[_Rule], json_type: str) -> list[Clash]:
        limits = [limit for rule in rules for limit in self._limits(rule, json_type)]
        if clash := _clash_of_limits(limits, _steps(rules) if json_type == "number" else []):
            return [clash]
        if json_type == "object":
            return self._in_required_members(rules)
        if json_type == "array":
            needs_item = any(limit.is_lower and limit.bound.value > 0 for limit in limits)
            return self._in_items(rules, needs_item)
        return []

    def _in_required_members(self, rules: list[_Rule]) -> list[Clash]:
        closing = [rule for rule in rules if _forbids_other_keys(rule)]
        properties = _values_of(rules, "properties")
        for required in (rule for rule in rules if rule.keyword == "required"):
            for name in required.value:
                for rule in closing:
                    if name not in rule.schema.get("properties", ()):
                        remark = f'{show(name)} is not in "properties"'
                        return [[required, rule._replace(remark=remark)]]
                schemas = [each[name] for each in properties if name in each]
                if schemas and (clashes := self.find(schemas)):
                    return clashes
        return []

    def _in_items(self, rules: list[_Rule], needs_item: bool) -> list[Clash]:
        for rule in rules:
            if rule.keyword == "contains" and self._index.draft >= 2019:
                counts = rule.schema
                if counts.get("minContains", 1) > counts.get("maxContains", inf):
                    lower = "minContains" if "minContains" in counts else "contains"
                    return [[_Rule(counts, lower), _Rule(counts, "maxContains")]]
        if not needs_item:
            return []
        with_items = (rule.schema for rule in rules if rule.keyword in ("items", "prefixItems"))
        lists = (prefix_and_rest(schema, self._index.draft) for schema in with_items)
        return self.find([prefix[0] if prefix else rest for prefix, rest in lists])

    def _limits(self, rule: _Rule, json_type: str) -> Iterator[_Limit]:
        """Yields the limits that a rule puts on the measure of this type."""
        keyword = rule.keyword
        if json_type in (_LOWER_BOUNDS.get(keyword), _UPPER_BOUNDS.get(keyword)):
            if not isinstance(rule.value, bool):  # Draft 4's flag is read with its bound.
                is_open = json_type == "number" and is_exclusive(rule.schema, keyword)
                if is_open and keyword in ("minimum", "maximum"):
                    rule = rule._replace(remark="exclusive")
                yield _Limit(
                    Bound(decimal(rule.value), not is_open), keyword in _LOWER_BOUNDS, rule
                )
            return
        low, high, rule = self._implied_range(rule, json_type)
        for value, is_lower, word in ((low, True, "at least"), (high, False, "at most")):
            if value is not None and value != inf:
                unit = _UNITS.get(json_type)
                remark = f"{word} {int(value)} {unit}{'' if value == 1 else 's'}" if unit else ""
                yield _Limit(
                    Bound(decimal(value), inclusive=True), is_lower, rule._replace(remark=remark)
                )

    def _implied_range(
        self, rule: _Rule, json_type: str
    ) -> tuple[float | None, float | None, _Rule]:
        """Returns the least and greatest measure that a rule allows, and the rule to name."""
        schema, draft = rule.schema, self._index.draft
        match json_type, rule.keyword:
            case "number" | "string" | "array" | "object", "enum" | "const":
                values = [each for each in _listed_values(rule) if json_type_of(each) == json_type]
                measures = values if json_type == "number" else list(map(len, values))
                return min(measures), max(measures), rule
            case "string", "pattern":
                with suppress(UnsupportedPatternError):
                    if (term := containing(rule.value).term) is not NOTHING:
                        return term.min_length, term.max_length, rule
            case "string", "format" if content := format_content(rule.value):
                return content.min_length, content.max_length, rule
            case "array", "contains" if draft >= 2019 and "minContains" in schema:
                return schema["minContains"], None, _Rule(schema, "minContains")
            case "array", "contains":
                return 1, None, rule
            case "array", "items":
                prefix, rest = prefix_and_rest(schema, draft)
                if rest is False:
                    closing = "items" if rule.value is False else "additionalItems"
                    return None, len(prefix), _Rule(schema, closing)
            case "array", "uniqueItems" if rule.value:
                prefix, rest = prefix_and_rest(schema, draft)
                if isinstance(rest, dict):
                    return None, len(prefix) + self._count_values(rest), rule
            case "object", "required":
                return len(rule.value), None, rule
            case "object", _ if _forbids_other_keys(rule):
                return None, len(schema.get("properties", ())), rule
        return None, None, rule

    def _count_values(self, schema: SchemaObject) -> float:
        """Returns an upper bound on the number of values, if they are listed or are booleans."""
        counts = [inf]
        for each in self._index.conjuncts(schema, follow_references=True):
            if "enum" in each:
                counts.append(len(each["enum"]))
            if each.get("type") == "boolean":
                counts.append(2)
        return min(counts)


def _clash_of_limits(limits: list[_Limit], steps: list[tuple[Decimal, _Rule]]) -> Clash:
    """Returns the rules that leave no value between the tightest limits, if there is none."""
    lowers = [limit for limit in limits if limit.is_lower]
    uppers = [limit for limit in limits if not limit.is_lower]
    if not lowers or not uppers:
        return []
    lower = max(lowers, key=lambda limit: (limit.bound.value, not limit.bound.inclusive))
    upper = min(uppers, key=lambda limit: limit.bound)
    rules = [lower.rule] if lower.rule == upper.rule else [lower.rule, upper.rule]
    if Interval(lower.bound, upper.bound).is_empty:
        return rules
    if not steps:
        return []
    step = Fraction(reduce(least_common_multiple, (step for step, _ in steps)))
    low, high = Fraction(lower.bound.value), Fraction(upper.bound.value)
    first = ceil(low / step) * step
    if first == low and not lower.bound.inclusive:
        first += step
    has_multiple = first <= high if upper.bound.inclusive else first < high
    return [] if has_multiple else [*(rule for _, rule in steps), *rules]


def _steps(rules: list[_Rule]) -> list[tuple[Decimal, _Rule]]:
    """Returns each number of which a value must be a multiple, with the rule that says so."""
    steps = []
    for rule in rules:
        if rule.keyword == "multipleOf":
            steps.append((decimal(rule.value), rule))
        elif rule.keyword == "type" and "number" not in _type_names(rule):
            steps.append((Decimal(1), rule))
    return steps


def _allowed_types(rule: _Rule) -> set[str]:
    if rule.keyword == "type":
        return {"number" if name == "integer" else name for name in _type_names(rule)}
    if rule.keyword in ("enum", "const"):
        return set(map(json_type_of, _listed_values(rule)))
    return set(_JSON_TYPES)


def _type_names(rule: _Rule) -> list[str]:
    return [rule.value] if isinstance(rule.value, str) else rule.value


def _listed_values(rule: _Rule) -> list[Any]:
    return rule.value if rule.keyword == "enum" else [rule.value]


def _values_of(rules: list[_Rule], *keywords: str) -> list[Any]:
    return [rule.value for rule in rules if rule.keyword in keywords]


def _forbids_other_keys(rule: _Rule) -> bool:
    is_closed = rule.keyword == "additionalProperties" and rule.value is False
    return is_closed and not rule.schema.get("patternProperties")
