"""The handlers of the keywords about scalars. `typed_keywords.py` says what a handler does."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from processors.regex.terms import NOTHING, both, other_than, words
from processors.schema.algebra.context import AlgebraContext
from processors.schema.algebra.shapes import (
    Array,
    ItemsRule,
    Number,
    Object,
    PropertiesRule,
    Role,
    Scalar,
    Shape,
    String,
)
from processors.schema.scalars import numbers, strings
from processors.schema.scalars.formats import format_term
from processors.schema.scalars.intervals import Bound
from processors.schema.scalars.numbers import decimal, plain_text
from processors.schema.source.keywords import is_exclusive
from processors.schema.source.subschemas import SchemaObject

_ASSERTED_CONTENT = ("application/json", "base64", "base64url", "base32", "base32hex", "base16")


def of_type(shape: Shape, types: list[str], role: Role) -> list[Shape]:
    must_hold = role is not Role.FAILS
    if isinstance(shape, Number) and "integer" in types and "number" not in types:
        if must_hold:
            return [shape.replace(is_integer=True)]
        return [] if shape.is_integer else shape.intersect(numbers.non_multiples(decimal(1)))
    holds = shape.json_type in types
    return [shape] if holds == must_hold else []


def among(shape: Scalar, values: list[Any], role: Role) -> list[Shape]:
    """Applies an `enum` whose `values` are all of the shape's own type."""
    if isinstance(shape, Number):
        exact = [decimal(value) for value in values]
        if role is Role.FAILS:
            others = other_than(numbers.every_spelling(exact))
            return shape.intersect(both(numbers.WITHOUT_EXPONENT, others))
        # A value that the author wrote as 1.0 may be written both as 1 and as 1.0.
        floats = (f"{value:.1f}" for value in values if type(value) is float and value % 1 == 0)
        return shape.intersect(words([*map(plain_text, exact), *floats]))
    texts = words(map(strings.quote, values))
    if role is not Role.FAILS:
        return shape.intersect(texts)
    others = strings.other_strings(texts) if isinstance(shape, String) else other_than(texts)
    return shape.intersect(others)


def length(
    _: AlgebraContext, shape: String, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    limit, is_minimum = int(schema[keyword]), keyword == "minLength"
    if role is Role.FAILS:  # To fail a minimum of 3 is to meet a maximum of 2, and conversely.
        limit = limit - 1 if is_minimum else limit + 1
        is_minimum = not is_minimum
    if is_minimum:
        yield shape.replace(min_length=max(shape.min_length, limit))
    else:
        yield shape.replace(max_length=min(shape.max_length, limit))


def pattern_or_format(
    context: AlgebraContext, shape: Scalar, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    if keyword == "pattern":
        term = context.pattern_term(schema["pattern"], schema, keyword)
    elif id(schema) in context.source.formats_checked_after:
        context.check_after(schema, keyword)
        term = None
    elif (term := format_term(schema["format"])) is None:
        if role is not Role.FAILS:  # An unknown format is an annotation, which never fails.
            yield shape
        return
    elif role is Role.FAILS:  # Our formats are a little narrow, so their complements are too wide.
        context.check_after(schema, keyword)
    if term is None:  # Only the final check can tell.
        yield shape
        return
    allowed = strings.other_strings(term) if role is Role.FAILS else term
    narrower = strings.common_strings(shape.term, allowed)
    if narrower is not NOTHING:
        yield shape if narrower is shape.term else shape.replace(term=narrower)


def verbatim(
    context: AlgebraContext, shape: Shape, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    """On an array or an object, `x-verbatim` holds for each string and number inside."""
    if schema[keyword] is not True or shape.json_type in ("null", "boolean"):
        if role is not Role.FAILS:
            yield shape
    elif role is Role.FAILS:  # No mask can say that a value is not in the request's text.
        context.check_after(schema, keyword)
        yield shape
    elif isinstance(shape, Array | Object):
        inner = context.refs(context.source.with_only(schema, keyword), role)
        if isinstance(shape, Array):
            yield shape.replace(rules=(*shape.rules, ItemsRule((), rest=inner, evaluates=False)))
        else:
            yield shape.replace(
                rules=(*shape.rules, PropertiesRule({}, rest=inner, evaluates=False))
            )
    else:
        yield shape.replace(verbatim=context.source.pointer(schema, keyword))


def content(
    context: AlgebraContext, shape: Scalar, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    """Drafts 6 and 7 assert `contentEncoding` and `contentMediaType`. Later ones only annotate."""
    is_asserted = context.source.draft in (6, 7)
    if is_asserted and schema[keyword] == "base64" and role is not Role.FAILS:
        yield from shape.intersect(strings.BASE64)
    elif is_asserted and schema[keyword] in _ASSERTED_CONTENT:
        context.check_after(schema, keyword)
        yield shape
    elif role is not Role.FAILS:
        yield shape


def bound(
    _: AlgebraContext, shape: Number, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    if isinstance(schema[keyword], bool):  # This is draft 4's flag, which is read with its bound.
        if role is not Role.FAILS:
            yield shape
        return
    is_lower, is_inclusive = keyword.endswith("inimum"), not is_exclusive(schema, keyword)
    if role is Role.FAILS:  # To fail x >= 3 is to meet x < 3.
        is_lower, is_inclusive = not is_lower, not is_inclusive
    bounds = (*shape.bounds, (Bound(decimal(schema[keyword]), is_inclusive), is_lower))
    if not numbers.interval(bounds).is_empty:
        yield shape.replace(bounds=bounds)


def multiple_of(
    _: AlgebraContext, shape: Number, schema: SchemaObject, keyword: str, role: Role
) -> Iterator[Shape]:
    """Steps are combined by arithmetic, because the states of their terms would multiply."""
    step = decimal(schema[keyword])
    always_holds = shape.step is not None and numbers.divides(step, shape.step)
    if role is Role.FAILS:
        if _is_excluded(shape, step) and not always_holds:
            yield shape
        elif not always_holds:
            yield shape.replace(excluded_steps=(*shape.excluded_steps, step))
    elif always_holds:
        yield shape
    else:
        step = numbers.least_common_multiple(step, shape.step or step)
        if not _is_excluded(shape, step):
            yield shape.replace(step=step)


def _is_excluded(shape: Number, step: Decimal) -> bool:
    """Returns whether the shape already rules out every multiple of `step`."""
    return any(numbers.divides(excluded, step) for excluded in shape.excluded_steps)
