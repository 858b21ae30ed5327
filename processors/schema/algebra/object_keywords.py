"""The handlers of the keywords about objects. `typed_keywords.py` says what a handler does."""

from collections.abc import Iterator

from processors.regex.terms import NOTHING, RegexTerm, both, either, words
from processors.schema.algebra.context import AlgebraContext
from processors.schema.algebra.shapes import (
    NEVER,
    Object,
    PropertiesRule,
    Refs,
    Role,
    Shape,
    Witness,
)
from processors.schema.scalars.strings import STRING, other_strings, quote
from processors.schema.source.subschemas import SchemaObject

MAX_WITNESSES = 2  # in one shape. Beyond that, one member must be the witness for several rules.

_PROPERTIES_KEYWORDS = ("properties", "patternProperties", "additionalProperties")


def required(
    context: AlgebraContext, shape: Object, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    yield from with_keys(context, shape, schema[keyword], role)


def with_keys(context: AlgebraContext, shape: Object, names: list[str], role: Role) -> list[Shape]:
    """Returns the objects that have all of these keys, or, in the role FAILS, that lack one."""
    optional = [name for name in names if name not in shape.required]
    if role is not Role.FAILS:
        if shape.is_sealed and any(shape.value(name) == NEVER for name in optional):
            return []
        return [shape.with_required(names, is_described=role is Role.DESCRIBES)]
    if any(context.is_empty(shape.value(name)) for name in optional):
        return [shape]
    return [shape.with_value(name, NEVER) for name in optional]


def property_names(
    context: AlgebraContext, shape: Object, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    keys = context.key_term(context.refs(schema[keyword], role))
    if role is Role.FAILS:
        yield from _with_some_member(context, shape, keys, ())
    else:
        yield shape.replace(keys=keys if shape.keys is STRING else both(shape.keys, keys))


def properties(
    context: AlgebraContext, shape: Object, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    """Applies the three _PROPERTIES_KEYWORDS together, at the first one that the schema has."""
    if keyword != next(name for name in _PROPERTIES_KEYWORDS if name in schema):
        if role is not Role.FAILS:
            yield shape
        return
    rule = _properties_rule(context, schema, role)
    if role is not Role.FAILS:
        yield shape.replace(rules=(*shape.rules, rule))
        return
    holding = _properties_rule(context, schema, Role.TESTS)
    for name in shape.required:
        if (refs := holding.value(name)) and context.is_empty(shape.value(name) + refs):
            yield shape  # This member is always there, and always fails.
            return
    for name, refs in rule.named.items():
        yield from _with_member(context, shape, name, refs)
    for keys, refs in rule.patterns:
        yield from _with_some_member(context, shape, keys, refs)
    if rule.rest is not None:
        covered = either(words(map(quote, rule.named)), *(keys for keys, _ in rule.patterns))
        yield from _with_some_member(context, shape, other_strings(covered), rule.rest)


def _properties_rule(context: AlgebraContext, schema: SchemaObject, role: Role) -> PropertiesRule:
    if (id(schema), role) not in context.properties_rules:
        named = {name: context.refs(s, role) for name, s in schema.get("properties", {}).items()}
        patterns = []
        for pattern, subschema in schema.get("patternProperties", {}).items():
            keys = context.pattern_term(pattern, schema, "patternProperties") or NOTHING
            patterns.append((keys, context.refs(subschema, role)))
        additional = schema.get("additionalProperties")
        rest = None if additional is None else context.refs(additional, role)
        rule = PropertiesRule(named, tuple(patterns), rest, declares=role is Role.DESCRIBES)
        context.properties_rules[id(schema), role] = rule
    return context.properties_rules[id(schema), role]


def _with_member(context: AlgebraContext, shape: Object, name: str, refs: Refs) -> Iterator[Object]:
    """Yields the objects that have this key with a value that meets `refs`, if there can be any."""
    if not context.is_empty(shape.value(name) + refs):
        yield shape.with_value(name, refs).with_required([name], is_described=False)


def _with_some_member(
    context: AlgebraContext, shape: Object, keys: RegexTerm, refs: Refs
) -> Iterator[Shape]:
    """Yields the objects in which some member has one of `keys` and a value that meets `refs`.

    That member is an earlier witness, a new one, or one with a listed key.
    """
    if context.is_empty(refs):
        return
    is_closed = shape.is_sealed or any(r.rest == NEVER and not r.patterns for r in shape.rules)
    if not is_closed:
        new = Witness(keys, refs, considered=frozenset(shape.listed()))
        for index, old in enumerate(shape.witnesses):
            merged = Witness(both(old.keys, keys), old.value + refs, old.considered)
            others = shape.witnesses[:index] + shape.witnesses[index + 1 :]
            yield shape.replace(witnesses=(*others, merged))
        if len(shape.witnesses) < MAX_WITNESSES:
            yield shape.replace(witnesses=(*shape.witnesses, new))
        else:
            context.narrowed = True
    for name in shape.listed():
        if keys.matches(quote(name)):
            yield from _with_member(context, shape, name, refs)


def with_listed_witnesses(context: AlgebraContext, shape: Shape) -> list[Shape]:
    """Adds the variants in which a witness has a key that was listed only after it was made."""
    if not isinstance(shape, Object) or not shape.witnesses:
        return [shape]
    listed = shape.listed()
    variants = [shape.replace(witnesses=())]
    for witness in shape.witnesses:
        names = [
            n for n in listed if n not in witness.considered and witness.keys.matches(quote(n))
        ]
        with_listed_key = [
            result
            for variant in variants
            for name in names
            for result in _with_member(context, variant, name, witness.value)
        ]
        unlisted = witness._replace(considered=frozenset(listed))
        with_unlisted_key = [v.replace(witnesses=(*v.witnesses, unlisted)) for v in variants]
        variants = with_listed_key + with_unlisted_key
    return list(variants)


def unevaluated_properties(
    context: AlgebraContext, before: Object, shape: Object, schema: SchemaObject
) -> Shape:
    """Applies the keyword to the keys that no rule has evaluated since the shape was `before`."""
    rules = [rule for rule in shape.rules[len(before.rules) :] if rule.evaluates]
    if "unevaluatedProperties" not in schema or any(rule.rest is not None for rule in rules):
        return shape
    named: dict[str, Refs] = {name: () for rule in rules for name in rule.named}
    patterns = tuple((keys, ()) for rule in rules for keys, _ in rule.patterns)
    rest = context.refs(schema["unevaluatedProperties"], Role.DESCRIBES)
    return shape.replace(rules=(*shape.rules, PropertiesRule(named, patterns, rest)))
