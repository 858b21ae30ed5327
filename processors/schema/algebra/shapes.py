"""Shapes: sets of values of one JSON type. Any schema is a union of them.

A shape names its children by reference and never expands them, so recursion costs nothing here.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import IntEnum
from math import inf
from typing import Any, NamedTuple, Self

from processors.regex.terms import ANYTHING, NOTHING, RegexTerm, both, word, words
from processors.schema.scalars import numbers
from processors.schema.scalars.numbers import Bound
from processors.schema.scalars.strings import STRING, limited, quote


class Role(IntEnum):
    DESCRIBES = 0
    TESTS = 1  # it must hold, but stands under `if` or `not`, so it declares no keys
    FAILS = 2


class Ref(NamedTuple):
    schema: int  # the subschema's id()
    role: Role


Refs = tuple[Ref, ...]  # all of them at once; none means any value
NEVER: Refs = (Ref(id(False), Role.DESCRIBES),)


class Deferred(NamedTuple):
    """A keyword that is cheaper to apply once the rest of the shape is known."""

    schema: dict[str, Any]
    keyword: str
    subject: Any
    role: Role


@dataclass(eq=False)
class Shape:
    """Treated as immutable: `but` makes the changed copy."""

    kind: str
    conditions: tuple[Deferred, ...] = ()
    exclusions: tuple[Deferred, ...] = ()

    def but(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__ | changes
        return copy


@dataclass(eq=False)
class Scalar(Shape):
    term: RegexTerm = ANYTHING
    verbatim: str | None = None  # the pointer to the `x-verbatim` that holds for it

    def within(self, term: RegexTerm) -> list[Shape]:
        # Every term that narrows a string is itself a set of strings.
        narrower = term if self.term is STRING else both(self.term, term)
        if narrower is NOTHING:
            return []
        return [self if narrower is self.term else self.but(term=narrower)]

    def text(self) -> RegexTerm:
        return self.term


@dataclass(eq=False)
class Text(Scalar):
    shortest: int = 0
    longest: float = inf

    def text(self) -> RegexTerm:
        return limited(self.term, self.shortest, self.longest)


@dataclass(eq=False)
class Number(Scalar):
    integer: bool = False
    bounds: tuple[tuple[Bound, bool], ...] = ()  # with whether values lie above it
    step: Decimal | None = None  # values are its multiples
    non_steps: tuple[Decimal, ...] = ()  # and none of these

    def text(self) -> RegexTerm:
        """Its numbers of at most MAX_DIGITS digits, or of as many more as the bounds need."""
        digits = numbers.MAX_DIGITS
        for bound, above in self.bounds:
            size = bound.value.adjusted()
            if bound.value and (bound.value > 0) == above:  # it keeps values away from zero
                digits = max(digits, size + 2)
            elif bound.value and size < 0 and len(self.bounds) > 1:
                digits = max(digits, 3 - size)
        bounds = [
            (bound, above)
            for bound, above in self.bounds
            if bound.value.adjusted() < digits or not self.integer
        ]
        exponents = not (self.integer or self.step or self.non_steps)
        binding = [numbers.within(numbers.interval(bounds), exponents)]
        binding += map(numbers.non_multiples, self.non_steps)
        binding += [numbers.multiples(self.step)] if self.step else []
        if self.term.most < inf and self.term.plain:  # an enum needs no cap
            digits = max(digits, int(self.term.most))
        return both(
            (numbers.integer if self.integer else numbers.number)(digits), self.term, *binding
        )


class Contains(NamedTuple):
    matching: Refs
    other: Refs
    low: int
    high: float
    start: int = 0


@dataclass(eq=False)
class Container(Shape):
    low: int = 0
    high: float = inf

    def counted(self, low: int = 0, high: float = inf) -> list[Shape]:
        low, high = max(low, self.low), min(high, self.high)
        if low > high:
            return []
        return [self if (low, high) == (self.low, self.high) else self.but(low=low, high=high)]


class Items(NamedTuple):
    prefix: tuple[Refs, ...]
    rest: Refs | None  # None: the rest is left unevaluated
    evaluates: bool = True  # false if it only says how a subschema fails


@dataclass(eq=False)
class Array(Container):
    rules: tuple[Items, ...] = ()
    contains: tuple[Contains, ...] = ()
    unique: bool = False

    @property
    def fixed(self) -> int:
        """From this index on, all items are alike."""
        starts = (wish.start for wish in self.contains)
        return max((*(len(rule.prefix) for rule in self.rules), *starts), default=0)

    def item(self, index: int) -> Refs:
        parts = (r.prefix[index] if index < len(r.prefix) else r.rest or () for r in self.rules)
        return sum(parts, ())


class Members(NamedTuple):
    """One schema's `properties`, `patternProperties` and `additionalProperties`."""

    named: dict[str, Refs]
    patterns: tuple[tuple[RegexTerm, Refs], ...] = ()
    rest: Refs | None = None
    declares: bool = False
    evaluates: bool = True  # false if it only says how a subschema fails

    def value(self, name: str) -> Refs:
        matched = [refs for term, refs in self.patterns if term.matches(quote(name))]
        if name in self.named:
            matched.insert(0, self.named[name])
        return sum(matched, ()) if matched else self.rest or ()


class Witness(NamedTuple):
    """A member that must be there, as when `additionalProperties` must fail."""

    keys: RegexTerm
    value: Refs
    considered: frozenset[str] = frozenset()  # listed keys that other shapes already try for it


@dataclass(eq=False)
class Object(Container):
    rules: tuple[Members, ...] = ()
    required: dict[str, bool] = field(default_factory=dict)  # true if a describing schema says so
    keys: RegexTerm = STRING
    witnesses: tuple[Witness, ...] = ()  # each is a different member, with an unlisted key
    sealed: bool = False  # it gets no key that it does not declare

    def declared(self) -> dict[str, None]:
        """The keys that the author describes or requires, in the author's order."""
        names = [name for rule in self.rules if rule.declares for name in rule.named]
        return dict.fromkeys([*names, *(name for name, said in self.required.items() if said)])

    def listed(self) -> dict[str, None]:
        """Every key with a rule of its own."""
        mentioned = [name for rule in self.rules for name in rule.named]
        return self.declared() | dict.fromkeys([*mentioned, *self.required])

    def value(self, name: str) -> Refs:
        if self.keys is not STRING and not self.keys.matches(quote(name)):
            return NEVER
        if (
            self.sealed
            and name not in self.required
            and not any(rule.declares and name in rule.named for rule in self.rules)
        ):
            return NEVER
        return sum((rule.value(name) for rule in self.rules), ())

    def having(self, name: str, refs: Refs) -> Self:
        rule = Members({name: refs}, evaluates=False)
        return self.but(rules=(*self.rules, rule)) if refs else self

    def requiring(self, names: list[str], described: bool) -> Self:
        new = {name: described or self.required.get(name, False) for name in names}
        return (
            self if new.items() <= self.required.items() else self.but(required=self.required | new)
        )


EVERY_VALUE: list[Shape] = [
    Scalar("null", term=word("null")),
    Scalar("boolean", term=words(["true", "false"])),
    Number("number"),
    Text("string", term=STRING),
    Array("array"),
    Object("object"),
]
