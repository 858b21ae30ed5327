"""Reduces the subschemas of one schema to unions of shapes, each when it is first asked for."""

from processors.schema.algebra.applicators import SchemaApplier, with_exclusions
from processors.schema.algebra.context import AlgebraContext
from processors.schema.algebra.object_keywords import with_listed_witnesses
from processors.schema.algebra.sealing import needs_undeclared_keys, sealed
from processors.schema.algebra.shapes import (
    EVERY_VALUE,
    NEVER,
    DeferredKeyword,
    Object,
    Refs,
    Role,
    Shape,
)
from processors.schema.source.client_schema import ClientSchema

MAX_SHAPES = 256  # A keyword that multiplies a union beyond this is left to the final check.
MAX_LOOKAHEAD_DEPTH = 6  # how many levels of children `is_empty` descends


class Algebra(AlgebraContext):
    def __init__(
        self,
        source: ClientSchema,
        extra_keys: bool,
        lenient: bool = False,
        max_shapes: int = MAX_SHAPES,
    ) -> None:
        """With `lenient`, a subschema that must fail is left to the final check, and not narrowed.

        If `max_shapes` is 0, so is every keyword that multiplies unions, and the masks read `oneOf`
        as `anyOf`.
        """
        super().__init__(source, lenient)
        self.extra_keys = extra_keys
        self._applier = SchemaApplier(self, max_shapes)
        self._expanded: dict[Refs, list[Shape]] = {(): EVERY_VALUE}
        self._in_progress: set[Refs] = set()

    def expand(self, refs: Refs) -> list[Shape]:
        refs = tuple(dict.fromkeys(refs))
        if refs not in self._expanded:
            self._in_progress.add(refs)
            shapes = EVERY_VALUE
            for schema_id, role in refs:
                schema = self._schemas_by_id[schema_id]
                if role is Role.FAILS:
                    assert isinstance(schema, dict)
                    exclusion = DeferredKeyword(schema, keyword="", subject=schema, role=role)
                    shapes = with_exclusions(shapes, exclusion)
                else:
                    shapes = self._applier.where_holds(shapes, schema, role)
            self._expanded[refs] = self._finish(shapes)
            self._in_progress.discard(refs)
        return self._expanded[refs]

    def is_empty(self, refs: Refs) -> bool:
        refs = tuple(dict.fromkeys(refs))
        if NEVER[0] in refs or _must_hold_and_fail(refs):
            return True
        if refs not in self._expanded and (
            refs in self._in_progress or len(self._in_progress) > MAX_LOOKAHEAD_DEPTH
        ):
            return False
        return not self.expand(refs)

    def _finish(self, shapes: list[Shape]) -> list[Shape]:
        """Applies the deferred keywords, seals the objects, and drops the shapes with no value."""
        applier = self._applier
        shapes = [
            variant
            for shape in applier.apply_conditions(shapes)
            for variant in with_listed_witnesses(self, shape)
            if self.is_viable(variant)
        ]
        if self.extra_keys:
            return applier.viable_after_exclusions(shapes)
        sealed_shapes = [sealed(shape) for shape in shapes if not needs_undeclared_keys(shape)]
        finished = applier.viable_after_exclusions(sealed_shapes)
        if not any(isinstance(shape, Object) for shape in finished):
            # Every valid object has undeclared keys, so allow those that it needs.
            objects = [shape for shape in shapes if isinstance(shape, Object)]
            finished += map(sealed, applier.viable_after_exclusions(objects))
        return finished


def _must_hold_and_fail(refs: Refs) -> bool:
    return any(
        role is Role.FAILS and {(schema_id, Role.DESCRIBES), (schema_id, Role.TESTS)} & {*refs}
        for schema_id, role in refs
    )
