"""The final check in the ingress's own process, where its work is known to be small.

The trip to the sandbox costs ten times what checking a usual document does. This only ever passes
a document: saying what is wrong with one can take far longer, and is left to the sandbox.
"""

import re
from contextlib import suppress

from deployments.ingress.sandbox.jobs import Checked, schema_of
from deployments.support.sized_cache import SizedCache
from processors.errors import DocumentError
from processors.schema import final_check
from processors.schema.source.client_schema import ClientSchema

MAX_TEXT = 32 << 10  # characters, of a request's documents together, and of their schemas
MAX_WORK = 1 << 20  # characters times weight; see `processors.schema.check_cost`

_HUGE_NUMBER = re.compile(r"[eE][+-]?\d{3}|\d{100}")  # exact arithmetic would write it out
_sources: SizedCache[str, ClientSchema] = SizedCache(1 << 20)  # by the size of their text


def passes(documents: list[Checked], weight: float) -> bool:
    """`weight` is that of the heaviest of their schemas."""
    size = sum(len(document.text) + 1 for document in documents)
    schemas = {document.format.text for document in documents}
    if max(size, sum(map(len, schemas))) > MAX_TEXT or size * weight > MAX_WORK:
        return False
    with suppress(DocumentError, ValueError):
        return all(map(_is_valid, documents))
    return False


def _is_valid(document: Checked) -> bool:
    format, text = document.format, document.text
    if format.kind == "choice":
        return _source(schema_of(format)).validator.is_valid(text)
    if format.kind not in ("object", "schema") or _HUGE_NUMBER.search(text):
        return False
    value = final_check.check_object(text) if document.needs_object else final_check.parse(text)
    return format.kind == "object" or _source(format.text).validator.is_valid(value)


def _source(text: str) -> ClientSchema:
    return _sources.get(text) or _sources.put(text, ClientSchema(text), len(text) + 1000)
