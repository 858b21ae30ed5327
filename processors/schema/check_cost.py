"""A bound on the work of checking a document, for the schemas that have one.

Written out without references, a schema is a tree, and each of its subschemas meets each of the
document's values at most once. So the work is at most the tree's size times the document's length,
unless a keyword has costs of its own.
"""

from math import inf
from typing import Any

from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.subschemas import children
from processors.schema.verbatim_keyword import VERBATIM

_UNBOUNDED_KEYWORDS = {
    *("pattern", "patternProperties", "multipleOf", "uniqueItems", VERBATIM),
    *("unevaluatedItems", "unevaluatedProperties", "contentMediaType", "contentEncoding"),
    *("$dynamicRef", "$recursiveRef"),
}
_UNBOUNDED_FORMATS = ("regex", "uri-template", "idn-email", "idn-hostname", "iri", "iri-reference")
_KEYWORDS_WITH_LISTS = ("enum", "const", "required", "dependentRequired", "dependencies")
_LISTED_CHARS_PER_SUBSCHEMA = 10  # Comparing with so much of a list costs as much as a subschema.
_MAX_DEPTH = 64


def weight_of(source: ClientSchema) -> float:
    """Returns that tree's size, or infinity if the schema is recursive or has such a keyword."""
    weights: dict[int, float] = {}

    def weigh(schema: Any, depth: int) -> float:
        if not isinstance(schema, dict):
            return 1
        if id(schema) not in weights:
            weights[id(schema)] = inf  # A reference back to this schema finds this value.
            if depth < _MAX_DEPTH and _is_bounded(schema, is_root=depth == 0):
                parts = [child.value for child in children(schema)]
                parts += source.targets(schema)
                lists = (schema[keyword] for keyword in _KEYWORDS_WITH_LISTS if keyword in schema)
                own = 1 + sum(len(repr(each)) for each in lists) / _LISTED_CHARS_PER_SUBSCHEMA
                weights[id(schema)] = own + sum(weigh(part, depth + 1) for part in parts)
        return weights[id(schema)]

    return weigh(source.root, 0)


def _is_bounded(schema: dict[str, Any], is_root: bool) -> bool:
    # Below an inner identifier, the validator might resolve a reference differently from us.
    has_identifier = "$id" in schema or "id" in schema
    return (
        _UNBOUNDED_KEYWORDS.isdisjoint(schema)
        and schema.get("format") not in _UNBOUNDED_FORMATS
        and (is_root or not has_identifier)
    )
