"""Reduces subschemas to unions of shapes: `allOf` intersects, `not` and `oneOf` subtract.

Where exactness would cost too much, there are two ways out. A keyword can be left to the final
check, which is recorded in `left`. Or some of the ways to *fail* a subschema can be dropped, which
loses odd documents but lets no bad one through; that is recorded in `narrowed`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, islice
from typing import Any

from processors.regex import search
from processors.regex.patterns import containing
from processors.regex.syntax import UnsupportedPatternError
from processors.regex.terms import RegexTerm, either
from processors.schema.algebra import container_keywords as containers
from processors.schema.algebra import scalar_keywords as scalars
from processors.schema.algebra.deduplication import Deduplicator
from processors.schema.algebra.scalar_keywords import Keywords
from processors.schema.algebra.shapes import (
    EVERY_VALUE,
    NEVER,
    Array,
    Deferred,
    Members,
    Object,
    Ref,
    Refs,
    Role,
    Scalar,
    Shape,
    Text,
)
from processors.schema.scalars.strings import spelled
from processors.schema.source.client_schema import REFERENCES, ClientSchema, Schema
from processors.schema.verbatim_keyword import VERBATIM

MAX_SHAPES = 256  # a keyword that multiplies a union beyond this is left to the final check
MAX_WAYS_TO_FAIL = 24  # kept of one shape, after all its exclusions
MAX_LOOKAHEAD = 6  # levels of children that an emptiness test descends
MAX_STEPS = 200_000  # subschemas applied to shapes, in all

Handler = Callable[["Algebra", Any, Keywords, str, Role], Iterable[Shape]]
_ANY_TYPE = "any"
# Keywords, the type that they speak about, the first draft that has them, and their handler.
_HANDLERS: list[tuple[str, str, int, Handler]] = [
    ("minLength maxLength", "string", 4, scalars.length),
    ("pattern format", "string", 4, scalars.matching),
    ("contentEncoding contentMediaType", "string", 6, scalars.content),
    (VERBATIM, _ANY_TYPE, 4, scalars.verbatim),
    ("minimum maximum exclusiveMinimum exclusiveMaximum", "number", 4, scalars.bound),
    ("multipleOf", "number", 4, scalars.multiple),
    ("minItems maxItems", "array", 4, containers.count),
    ("uniqueItems", "array", 4, containers.unique),
    ("items", "array", 4, containers.items),
    ("prefixItems", "array", 2020, containers.items),
    ("contains", "array", 6, containers.contains),
    ("minProperties maxProperties", "object", 4, containers.count),
    ("required", "object", 4, containers.required),
    ("propertyNames", "object", 6, containers.property_names),
    ("properties patternProperties additionalProperties", "object", 4, containers.members),
]
_TYPED = {keyword: row[1:] for row in _HANDLERS for keyword in row[0].split()}
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
_FIRST_DRAFT = (
    {keyword: draft for keyword, (_, draft, _) in _TYPED.items()}
    | dict.fromkeys(["type", "enum", "$ref", "allOf", "anyOf", "oneOf", "not", "dependencies"], 4)
    | {"const": 6, "if": 7, "$dynamicRef": 2020}
    | dict.fromkeys(["$recursiveRef", *_DEPENDENCIES[1:], *_UNEVALUATED], 2019)
)
# These prune the most. The rest keep the author's order, and so do the properties that they list.
_PRIORITY = {"type": 0, "const": 1, "enum": 1, "required": 2}

Path = tuple[int, ...]  # the references followed at this same value


class Algebra:
    def __init__(
        self,
        source: ClientSchema,
        extra_keys: bool,
        lenient: bool = False,
        max_shapes: int = MAX_SHAPES,
    ) -> None:
        """With `lenient`, what must fail is left to the final check rather than narrowed.

        With no `max_shapes`, so is all that multiplies unions, and `oneOf` is read as `anyOf`.
        """
        self.source = source
        self.narrowed = False
        self.gave_up = False  # whether a search for a string or a number stopped at its limit
        self.rules: dict[tuple[int, Role], Members] = {}
        self.extra_keys, self._lenient = extra_keys, lenient
        self._max_shapes = max_shapes
        self._schemas: dict[int, Schema] = {id(False): False}
        self._keywords: dict[int, list[str]] = {}
        self._literals: dict[int, Keywords] = {}
        self._expanded: dict[Refs, list[Shape]] = {(): EVERY_VALUE}
        self._selected: dict[tuple[Shape, int, str, Role], list[Shape]] = {}
        self._expanding: set[Refs] = set()
        self._left: dict[str, None] = {}
        self._twins = Deduplicator(source)
        self._steps = 0

    def refs(self, schema: Schema, role: Role) -> Refs:
        seen = set()
        while self.keywords(schema) == ["$ref"] and id(schema) not in seen:
            assert isinstance(schema, dict)
            seen.add(id(schema))
            schema = self.source.resolve(schema, "$ref")
        if not self.keywords(schema):
            return () if (schema is False) == (role is Role.FAILS) else NEVER
        schema = self._twins.first_like(schema)
        self._schemas[id(schema)] = schema
        return (Ref(id(schema), role),)

    def keywords(self, schema: Schema) -> list[str]:
        """Those that assert something in this draft, the cheapest first."""
        if isinstance(schema, bool):
            return []
        if id(schema) not in self._keywords:
            draft = self.source.draft
            known = [key for key in schema if _FIRST_DRAFT.get(key, 9999) <= draft]
            known.sort(key=lambda key: _PRIORITY.get(key, 3))
            self._keywords[id(schema)] = ["$ref"] if draft <= 7 and "$ref" in schema else known
        return self._keywords[id(schema)]

    def expand(self, refs: Refs) -> list[Shape]:
        """The values that meet all of `refs`."""
        refs = tuple(dict.fromkeys(refs))
        if refs not in self._expanded:
            self._expanding.add(refs)
            shapes = EVERY_VALUE
            for ref in refs:
                schema = self._schemas[ref.schema]
                if ref.role is Role.FAILS:
                    assert isinstance(schema, dict)
                    shapes = _excluding(shapes, Deferred(schema, "", schema, ref.role))
                else:
                    shapes = self._narrow(shapes, schema, ref.role, ())
            self._expanded[refs] = self._settle(shapes)
            self._expanding.discard(refs)
        return self._expanded[refs]

    def is_empty(self, refs: Refs) -> bool:
        """True only if it certainly is. The graph's pruning finds the rest."""
        refs = tuple(dict.fromkeys(refs))
        if NEVER[0] in refs or any(
            role is Role.FAILS and {(schema, Role.DESCRIBES), (schema, Role.TESTS)} & {*refs}
            for schema, role in refs
        ):
            return True
        if refs not in self._expanded and (
            refs in self._expanding or len(self._expanding) > MAX_LOOKAHEAD
        ):
            return False
        return not self.expand(refs)

    def strings(self, refs: Refs) -> RegexTerm:
        """As keys, whose `x-verbatim` the masks do not follow."""
        shapes = [shape for shape in self.expand(refs) if isinstance(shape, Text)]
        self._left |= {shape.verbatim: None for shape in shapes if shape.verbatim}
        return either(*(shape.text() for shape in shapes))

    def pattern(self, pattern: str, schema: Keywords, keyword: str) -> RegexTerm | None:
        try:
            term, exact = containing(pattern)
        except UnsupportedPatternError:
            self.leave(schema, keyword)
            return None
        if not exact:
            self.leave(schema, keyword)
        return spelled(term)

    def leave(self, schema: Keywords, keyword: str) -> None:
        self._left[self.source.pointer(schema, keyword)] = None

    @property
    def left(self) -> list[str]:
        """Pointers to the keywords that only the final check enforces."""
        return self._twins.everywhere(self._left)

    def give_up(self, shape: Shape, schema: Keywords, keyword: str) -> list[Shape]:
        """Stands for a way to fail that no shape can express."""
        if self._lenient:
            self.leave(schema, keyword)
            return [shape]
        self.narrowed = True
        return []

    def _narrow(self, shapes: list[Shape], schema: Schema, role: Role, path: Path) -> list[Shape]:
        """What is left of `shapes` where `schema` holds."""
        if isinstance(schema, bool):
            return shapes if schema else []
        self._spend(len(shapes), schema)
        keywords = self.keywords(schema)
        if not any(keyword in keywords for keyword in _UNEVALUATED):
            return self._narrow_by(shapes, schema, keywords, role, path)
        own = [keyword for keyword in keywords if keyword not in _UNEVALUATED]
        return [
            containers.close_unevaluated(self, shape, after, schema).but(
                conditions=shape.conditions
            )
            for shape in shapes
            for after in self._decide(
                self._narrow_by([shape.but(conditions=())], schema, own, role, path)
            )
        ]

    def _narrow_by(
        self, shapes: list[Shape], schema: Keywords, keywords: list[str], role: Role, path: Path
    ) -> list[Shape]:
        for keyword in keywords:
            if keyword in _TYPED:
                kind, _, handler = _TYPED[keyword]
                shapes = [
                    result
                    for shape in shapes
                    for result in (
                        handler(self, shape, schema, keyword, role)
                        if kind in (shape.kind, _ANY_TYPE)
                        else [shape]
                    )
                ]
            elif shapes:
                shapes = self._apply(shapes, schema, keyword, role, path)
        return shapes

    def _apply(
        self, shapes: list[Shape], schema: Keywords, keyword: str, role: Role, path: Path
    ) -> list[Shape]:
        value = schema[keyword]
        match keyword:
            case "type" | "enum" | "const":
                return [r for s in shapes for r in self._select(s, schema, keyword, role)]
            case "allOf":
                for branch in value:
                    shapes = self._narrow(shapes, branch, role, path)
                return shapes
            case "anyOf" | "oneOf":
                return self._branch(shapes, schema, keyword, role, path)
            case "not":
                return _excluding(shapes, Deferred(schema, keyword, value, role))
            case _ if keyword in REFERENCES:
                target = self._follow(schema, keyword)
                looped = id(target) in path
                return [] if looped else self._narrow(shapes, target, role, (*path, id(target)))
        subjects = [None] if keyword == "if" else list(value)
        conditions = tuple(Deferred(schema, keyword, subject, role) for subject in subjects)
        return [shape.but(conditions=shape.conditions + conditions) for shape in shapes]

    def _branch(
        self, shapes: list[Shape], schema: Keywords, keyword: str, role: Role, path: Path
    ) -> list[Shape]:
        branches = schema[keyword]
        results: list[Shape] = []
        for index, branch in enumerate(branches):
            chosen = self._narrow(shapes, branch, role, path)
            if keyword == "oneOf" and not self._max_shapes:
                self.leave(schema, keyword)
            elif keyword == "oneOf":
                others = branches[:index] + branches[index + 1 :]
                chosen = _excluding(chosen, *(Deferred(schema, keyword, o, role) for o in others))
            results += filter(self._is_viable, chosen) if len(shapes) > len(EVERY_VALUE) else chosen
            if len(results) > self._max_shapes + len(EVERY_VALUE) * len(branches) + len(shapes):
                self.leave(schema, keyword)
                return shapes
        return list(dict.fromkeys(results))

    def _select(self, shape: Shape, schema: Keywords, keyword: str, role: Role) -> list[Shape]:
        value = schema[keyword]
        if (shape, id(schema), keyword, role) in self._selected:
            return self._selected[shape, id(schema), keyword, role]
        if keyword == "type":
            return scalars.of_type(shape, [value] if isinstance(value, str) else value, role)
        options = value if keyword == "enum" else [value]
        values = [option for option in options if scalars.kind_of(option) == shape.kind]
        if not values:
            return [shape] if role is Role.FAILS else []
        if isinstance(shape, Scalar):
            among = scalars.among(shape, values, role)
            self._selected[shape, id(schema), keyword, role] = among
            return among
        for option in values:
            self._literals.setdefault(id(option), containers.exactly(option, self.source.draft))
        literals = [self._literals[id(option)] for option in values]
        if role is Role.FAILS:
            return self._refute_all([shape], literals, ())
        return [
            s for literal in literals for s in self._narrow([shape], literal, Role.DESCRIBES, ())
        ]

    def _follow(self, schema: Keywords, keyword: str) -> Schema:
        anchors = self.source.dynamic_anchors
        if keyword != "$ref" and len(anchors) > len(set(anchors)):  # the target depends on the path
            self.leave(schema, keyword)
            return True
        return self.source.resolve(schema, keyword)

    def _refute(self, shape: Shape, schema: Schema, path: Path) -> list[Shape]:
        """What is left of `shape` where `schema` fails."""
        if isinstance(schema, bool):
            return [] if schema else [shape]
        self._spend(1, schema)
        results = []
        for keyword in self.keywords(schema):
            for result in self._violate(shape, schema, keyword, path):
                if result is shape:
                    return [shape]
                results.append(result)
        return results

    def _refute_all(
        self, shapes: list[Shape], schemas: list[Schema] | list[Keywords], path: Path
    ) -> list[Shape]:
        limit = MAX_WAYS_TO_FAIL * len(shapes)
        for schema in schemas:
            ways = (way for shape in shapes for way in self._refute(shape, schema, path))
            shapes = list(islice(ways, limit + 1))
            if len(shapes) > limit:
                self.narrowed = True
                shapes.pop()
        return shapes

    def _violate(self, shape: Shape, schema: Keywords, keyword: str, path: Path) -> Iterator[Shape]:
        value, tests = schema[keyword], Role.TESTS
        match keyword:
            case _ if keyword in _TYPED:
                kind, _, handler = _TYPED[keyword]
                if kind in (shape.kind, _ANY_TYPE):
                    yield from handler(self, shape, schema, keyword, Role.FAILS)
            case "type" | "enum" | "const":
                yield from self._select(shape, schema, keyword, Role.FAILS)
            case "allOf":
                for branch in value:
                    yield from self._refute(shape, branch, path)
            case "anyOf":
                yield from self._refute_all([shape], value, path)
            case "oneOf":
                yield from self._refute_all([shape], value, path)
                held = [(b, s) for b in value if (s := self._holding([shape], b, tests, path))]
                for (_, shapes), (second, _) in combinations(held, 2):
                    yield from self._holding(shapes, second, tests, path)
            case "not":
                yield from self._holding([shape], value, tests, path)
            case "if":
                held_if = self._holding([shape], value, tests, path)
                yield from self._refute_all(held_if, [schema.get("then", True)], path)
                yield from self._refute_all([shape], [schema.get("else", True), value], path)
            case _ if keyword in REFERENCES:
                target = self._follow(schema, keyword)
                if id(target) not in path:
                    yield from self._refute(shape, target, (*path, id(target)))
            case _ if keyword in _DEPENDENCIES and isinstance(shape, Object):
                for name, needs in value.items():
                    present = containers.with_keys(self, shape, [name], tests)
                    yield from self._refute_all(present, [self._dependency(needs)], path)
            case _ if keyword in _UNEVALUATED and not isinstance(shape, Scalar):
                yield from self.give_up(shape, schema, keyword)

    def _holding(self, shapes: list[Shape], schema: Schema, role: Role, path: Path) -> list[Shape]:
        """Like `_narrow`, with nothing left deferred."""
        narrowed = self._decide(self._narrow(shapes, schema, role, path))
        return [s for shape in narrowed for s in self._exclude(shape) if self._is_viable(s)]

    def _dependency(self, needs: Schema | list[str]) -> Schema:
        if isinstance(needs, list):
            return self._literals.setdefault(id(needs), {"required": needs})
        return needs

    def _settle(self, shapes: list[Shape]) -> list[Shape]:
        shapes = [
            way
            for shape in self._decide(shapes)
            for way in containers.with_listed_witnesses(self, shape)
            if self._is_viable(way)
        ]
        if self.extra_keys:
            return [s for shape in shapes for s in self._exclude(shape) if self._is_viable(s)]
        tidy = [sealed(shape) for shape in shapes if not _invents_keys(shape)]
        settled = [s for shape in tidy for s in self._exclude(shape) if self._is_viable(s)]
        if not any(isinstance(shape, Object) for shape in settled):  # only invented keys will do
            needy = (
                s for shape in shapes if isinstance(shape, Object) for s in self._exclude(shape)
            )
            settled += [sealed(shape) for shape in needy if self._is_viable(shape)]
        return settled

    def _decide(self, shapes: list[Shape]) -> list[Shape]:
        """Split shapes on their conditionals and dependencies."""
        limit = self._max_shapes + len(shapes)
        done: list[Shape] = []
        while shapes:
            done += [shape for shape in shapes if not shape.conditions]
            waiting = [shape for shape in shapes if shape.conditions]
            shapes = [case for shape in waiting for case in self._cases(shape)]
            if len(done) + len(shapes) > limit:
                for shape in waiting:
                    for condition in shape.conditions:
                        self.leave(condition.schema, condition.keyword)
                return done + [shape.but(conditions=()) for shape in waiting]
        return done

    def _cases(self, shape: Shape) -> list[Shape]:
        schema, keyword, name, role = shape.conditions[0]
        shape = shape.but(conditions=shape.conditions[1:])
        bare = shape.but(conditions=(), exclusions=())
        if keyword == "if":
            met = self._holding([bare], schema["if"], Role.TESTS, ())
            unmet = self._refute_all([bare], [schema["if"]], ()) if met else [bare]
            then, otherwise = schema.get("then", True), schema.get("else", True)
        elif isinstance(bare, Object):
            then, otherwise = self._dependency(schema[keyword][name]), True
            if self.keywords(then) == ["required"] and not self._refute(bare, then, ()):
                return [shape]
            met = containers.with_keys(self, bare, [name], Role.TESTS)
            unmet = containers.with_keys(self, bare, [name], Role.FAILS)
        else:
            return [shape]
        cases = self._narrow(met, then, role, ()) + self._narrow(unmet, otherwise, role, ())
        return [
            case.but(
                conditions=case.conditions + shape.conditions,
                exclusions=case.exclusions + shape.exclusions,
            )
            for case in cases
            if self._is_viable(case)
        ]

    def _exclude(self, shape: Shape) -> list[Shape]:
        if not shape.exclusions:
            return [shape]
        was_narrowed, self.narrowed = self.narrowed, False
        bare = shape.but(exclusions=())
        shapes = self._refute_all([bare], [each.subject for each in shape.exclusions], ())
        if self._lenient and self.narrowed:
            for exclusion in shape.exclusions:
                self.leave(exclusion.schema, exclusion.keyword)
            shapes = [bare]
        self.narrowed |= was_narrowed
        return [way for each in shapes for way in containers.with_listed_witnesses(self, each)]

    def _is_viable(self, shape: Shape) -> bool:
        match shape:
            case Scalar():
                is_empty = search.is_empty(text := shape.text())
                self.gave_up |= is_empty and search.was_abandoned(text)
                return not is_empty
            case Object():
                fits = len(shape.required) <= shape.high
                return fits and not any(self.is_empty(shape.value(key)) for key in shape.required)
            case Array():
                needed = range(min(shape.low, shape.fixed + 1))
                return not any(self.is_empty(shape.item(index)) for index in needed)
        raise TypeError(shape)

    def _spend(self, steps: int, schema: Keywords) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            detail = f"its combinations take more than {MAX_STEPS} steps to resolve"
            raise self.source.error("schema_too_complex", detail, self.source.pointer(schema))


def _excluding(shapes: list[Shape], *exclusions: Deferred) -> list[Shape]:
    return [shape.but(exclusions=shape.exclusions + exclusions) for shape in shapes]


def _is_silent(shape: Object, even_if_empty: bool = False) -> bool:
    """Whether it lists `properties` and says nothing of other keys. An empty list is free-form."""
    rules = [rule for rule in shape.rules if rule.declares]
    speaks = any(rule.patterns or rule.rest is not None for rule in rules)
    return any(rule.named or even_if_empty for rule in rules) and not speaks


def sealed(shape: Shape, even_if_empty: bool = False) -> Shape:
    """`shape` without invented keys, if its author is silent on them."""
    if isinstance(shape, Object) and _is_silent(shape, even_if_empty) and not shape.witnesses:
        return shape.but(sealed=True)
    return shape


def _invents_keys(shape: Shape) -> bool:
    if not isinstance(shape, Object) or not _is_silent(shape):
        return False
    return bool(shape.witnesses) or not shape.required.keys() <= shape.declared().keys()
