"""A bound on the work of checking a document, for the schemas that have one.

Written out without references, a schema is a tree, and each of its subschemas meets each of the
document's values at most once. So the work is at most the tree's size times the document's length,
unless a keyword has costs of its own.
"""

from math import inf
from typing import Any

from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.subschemas import slots
from processors.schema.verbatim_keyword import VERBATIM

_UNBOUNDED_KEYWORDS = {
    *("pattern", "patternProperties", "multipleOf", "uniqueItems", VERBATIM),
    *("unevaluatedItems", "unevaluatedProperties", "contentMediaType", "contentEncoding"),
    *("$dynamicRef", "$recursiveRef"),
}
_UNBOUNDED_FORMATS = ("regex", "uri-template", "idn-email", "idn-hostname", "iri", "iri-reference")
_COMPARED = ("enum", "const", "required", "dependentRequired", "dependencies")
_MAX_DEPTH = 64


def weight_of(source: ClientSchema) -> float:
    """The size of that tree. It is infinite for a recursive schema, or one with such a keyword."""
    known: dict[int, float] = {}

    def weigh(schema: Any, depth: int) -> float:
        if not isinstance(schema, dict):
            return 1
        if id(schema) not in known:
            known[id(schema)] = inf  # which a reference back to it will find
            if depth < _MAX_DEPTH and _is_bounded(schema, is_root=depth == 0):
                parts = [slot.value for slot in slots(schema)]
                parts += source.targets(schema)
                compared = sum(len(repr(schema[each])) for each in _COMPARED if each in schema)
                known[id(schema)] = 1 + compared / 10 + sum(weigh(p, depth + 1) for p in parts)
        return known[id(schema)]

    return weigh(source.root, 0)


def _is_bounded(schema: dict[str, Any], is_root: bool) -> bool:
    """An inner identifier could lead the validator's references elsewhere than ours."""
    has_identifier = "$id" in schema or "id" in schema
    return (
        _UNBOUNDED_KEYWORDS.isdisjoint(schema)
        and schema.get("format") not in _UNBOUNDED_FORMATS
        and (is_root or not has_identifier)
    )
