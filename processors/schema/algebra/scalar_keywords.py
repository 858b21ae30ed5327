"""What each keyword about strings and numbers leaves of a shape, when it must hold or must fail."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from processors.regex.terms import NOTHING, both, other_than, words
from processors.schema.algebra.shapes import (
    Array,
    Items,
    Members,
    Number,
    Object,
    Role,
    Scalar,
    Shape,
    Text,
)
from processors.schema.scalars import numbers, strings
from processors.schema.scalars.formats import format_term
from processors.schema.scalars.numbers import Bound, decimal

if TYPE_CHECKING:
    from processors.schema.algebra.algebra import Algebra

Keywords = dict[str, Any]


def kind_of(value: Any) -> str:
    kinds = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}
    return kinds.get(type(value), "number")


def of_type(shape: Shape, kinds: list[str], role: Role) -> list[Shape]:
    wanted = role is not Role.FAILS
    if isinstance(shape, Number) and "integer" in kinds and "number" not in kinds:
        if wanted:
            return [shape.but(integer=True)]
        return [] if shape.integer else shape.within(numbers.non_multiples(decimal(1)))
    return [shape] if (shape.kind in kinds) == wanted else []


def among(shape: Scalar, values: list[Any], role: Role) -> list[Shape]:
    """`values` are all of the shape's own type."""
    if isinstance(shape, Number):
        exact = [decimal(value) for value in values]
        if role is Role.FAILS:
            return shape.within(both(numbers.PLAIN, other_than(numbers.every_spelling(exact))))
        floats = (f"{value:.1f}" for value in values if type(value) is float and value % 1 == 0)
        return shape.within(words([*map(numbers.plain, exact), *floats]))
    texts = words(map(strings.quote, values))
    if role is not Role.FAILS:
        return shape.within(texts)
    return shape.within(strings.outside(texts) if shape.kind == "string" else other_than(texts))


def length(_: "Algebra", shape: Text, schema: Keywords, key: str, role: Role) -> Iterator[Shape]:
    limit, fails = int(schema[key]), role is Role.FAILS
    if (key == "minLength") != fails:
        yield shape.but(shortest=max(shape.shortest, limit + fails))
    else:
        yield shape.but(longest=min(shape.longest, limit - fails))


def matching(
    algebra: "Algebra", shape: Scalar, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    if key == "pattern":
        term = algebra.pattern(schema["pattern"], schema, key)
        known = term is not None
    elif id(schema) in algebra.source.formats_checked_after:
        algebra.leave(schema, key)
        term, known = None, False
    else:
        term = format_term(schema["format"])
        known = True
        if term is not None and role is Role.FAILS:  # our formats are a little too narrow
            algebra.leave(schema, key)
    if term is not None:
        left = strings.meeting(shape.term, strings.outside(term) if role is Role.FAILS else term)
        if left is not NOTHING:
            yield shape if left is shape.term else shape.but(term=left)
    elif role is not Role.FAILS or not known:
        yield shape


def verbatim(
    algebra: "Algebra", shape: Shape, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    """On an array or an object, it holds for each string and number inside."""
    if schema[key] is not True or shape.kind in ("null", "boolean"):
        yield from [] if role is Role.FAILS else [shape]
    elif role is Role.FAILS:  # no mask can say "not in the text"
        algebra.leave(schema, key)
        yield shape
    elif isinstance(shape, Array | Object):
        inside = algebra.refs(algebra.source.only(schema, key), role)
        if isinstance(shape, Array):
            yield shape.but(rules=(*shape.rules, Items((), inside, evaluates=False)))
        else:
            yield shape.but(rules=(*shape.rules, Members({}, (), inside, evaluates=False)))
    else:
        yield shape.but(verbatim=algebra.source.pointer(schema, key))


def content(
    algebra: "Algebra", shape: Scalar, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    """Drafts 6 and 7 assert these two; later drafts only annotate."""
    asserted = algebra.source.draft in (6, 7)
    if asserted and schema[key] == "base64" and role is not Role.FAILS:
        yield from shape.within(strings.BASE64)
        return
    if asserted and schema[key] in _ASSERTED_CONTENT:
        algebra.leave(schema, key)
        yield shape
    elif role is not Role.FAILS:
        yield shape


_ASSERTED_CONTENT = ("application/json", "base64", "base64url", "base32", "base32hex", "base16")


def bound(_: "Algebra", shape: Number, schema: Keywords, key: str, role: Role) -> Iterator[Shape]:
    fails = role is Role.FAILS
    if isinstance(schema[key], bool):  # draft 4: a flag on `minimum` or `maximum`
        if not fails:
            yield shape
        return
    exclusive = key.startswith("exclusive") or schema.get(f"exclusive{key.title()}") is True
    limit = Bound(decimal(schema[key]), inclusive=exclusive == fails)
    bounds = (*shape.bounds, (limit, key.endswith("inimum") != fails))
    if not numbers.interval(bounds).is_empty:
        yield shape.but(bounds=bounds)


def multiple(
    _: "Algebra", shape: Number, schema: Keywords, key: str, role: Role
) -> Iterator[Shape]:
    """Steps are combined by arithmetic: as terms, their states would multiply."""
    step = decimal(schema[key])
    is_implied = shape.step is not None and numbers.divides(step, shape.step)
    if role is Role.FAILS:
        is_known = any(numbers.divides(other, step) for other in shape.non_steps)
        if not is_implied:
            yield shape if is_known else shape.but(non_steps=(*shape.non_steps, step))
    elif is_implied:
        yield shape
    else:
        step = numbers.least_common_multiple(step, shape.step or step)
        if not any(numbers.divides(other, step) for other in shape.non_steps):
            yield shape.but(step=step)
