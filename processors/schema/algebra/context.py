"""What the keyword handlers share while one schema is reduced to shapes.

Where an exact result would cost too much, there are two approximations, and both are recorded here.
A keyword can be left to the final check, which adds it to `checked_after`. Or some of the ways to
*fail* a subschema can be dropped, which sets `narrowed`. That loses unusual valid documents, but
lets no invalid one through.
"""

from abc import ABC, abstractmethod

from processors.regex import search
from processors.regex.errors import UnsupportedPatternError
from processors.regex.patterns import containing
from processors.regex.terms import RegexTerm, either
from processors.schema.algebra.deduplication import Deduplicator
from processors.schema.algebra.shapes import (
    NEVER,
    Array,
    Object,
    PropertiesRule,
    Ref,
    Refs,
    Role,
    Scalar,
    Shape,
    String,
)
from processors.schema.scalars.strings import spelled
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.keywords import FIRST_DRAFT
from processors.schema.source.subschemas import Schema, SchemaObject

# These remove the most shapes, so they are applied first. The other keywords keep the author's
# order, and so do the properties that they list.
_PRIORITY = {"type": 0, "const": 1, "enum": 1, "required": 2}
_DEFAULT_PRIORITY = 3


class AlgebraContext(ABC):
    """`Algebra` supplies the two methods that look into a container's children."""

    def __init__(self, source: ClientSchema, lenient: bool) -> None:
        self.source = source
        self.lenient = lenient  # whether to prefer the final check to narrowing
        self.narrowed = False
        self.gave_up = False  # whether a search for a string or a number stopped at its limit
        self.properties_rules: dict[tuple[int, Role], PropertiesRule] = {}  # by a schema's id()
        self._schemas_by_id: dict[int, Schema] = {id(False): False}
        self._keywords_by_id: dict[int, list[str]] = {}
        self._checked_after: dict[str, None] = {}  # an ordered set of pointers
        self._deduplicator = Deduplicator(source)

    @abstractmethod
    def expand(self, refs: Refs) -> list[Shape]:
        """Returns the shapes of the values that meet all of `refs`."""

    @abstractmethod
    def is_empty(self, refs: Refs) -> bool:
        """Returns True only if certainly no value meets `refs`. Pruning finds the other cases."""

    def refs(self, schema: Schema, role: Role) -> Refs:
        """Returns the reference by which a shape holds a subschema."""
        followed = set()
        while self.keywords(schema) == ["$ref"] and id(schema) not in followed:
            assert isinstance(schema, dict)
            followed.add(id(schema))
            schema = self.source.resolve(schema, "$ref")
        if not self.keywords(schema):
            always_holds, must_hold = schema is not False, role is not Role.FAILS
            return () if always_holds == must_hold else NEVER
        schema = self._deduplicator.first_equal(schema)
        self._schemas_by_id[id(schema)] = schema
        return (Ref(id(schema), role),)

    def keywords(self, schema: Schema) -> list[str]:
        """Returns the keywords that assert something in this draft, in the order to apply them."""
        if isinstance(schema, bool):
            return []
        if id(schema) not in self._keywords_by_id:
            draft = self.source.draft
            known = [key for key in schema if key in FIRST_DRAFT and FIRST_DRAFT[key] <= draft]
            known.sort(key=lambda key: _PRIORITY.get(key, _DEFAULT_PRIORITY))
            is_only_reference = self.source.is_only_reference(schema)
            self._keywords_by_id[id(schema)] = ["$ref"] if is_only_reference else known
        return self._keywords_by_id[id(schema)]

    def is_viable(self, shape: Shape) -> bool:
        """Returns False if the shape was found to have no value."""
        match shape:
            case Scalar():
                is_empty = search.is_empty(term := shape.full_term())
                self.gave_up |= is_empty and search.hit_search_limit(term)
                return not is_empty
            case Object():
                fits = len(shape.required) <= shape.max_count
                return fits and not any(self.is_empty(shape.value(key)) for key in shape.required)
            case Array():
                needed = range(min(shape.min_count, shape.prefix_length + 1))
                return not any(self.is_empty(shape.item(index)) for index in needed)
        raise TypeError(shape)

    def key_term(self, refs: Refs) -> RegexTerm:
        """Returns the keys that meet `refs`. The masks do not enforce `x-verbatim` on a key."""
        shapes = [shape for shape in self.expand(refs) if isinstance(shape, String)]
        self._checked_after |= {shape.verbatim: None for shape in shapes if shape.verbatim}
        return either(*(shape.full_term() for shape in shapes))

    def pattern_term(self, pattern: str, schema: SchemaObject, keyword: str) -> RegexTerm | None:
        """Returns the JSON strings that a pattern matches, or None if we cannot parse it."""
        try:
            term, is_exact = containing(pattern)
        except UnsupportedPatternError:
            self.check_after(schema, keyword)
            return None
        if not is_exact:
            self.check_after(schema, keyword)
        return spelled(term)

    def check_after(self, schema: SchemaObject, keyword: str) -> None:
        """Leaves a keyword to the final check."""
        self._checked_after[self.source.pointer(schema, keyword)] = None

    @property
    def checked_after(self) -> list[str]:
        """The pointers to the keywords that only the final check enforces."""
        return self._deduplicator.in_every_copy(self._checked_after)

    def approximate_failure(self, shape: Shape, schema: SchemaObject, keyword: str) -> list[Shape]:
        """Approximates the values for which a keyword fails, where no shape can express them."""
        if self.lenient:
            self.check_after(schema, keyword)
            return [shape]
        self.narrowed = True
        return []
