"""The handlers of the keywords about arrays. `typed_keywords.py` says what a handler does."""

from collections.abc import Iterator
from math import inf

from processors.schema.algebra.context import AlgebraContext
from processors.schema.algebra.shapes import NEVER, Array, ContainsRule, ItemsRule, Role, Shape
from processors.schema.source.subschemas import SchemaObject, prefix_and_rest


def unique_items(
    context: AlgebraContext, shape: Array, schema: SchemaObject, keyword: str, role: Role
) -> list[Shape]:
    if role is not Role.FAILS:
        return [shape.replace(unique=True) if schema[keyword] else shape]
    if schema[keyword] and not shape.unique and shape.max_count > 1:
        return context.approximate_failure(shape, schema, keyword)
    return []


def items(
    context: AlgebraContext, shape: Array, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    """Applies `prefixItems`, `items` and `additionalItems` together, at `items` if it is there."""
    if keyword == "prefixItems" and "items" in schema:
        if role is not Role.FAILS:
            yield shape
        return
    prefix, rest = prefix_and_rest(schema, context.source.draft)
    if role is not Role.FAILS:
        rule = ItemsRule(
            prefix=tuple(context.refs(item, role) for item in prefix),
            rest=None if rest is None else context.refs(rest, role),
        )
        yield shape.replace(rules=(*shape.rules, rule))
        return
    for index, item in enumerate(prefix):  # The item at `index` is there, and fails.
        any_values = [()] * index
        rule = ItemsRule((*any_values, context.refs(item, role)), rest=None, evaluates=False)
        yield from shape.replace(rules=(*shape.rules, rule)).with_count(low=index + 1)
    failing = NEVER if rest is None else context.refs(rest, role)
    indices = range(len(prefix), max(shape.prefix_length, len(prefix)) + 1)
    if not all(context.is_empty(shape.item(index) + failing) for index in indices):
        some_item_fails = ContainsRule(failing, other=(), low=1, high=inf, start=len(prefix))
        yield shape.replace(contains=(*shape.contains, some_item_fails))


def contains(
    context: AlgebraContext, shape: Array, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    counts = schema if context.source.draft >= 2019 else {}
    low, high = int(counts.get("minContains", 1)), counts.get("maxContains", inf)
    count_ranges = [(0, low - 1), (high + 1, inf)] if role is Role.FAILS else [(low, high)]
    matching = context.refs(schema[keyword], Role.TESTS if role is Role.FAILS else role)
    for low, high in count_ranges:
        if low <= high and low < inf:
            other = context.refs(schema[keyword], Role.FAILS) if high < inf else ()
            rule = ContainsRule(matching, other, int(low), high)
            yield shape.replace(contains=(*shape.contains, rule))


def unevaluated_items(
    context: AlgebraContext, before: Array, shape: Array, schema: SchemaObject
) -> Shape:
    """Applies the keyword to the items that no rule has evaluated since the shape was `before`."""
    rules = [rule for rule in shape.rules[len(before.rules) :] if rule.evaluates]
    if "unevaluatedItems" not in schema or any(rule.rest is not None for rule in rules):
        return shape
    if len(shape.contains) > len(before.contains):
        context.check_after(schema, "unevaluatedItems")
        return shape
    prefix = ((),) * max((len(rule.prefix) for rule in rules), default=0)
    rest = context.refs(schema["unevaluatedItems"], Role.DESCRIBES)
    return shape.replace(rules=(*shape.rules, ItemsRule(prefix, rest)))
