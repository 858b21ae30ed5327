"""Applies a whole subschema to shapes: `allOf` intersects them, and `not` and `oneOf` subtract.

`where_holds` returns the values for which a subschema holds, and `_where_fails` those for which it
fails. Subtracting and splitting on a condition both multiply shapes. So they are deferred until
the other keywords have removed all that they can.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

from processors.schema.algebra import array_keywords, object_keywords, scalar_keywords
from processors.schema.algebra.context import AlgebraContext
from processors.schema.algebra.object_keywords import with_keys, with_listed_witnesses
from processors.schema.algebra.shapes import (
    EVERY_VALUE,
    Array,
    DeferredKeyword,
    Object,
    Role,
    Scalar,
    Shape,
)
from processors.schema.algebra.typed_keywords import TYPED_KEYWORDS
from processors.schema.source.keywords import json_type_of
from processors.schema.source.subschemas import REFERENCES, Schema, SchemaObject

MAX_WAYS_TO_FAIL = 24  # how many shapes are kept of one shape, after all of its exclusions
MAX_STEPS = 200_000  # how often, in all, a subschema may be applied to a shape

_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")

# The id() of each reference's target that was entered for this same value. A repeat is a loop.
RefPath = tuple[int, ...]


class SchemaApplier:
    def __init__(self, context: AlgebraContext, max_shapes: int) -> None:
        self._context, self._source, self._max_shapes = context, context.source, max_shapes
        # Schemas that we make are kept by the id() of what they stand for, so their ids are stable.
        self._made_schemas: dict[int, SchemaObject] = {}
        self._enum_results: dict[tuple[Shape, int, str, Role], list[Shape]] = {}
        self._steps = 0

    def where_holds(
        self, shapes: list[Shape], schema: Schema, role: Role, path: RefPath = ()
    ) -> list[Shape]:
        """Returns what is left of `shapes` where `schema` holds, with some keywords deferred."""
        if isinstance(schema, bool):
            return shapes if schema else []
        self._count_steps(len(shapes), schema)
        keywords = self._context.keywords(schema)
        if not any(keyword in keywords for keyword in _UNEVALUATED):
            return self._where_keywords_hold(shapes, schema, keywords, role, path)
        # What is unevaluated depends on this schema's own conditions, so they cannot be deferred.
        others = [keyword for keyword in keywords if keyword not in _UNEVALUATED]
        results = []
        for before in shapes:
            bare = before.replace(conditions=())
            held = self._where_keywords_hold([bare], schema, others, role, path)
            for after in self.apply_conditions(held):
                closed = self._apply_unevaluated(before, after, schema)
                results.append(closed.replace(conditions=before.conditions))
        return results

    def _where_keywords_hold(
        self,
        shapes: list[Shape],
        schema: SchemaObject,
        keywords: list[str],
        role: Role,
        path: RefPath,
    ) -> list[Shape]:
        for keyword in keywords:
            if typed := TYPED_KEYWORDS.get(keyword):
                results: list[Shape] = []
                for shape in shapes:
                    if typed.applies_to(shape):
                        results += typed.handler(self._context, shape, schema, keyword, role)
                    else:
                        results.append(shape)
                shapes = results
            elif shapes:
                shapes = self._where_keyword_holds(shapes, schema, keyword, role, path)
        return shapes

    def _where_keyword_holds(
        self, shapes: list[Shape], schema: SchemaObject, keyword: str, role: Role, path: RefPath
    ) -> list[Shape]:
        """Applies a keyword that is not among the TYPED_KEYWORDS."""
        value = schema[keyword]
        match keyword:
            case "type" | "enum" | "const":
                return [r for s in shapes for r in self._type_or_enum(s, schema, keyword, role)]
            case "allOf":
                for branch in value:
                    shapes = self.where_holds(shapes, branch, role, path)
                return shapes
            case "anyOf" | "oneOf":
                return self._union(shapes, schema, keyword, role, path)
            case "not":
                return with_exclusions(shapes, DeferredKeyword(schema, keyword, value, role))
            case _ if keyword in REFERENCES:
                target = self._reference_target(schema, keyword)
                if id(target) in path:
                    return []
                return self.where_holds(shapes, target, role, (*path, id(target)))
        # Only `if` and the dependencies are left. Each key of a dependency is one condition.
        subjects = [None] if keyword == "if" else list(value)
        conditions = tuple(DeferredKeyword(schema, keyword, subject, role) for subject in subjects)
        return [shape.replace(conditions=shape.conditions + conditions) for shape in shapes]

    def _union(
        self, shapes: list[Shape], schema: SchemaObject, keyword: str, role: Role, path: RefPath
    ) -> list[Shape]:
        branches = schema[keyword]
        limit = self._max_shapes + len(EVERY_VALUE) * len(branches) + len(shapes)
        results: list[Shape] = []
        for index, branch in enumerate(branches):
            held = self.where_holds(shapes, branch, role, path)
            if keyword == "oneOf" and not self._max_shapes:
                self._context.check_after(schema, keyword)
            elif keyword == "oneOf":
                others = branches[:index] + branches[index + 1 :]
                exclusions = (DeferredKeyword(schema, keyword, other, role) for other in others)
                held = with_exclusions(held, *exclusions)
            # A search for values pays off only where one union multiplies another.
            results += (
                filter(self._context.is_viable, held) if len(shapes) > len(EVERY_VALUE) else held
            )
            if len(results) > limit:
                self._context.check_after(schema, keyword)
                return shapes
        return list(dict.fromkeys(results))

    def _type_or_enum(
        self, shape: Shape, schema: SchemaObject, keyword: str, role: Role
    ) -> list[Shape]:
        """Applies `type`, `enum` or `const` in any role."""
        value, cache_key = schema[keyword], (shape, id(schema), keyword, role)
        if cache_key in self._enum_results:
            return self._enum_results[cache_key]
        if keyword == "type":
            return scalar_keywords.of_type(
                shape, [value] if isinstance(value, str) else value, role
            )
        options = value if keyword == "enum" else [value]
        values = [option for option in options if json_type_of(option) == shape.json_type]
        if not values:
            return [shape] if role is Role.FAILS else []
        if isinstance(shape, Scalar):
            self._enum_results[cache_key] = scalar_keywords.among(shape, values, role)
            return self._enum_results[cache_key]
        literals = [
            self._made_schemas.setdefault(
                id(option), _schema_of_constant(option, self._source.draft)
            )
            for option in values
        ]
        if role is Role.FAILS:
            return self._where_all_fail([shape], literals)
        return [
            s for literal in literals for s in self.where_holds([shape], literal, Role.DESCRIBES)
        ]

    def _reference_target(self, schema: SchemaObject, keyword: str) -> Schema:
        anchors = self._source.dynamic_anchors
        if keyword != "$ref" and len(anchors) > len(set(anchors)):
            # With several anchors of one name, the target depends on how the value was reached.
            self._context.check_after(schema, keyword)
            return True
        return self._source.resolve(schema, keyword)

    def _apply_unevaluated(self, before: Shape, after: Shape, schema: SchemaObject) -> Shape:
        match before, after:
            case Object(), Object():
                return object_keywords.unevaluated_properties(self._context, before, after, schema)
            case Array(), Array():
                return array_keywords.unevaluated_items(self._context, before, after, schema)
        return after

    def _where_fails(self, shape: Shape, schema: Schema, path: RefPath = ()) -> list[Shape]:
        """Returns what is left of `shape` where `schema` fails, as one shape for each way."""
        if isinstance(schema, bool):
            return [] if schema else [shape]
        self._count_steps(1, schema)
        results = []
        for keyword in self._context.keywords(schema):
            for result in self._where_keyword_fails(shape, schema, keyword, path):
                if result is shape:  # All of its values fail, so no other way can add any.
                    return [shape]
                results.append(result)
        return results

    def _where_all_fail(
        self, shapes: list[Shape], schemas: Sequence[Schema], path: RefPath = ()
    ) -> list[Shape]:
        limit = MAX_WAYS_TO_FAIL * len(shapes)
        for schema in schemas:
            ways = (way for shape in shapes for way in self._where_fails(shape, schema, path))
            shapes = list(islice(ways, limit + 1))
            if len(shapes) > limit:
                self._context.narrowed = True
                shapes.pop()
        return shapes

    def _where_keyword_fails(
        self, shape: Shape, schema: SchemaObject, keyword: str, path: RefPath
    ) -> Iterator[Shape]:
        value = schema[keyword]
        match keyword:
            case _ if typed := TYPED_KEYWORDS.get(keyword):
                if typed.applies_to(shape):
                    yield from typed.handler(self._context, shape, schema, keyword, Role.FAILS)
            case "type" | "enum" | "const":
                yield from self._type_or_enum(shape, schema, keyword, Role.FAILS)
            case "allOf":
                for branch in value:
                    yield from self._where_fails(shape, branch, path)
            case "anyOf":
                yield from self._where_all_fail([shape], value, path)
            case "oneOf":  # It fails if no branch holds, or if two do.
                yield from self._where_all_fail([shape], value, path)
                held = [(b, s) for b in value if (s := self._where_test_holds([shape], b, path))]
                for (_, shapes_of_first), (second, _) in combinations(held, 2):
                    yield from self._where_test_holds(shapes_of_first, second, path)
            case "not":
                yield from self._where_test_holds([shape], value, path)
            case "if":
                met = self._where_test_holds([shape], value, path)
                yield from self._where_all_fail(met, [schema.get("then", True)], path)
                yield from self._where_all_fail([shape], [schema.get("else", True), value], path)
            case _ if keyword in REFERENCES:
                target = self._reference_target(schema, keyword)
                if id(target) not in path:
                    yield from self._where_fails(shape, target, (*path, id(target)))
            case _ if keyword in _DEPENDENCIES and isinstance(shape, Object):
                for name, dependency in value.items():
                    present = with_keys(self._context, shape, [name], Role.TESTS)
                    yield from self._where_all_fail(present, [self._as_schema(dependency)], path)
            case _ if keyword in _UNEVALUATED and not isinstance(shape, Scalar):
                yield from self._context.approximate_failure(shape, schema, keyword)

    def _where_test_holds(
        self, shapes: list[Shape], schema: Schema, path: RefPath = ()
    ) -> list[Shape]:
        """Does what `where_holds` does in the role TESTS, and leaves nothing deferred."""
        held = self.apply_conditions(self.where_holds(shapes, schema, Role.TESTS, path))
        return self.viable_after_exclusions(held)

    def _as_schema(self, dependency: Schema | list[str]) -> Schema:
        if isinstance(dependency, list):
            return self._made_schemas.setdefault(id(dependency), {"required": dependency})
        return dependency

    def apply_conditions(self, shapes: list[Shape]) -> list[Shape]:
        """Splits the shapes on their deferred conditions, unless that would make too many."""
        limit = self._max_shapes + len(shapes)
        done: list[Shape] = []
        while shapes:
            done += [shape for shape in shapes if not shape.conditions]
            waiting = [shape for shape in shapes if shape.conditions]
            shapes = [case for shape in waiting for case in self._split_on_condition(shape)]
            if len(done) + len(shapes) > limit:
                for shape in waiting:
                    for condition in shape.conditions:
                        self._context.check_after(condition.schema, condition.keyword)
                return done + [shape.replace(conditions=()) for shape in waiting]
        return done

    def _split_on_condition(self, shape: Shape) -> list[Shape]:
        """Splits a shape into the values that meet its first condition and those that do not."""
        schema, keyword, name, role = shape.conditions[0]
        shape = shape.replace(conditions=shape.conditions[1:])
        bare = shape.replace(conditions=(), exclusions=())
        if keyword == "if":
            met = self._where_test_holds([bare], schema["if"])
            unmet = self._where_all_fail([bare], [schema["if"]]) if met else [bare]
            then, otherwise = schema.get("then", True), schema.get("else", True)
        elif isinstance(bare, Object):
            then, otherwise = self._as_schema(schema[keyword][name]), True
            if self._context.keywords(then) == ["required"] and not self._where_fails(bare, then):
                return [shape]  # The keys that the dependency asks for are required anyway.
            met = with_keys(self._context, bare, [name], Role.TESTS)
            unmet = with_keys(self._context, bare, [name], Role.FAILS)
        else:
            return [shape]
        cases = self.where_holds(met, then, role) + self.where_holds(unmet, otherwise, role)
        return [
            case.replace(
                conditions=case.conditions + shape.conditions,
                exclusions=case.exclusions + shape.exclusions,
            )
            for case in cases
            if self._context.is_viable(case)
        ]

    def viable_after_exclusions(self, shapes: Sequence[Shape]) -> list[Shape]:
        """Subtracts each shape's deferred exclusions, and drops the results that have no value."""
        results = (result for shape in shapes for result in self._apply_exclusions(shape))
        return list(filter(self._context.is_viable, results))

    def _apply_exclusions(self, shape: Shape) -> list[Shape]:
        if not shape.exclusions:
            return [shape]
        context = self._context
        # The flag is cleared for a moment, in order to see whether these exclusions set it.
        was_narrowed, context.narrowed = context.narrowed, False
        bare = shape.replace(exclusions=())
        shapes = self._where_all_fail([bare], [each.subject for each in shape.exclusions])
        if context.lenient and context.narrowed:
            for exclusion in shape.exclusions:
                context.check_after(exclusion.schema, exclusion.keyword)
            shapes = [bare]
        context.narrowed |= was_narrowed
        return [variant for each in shapes for variant in with_listed_witnesses(context, each)]

    def _count_steps(self, steps: int, schema: SchemaObject) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            detail = f"its combinations take more than {MAX_STEPS} steps to resolve"
            raise self._source.error("schema_too_complex", detail, self._source.pointer(schema))


def with_exclusions(shapes: list[Shape], *exclusions: DeferredKeyword) -> list[Shape]:
    return [shape.replace(exclusions=shape.exclusions + exclusions) for shape in shapes]


def _schema_of_constant(value: list[Any] | dict[str, Any], draft: int) -> SchemaObject:
    """Returns a schema that only `value` satisfies."""
    if isinstance(value, dict):
        properties = {name: {"enum": [member]} for name, member in value.items()}
        limits = {"required": list(value), "additionalProperties": False}
        return {"type": "object", "properties": properties, **limits}
    size = {"minItems": len(value), "maxItems": len(value)}
    keyword = "prefixItems" if draft == 2020 else "items"
    return {"type": "array", keyword: [{"enum": [item]} for item in value], **size}
