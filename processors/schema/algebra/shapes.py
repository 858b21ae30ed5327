"""Shapes: sets of values of one JSON type. Any schema is a union of shapes.

`{"type": ["string", "null"], "maxLength": 3}` is a `String` with `max_length` 3, and the null
`Scalar`. A container's shape refers to the subschemas of its children and never expands them, so
a recursive schema has finite shapes.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import IntEnum
from math import inf
from typing import Any, NamedTuple, Self

from processors.regex.terms import ANYTHING, NOTHING, RegexTerm, both, word, words
from processors.schema.scalars import numbers
from processors.schema.scalars.intervals import Bound
from processors.schema.scalars.strings import STRING, quote, with_length
from processors.schema.source.subschemas import SchemaObject


class Role(IntEnum):
    """What a subschema demands of a value."""

    DESCRIBES = 0  # It must hold.
    TESTS = 1  # It must hold, but it stands under `if` or `not`, so it declares no keys.
    FAILS = 2  # It must not hold.


class Ref(NamedTuple):
    schema_id: int  # the subschema's id()
    role: Role


Refs = tuple[Ref, ...]  # A value must meet all of them, so the empty tuple allows any value.
NEVER: Refs = (Ref(id(False), Role.DESCRIBES),)  # allows no value


class DeferredKeyword(NamedTuple):
    """A keyword that is cheaper to apply once the rest of the shape is known."""

    schema: SchemaObject
    keyword: str
    subject: Any  # the subschema that an exclusion rules out, or the key of a dependency
    role: Role


@dataclass(eq=False)
class Shape:
    """A shape is never changed. `replace` makes a changed copy."""

    json_type: str
    conditions: tuple[DeferredKeyword, ...] = ()  # each `if` and dependency that is yet to apply
    exclusions: tuple[DeferredKeyword, ...] = ()  # each subschema that is yet to be subtracted

    def replace(self, **changes: Any) -> Self:
        """Does what `dataclasses.replace` does, which is too slow for the algebra's inner loop."""
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__ | changes
        return copy


@dataclass(eq=False)
class Scalar(Shape):
    term: RegexTerm = ANYTHING  # what `enum`, `pattern` and the like allow as the value's JSON text
    verbatim: str | None = None  # the pointer to the `x-verbatim` that holds for the value

    def intersect(self, term: RegexTerm) -> list[Shape]:
        # A term that narrows a string has only strings as members, so STRING can be left out.
        narrower = term if self.term is STRING else both(self.term, term)
        if narrower is NOTHING:
            return []
        return [self if narrower is self.term else self.replace(term=narrower)]

    def full_term(self) -> RegexTerm:
        """Returns the JSON texts of the shape's values, with its lengths or bounds applied."""
        return self.term


@dataclass(eq=False)
class String(Scalar):
    min_length: int = 0
    max_length: float = inf

    def full_term(self) -> RegexTerm:
        return with_length(self.term, self.min_length, self.max_length)


@dataclass(eq=False)
class Number(Scalar):
    is_integer: bool = False
    bounds: tuple[tuple[Bound, bool], ...] = ()  # each with whether it is a lower bound
    step: Decimal | None = None  # Every value is a multiple of this.
    excluded_steps: tuple[Decimal, ...] = ()  # No value is a multiple of any of these.

    def full_term(self) -> RegexTerm:
        digits = self._max_digits()
        bounds = [  # An integer of that many digits cannot reach a larger bound.
            (bound, is_lower)
            for bound, is_lower in self.bounds
            if bound.value.adjusted() < digits or not self.is_integer
        ]
        exponents = not (self.is_integer or self.step or self.excluded_steps)
        rules = [numbers.within(numbers.interval(bounds), exponents)]
        rules += map(numbers.non_multiples, self.excluded_steps)
        if self.step:
            rules.append(numbers.multiples(self.step))
        if (
            self.term.max_length < inf and self.term.is_classic
        ):  # The values of an enum keep all their digits.
            digits = max(digits, int(self.term.max_length))
        syntax = numbers.integer(digits) if self.is_integer else numbers.number(digits)
        return both(syntax, self.term, *rules)

    def _max_digits(self) -> int:
        """Returns MAX_DIGITS, or as many more as a value within the bounds needs."""
        digits = numbers.MAX_DIGITS
        for bound, is_lower in self.bounds:
            order = bound.value.adjusted()
            if bound.value and (bound.value > 0) == is_lower:  # It keeps values away from zero.
                digits = max(digits, order + 2)
            elif bound.value and order < 0 and len(self.bounds) > 1:  # It keeps them near zero.
                digits = max(digits, 3 - order)
        return digits


@dataclass(eq=False)
class Container(Shape):
    min_count: int = 0  # of items or members
    max_count: float = inf

    def with_count(self, low: int = 0, high: float = inf) -> list[Shape]:
        low, high = max(low, self.min_count), min(high, self.max_count)
        if low > high:
            return []
        if (low, high) == (self.min_count, self.max_count):
            return [self]
        return [self.replace(min_count=low, max_count=high)]


class ItemsRule(NamedTuple):
    """One schema's `prefixItems` and `items`."""

    prefix: tuple[Refs, ...]
    rest: Refs | None  # None leaves the items after the prefix unevaluated.
    evaluates: bool = True  # whether `unevaluatedItems` counts these items as evaluated


class ContainsRule(NamedTuple):
    """Of the items from index `start` on, from `low` to `high` must meet `matching`."""

    matching: Refs
    other: Refs  # what an item must meet in order not to be counted
    low: int
    high: float
    start: int = 0


@dataclass(eq=False)
class Array(Container):
    rules: tuple[ItemsRule, ...] = ()
    contains: tuple[ContainsRule, ...] = ()
    unique: bool = False

    @property
    def prefix_length(self) -> int:
        """The index from which all items have the same rules."""
        starts = (rule.start for rule in self.contains)
        return max((*(len(rule.prefix) for rule in self.rules), *starts), default=0)

    def item(self, index: int) -> Refs:
        """Returns what the item at this index must meet."""
        parts = (r.prefix[index] if index < len(r.prefix) else r.rest or () for r in self.rules)
        return sum(parts, ())


class PropertiesRule(NamedTuple):
    """One schema's `properties`, `patternProperties` and `additionalProperties`."""

    named: dict[str, Refs]
    patterns: tuple[tuple[RegexTerm, Refs], ...] = ()
    rest: Refs | None = None  # None leaves the other members unevaluated.
    declares: bool = False  # whether its schema describes the object, and does not only test it
    evaluates: bool = True  # whether `unevaluatedProperties` counts these members as evaluated

    def value(self, name: str) -> Refs:
        matched = [refs for term, refs in self.patterns if term.matches(quote(name))]
        if name in self.named:
            matched.insert(0, self.named[name])
        return sum(matched, ()) if matched else self.rest or ()


class Witness(NamedTuple):
    """A member that an object must have so that a rule such as `additionalProperties` fails."""

    keys: RegexTerm
    value: Refs
    considered: frozenset[str] = frozenset()  # listed keys that other shapes already try for it


@dataclass(eq=False)
class Object(Container):
    rules: tuple[PropertiesRule, ...] = ()
    # Each required key maps to whether a describing schema requires it, and not only a test.
    required: dict[str, bool] = field(default_factory=dict)
    keys: RegexTerm = STRING  # what `propertyNames` allows
    witnesses: tuple[Witness, ...] = ()  # Each is a different member, with an unlisted key.
    is_sealed: bool = False  # whether it gets only the keys that it declares; see `sealing.py`

    def declared(self) -> dict[str, None]:
        """Returns the keys that the author describes or requires, in the author's order."""
        names = [name for rule in self.rules if rule.declares for name in rule.named]
        required = (name for name, is_described in self.required.items() if is_described)
        return dict.fromkeys([*names, *required])

    def listed(self) -> dict[str, None]:
        """Returns the declared keys, and then every other key that has a rule of its own."""
        mentioned = [name for rule in self.rules for name in rule.named]
        return self.declared() | dict.fromkeys([*mentioned, *self.required])

    def value(self, name: str) -> Refs:
        """Returns what the value of this key must meet."""
        if self.keys is not STRING and not self.keys.matches(quote(name)):
            return NEVER
        if (
            self.is_sealed
            and name not in self.required
            and not any(rule.declares and name in rule.named for rule in self.rules)
        ):
            return NEVER
        return sum((rule.value(name) for rule in self.rules), ())

    def with_value(self, name: str, refs: Refs) -> Self:
        """Returns the objects in which this key is absent, or has a value that meets `refs`."""
        rule = PropertiesRule({name: refs}, evaluates=False)
        return self.replace(rules=(*self.rules, rule)) if refs else self

    def with_required(self, names: list[str], is_described: bool) -> Self:
        new = {name: is_described or self.required.get(name, False) for name in names}
        if new.items() <= self.required.items():
            return self
        return self.replace(required=self.required | new)


EVERY_VALUE: list[Shape] = [
    Scalar("null", term=word("null")),
    Scalar("boolean", term=words(["true", "false"])),
    Number("number"),
    String("string", term=STRING),
    Array("array"),
    Object("object"),
]
