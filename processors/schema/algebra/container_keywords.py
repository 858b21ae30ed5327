"""What each keyword about arrays and objects leaves of a shape, when it must hold or must fail.

Yielding the very shape that came in says that the keyword changes nothing, which ends the search
for other ways to fail.
"""

from collections.abc import Iterator
from math import inf
from typing import TYPE_CHECKING, Any

from processors.regex.terms import NOTHING, RegexTerm, both, either, words
from processors.schema.algebra.scalar_keywords import Keywords
from processors.schema.algebra.shapes import (
    NEVER,
    Array,
    Container,
    Contains,
    Items,
    Members,
    Object,
    Refs,
    Role,
    Shape,
    Witness,
)
from processors.schema.scalars import strings
from processors.schema.scalars.strings import STRING, quote

if TYPE_CHECKING:
    from processors.schema.algebra.algebra import Algebra

MAX_WITNESSES = 2  # of one shape. Beyond that, one member must do for several.


def count(_: "Algebra", shape: Container, schema: Keywords, key: str, role: Role) -> list[Shape]:
    limit, is_least = int(schema[key]), key.startswith("min")
    if role is Role.FAILS:
        return shape.counted(high=limit - 1) if is_least else shape.counted(low=limit + 1)
    return shape.counted(low=limit) if is_least else shape.counted(high=limit)


def unique(algebra: "Algebra", shape: Array, schema: Keywords, key: str, role: Role) -> list[Shape]:
    if role is not Role.FAILS:
        return [shape.but(unique=True) if schema[key] else shape]
    if schema[key] and not shape.unique and shape.high > 1:
        return algebra.give_up(shape, schema, key)
    return []


def items(
    algebra: "Algebra", shape: Array, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    prefix, rest = schema.get("prefixItems", []), schema.get("items")
    if algebra.source.draft < 2020:
        prefix, rest = (rest, schema.get("additionalItems")) if type(rest) is list else ([], rest)
    if key == "prefixItems" and "items" in schema:  # both are applied at `items`
        yield from [shape] if role is not Role.FAILS else []
    elif role is not Role.FAILS:
        rule = Items(
            tuple(algebra.refs(item, role) for item in prefix),
            None if rest is None else algebra.refs(rest, role),
        )
        yield shape.but(rules=(*shape.rules, rule))
    else:
        for index, item in enumerate(prefix):
            rule = Items((*[()] * index, algebra.refs(item, role)), None, evaluates=False)
            yield from shape.but(rules=(*shape.rules, rule)).counted(low=index + 1)
        bad = NEVER if rest is None else algebra.refs(rest, role)
        places = range(len(prefix), max(shape.fixed, len(prefix)) + 1)
        if not all(algebra.is_empty(shape.item(index) + bad) for index in places):
            yield shape.but(contains=(*shape.contains, Contains(bad, (), 1, inf, len(prefix))))


def contains(
    algebra: "Algebra", shape: Array, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    counts = schema if algebra.source.draft >= 2019 else {}
    low, high = int(counts.get("minContains", 1)), counts.get("maxContains", inf)
    spans = [(0, low - 1), (high + 1, inf)] if role is Role.FAILS else [(low, high)]
    matching = algebra.refs(schema[key], Role.TESTS if role is Role.FAILS else role)
    for low, high in spans:
        if low <= high and low < inf:
            other = algebra.refs(schema[key], Role.FAILS) if high < inf else ()
            wish = Contains(matching, other, int(low), high)
            yield shape.but(contains=(*shape.contains, wish))


def required(
    algebra: "Algebra", shape: Object, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    yield from with_keys(algebra, shape, schema[key], role)


def with_keys(algebra: "Algebra", shape: Object, names: list[str], role: Role) -> list[Shape]:
    optional = [name for name in names if name not in shape.required]
    if role is not Role.FAILS:
        if shape.sealed and any(shape.value(name) == NEVER for name in optional):
            return []
        return [shape.requiring(names, described=role is Role.DESCRIBES)]
    if any(algebra.is_empty(shape.value(name)) for name in optional):
        return [shape]
    return [shape.having(name, NEVER) for name in optional]


def property_names(
    algebra: "Algebra", shape: Object, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    names = algebra.strings(algebra.refs(schema[key], role))
    if role is Role.FAILS:
        yield from _with_member(algebra, shape, names, ())
    else:
        yield shape.but(keys=names if shape.keys is STRING else both(shape.keys, names))


def members(
    algebra: "Algebra", shape: Object, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    """`properties`, `patternProperties` and `additionalProperties`, applied together."""
    if key != next(name for name in MEMBER_KEYWORDS if name in schema):
        yield from [shape] if role is not Role.FAILS else []
        return
    rule = members_rule(algebra, schema, role)
    if role is not Role.FAILS:
        yield shape.but(rules=(*shape.rules, rule))
        return
    holds = members_rule(algebra, schema, Role.TESTS)
    for name in shape.required:
        if (refs := holds.value(name)) and algebra.is_empty(shape.value(name) + refs):
            yield shape
            return
    for name, refs in rule.named.items():
        yield from _with_named(algebra, shape, name, refs)
    for term, refs in rule.patterns:
        yield from _with_member(algebra, shape, term, refs)
    if rule.rest is not None:
        taken = either(words(map(quote, rule.named)), *(term for term, _ in rule.patterns))
        yield from _with_member(algebra, shape, strings.outside(taken), rule.rest)


MEMBER_KEYWORDS = ("properties", "patternProperties", "additionalProperties")


def members_rule(algebra: "Algebra", schema: Keywords, role: Role) -> Members:
    if (id(schema), role) not in algebra.rules:
        named = {name: algebra.refs(s, role) for name, s in schema.get("properties", {}).items()}
        patterns = tuple(
            (
                algebra.pattern(pattern, schema, "patternProperties") or NOTHING,
                algebra.refs(s, role),
            )
            for pattern, s in schema.get("patternProperties", {}).items()
        )
        rest = schema.get("additionalProperties")
        rest_refs = None if rest is None else algebra.refs(rest, role)
        algebra.rules[id(schema), role] = Members(
            named, patterns, rest_refs, role is Role.DESCRIBES
        )
    return algebra.rules[id(schema), role]


def _with_named(algebra: "Algebra", shape: Object, name: str, refs: Refs) -> Iterator[Object]:
    if not algebra.is_empty(shape.value(name) + refs):
        yield shape.having(name, refs).requiring([name], described=False)


def _with_member(algebra: "Algebra", shape: Object, keys: RegexTerm, refs: Refs) -> Iterator[Shape]:
    """Some member has a key among `keys` and a value that meets `refs`."""
    if algebra.is_empty(refs):
        return
    is_closed = shape.sealed or any(r.rest == NEVER and not r.patterns for r in shape.rules)
    if not is_closed:
        new = Witness(keys, refs, frozenset(shape.listed()))
        for index, old in enumerate(shape.witnesses):
            merged = Witness(both(old.keys, keys), old.value + refs, old.considered)
            others = shape.witnesses[:index] + shape.witnesses[index + 1 :]
            yield shape.but(witnesses=(*others, merged))
        if len(shape.witnesses) < MAX_WITNESSES:
            yield shape.but(witnesses=(*shape.witnesses, new))
        else:
            algebra.narrowed = True
    for name in shape.listed():
        if keys.matches(quote(name)):
            yield from _with_named(algebra, shape, name, refs)


def with_listed_witnesses(algebra: "Algebra", shape: Shape) -> list[Shape]:
    """A key that was listed only after a witness was asked for can be that witness too."""
    if not isinstance(shape, Object) or not shape.witnesses:
        return [shape]
    listed = shape.listed()
    shapes = [shape.but(witnesses=())]
    for witness in shape.witnesses:
        names = [
            n for n in listed if n not in witness.considered and witness.keys.matches(quote(n))
        ]
        unlisted = witness._replace(considered=frozenset(listed))
        shapes = [
            *(
                way
                for each in shapes
                for name in names
                for way in _with_named(algebra, each, name, witness.value)
            ),
            *(each.but(witnesses=(*each.witnesses, unlisted)) for each in shapes),
        ]
    return list(shapes)


def close_unevaluated(algebra: "Algebra", before: Shape, shape: Shape, schema: Keywords) -> Shape:
    """Apply `unevaluated...` to whatever the rules that were added since `before` leave over."""
    if isinstance(shape, Object) and isinstance(before, Object):
        rules = [rule for rule in shape.rules[len(before.rules) :] if rule.evaluates]
        if "unevaluatedProperties" not in schema or any(r.rest is not None for r in rules):
            return shape
        named: dict[str, Refs] = {name: () for rule in rules for name in rule.named}
        patterns = tuple((term, ()) for rule in rules for term, _ in rule.patterns)
        rest = algebra.refs(schema["unevaluatedProperties"], Role.DESCRIBES)
        return shape.but(rules=(*shape.rules, Members(named, patterns, rest)))
    if isinstance(shape, Array) and isinstance(before, Array) and "unevaluatedItems" in schema:
        lists = [rule for rule in shape.rules[len(before.rules) :] if rule.evaluates]
        if any(rule.rest is not None for rule in lists):
            return shape
        if len(shape.contains) > len(before.contains):
            algebra.leave(schema, "unevaluatedItems")
            return shape
        prefix = ((),) * max((len(rule.prefix) for rule in lists), default=0)
        rest = algebra.refs(schema["unevaluatedItems"], Role.DESCRIBES)
        return shape.but(rules=(*shape.rules, Items(prefix, rest)))
    return shape


def exactly(value: list[Any] | dict[str, Any], draft: int) -> Keywords:
    """A schema that only `value` satisfies."""
    if isinstance(value, dict):
        properties = {name: {"enum": [member]} for name, member in value.items()}
        limits = {"required": list(value), "additionalProperties": False}
        return {"type": "object", "properties": properties, **limits}
    size = {"minItems": len(value), "maxItems": len(value)}
    keyword = "prefixItems" if draft == 2020 else "items"
    return {"type": "array", keyword: [{"enum": [item]} for item in value], **size}
