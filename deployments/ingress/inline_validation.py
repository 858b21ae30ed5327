"""The final check in the ingress's own process, where its work is known to be small.

A call to the sandbox costs ten times as much as validating a typical document. This module only
accepts documents. Saying what is wrong with one can take far longer, so the sandbox does that.
"""

import re
from contextlib import suppress

from deployments.ingress.sandbox.jobs import DocumentToCheck, SchemaCache, string_schema
from processors.errors import DocumentError
from processors.schema import final_check

MAX_TEXT_CHARS = 32 << 10  # for a request's documents together, and for their schemas together
MAX_WEIGHTED_CHARS = (
    1 << 20
)  # characters times the schema's weight; see `processors.schema.check_cost`

_HUGE_NUMBER = re.compile(r"[eE][+-]?\d{3}|\d{100}")  # slow under exact arithmetic
_schemas = SchemaCache(max_chars=1 << 20)


def passes(documents: list[DocumentToCheck], weight: float) -> bool:
    """True if all are cheap to check, and valid. `weight` is that of their heaviest schema."""
    size = sum(len(document.text) + 1 for document in documents)
    schemas = {document.format.text for document in documents}
    if max(size, sum(map(len, schemas))) > MAX_TEXT_CHARS or size * weight > MAX_WEIGHTED_CHARS:
        return False
    with suppress(DocumentError, ValueError):
        return all(map(_is_valid, documents))
    return False


def _is_valid(document: DocumentToCheck) -> bool:
    format, text = document.format, document.text
    if format.kind == "choice":
        return _schemas.load(string_schema(format)).validator.is_valid(text)
    if format.kind not in ("object", "schema") or _HUGE_NUMBER.search(text):
        return False
    value = final_check.check_object(text) if document.needs_object else final_check.parse(text)
    return format.kind == "object" or _schemas.load(format.text).validator.is_valid(value)
