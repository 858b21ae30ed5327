"""Tells the model how each `format` is spelled, in the descriptions of the schema that it is shown.

A model that knows only `"format": "date"` starts to copy `03/14/2024`, and the masks then make the
year 0314 of it. The hints are descriptions because some templates show a tool's other keywords to
no model. They hold no example value, which a model would copy.
"""

import json
from typing import Any

from processors.schema.source.exact_numbers import dumps, parse_float
from processors.schema.source.subschemas import children

_URI = "a URI with its scheme, and no spaces"
_REFERENCE = "a URI or a relative path, with no spaces"
HINTS = {
    "date": "YYYY-MM-DD",
    "time": "hh:mm:ss in 24 hours, then Z or +hh:mm",
    "date-time": "YYYY-MM-DDThh:mm:ss, then Z or +hh:mm",
    "duration": "ISO 8601, PnYnMnDTnHnMnS without the unused parts",
    "email": "a bare email address",
    "idn-email": "a bare email address",
    "hostname": "a host name, with no scheme or path",
    "idn-hostname": "a host name, with no scheme or path",
    "ipv4": "four decimal numbers joined by dots",
    "ipv6": "hexadecimal groups joined by colons",
    "uuid": "hexadecimal digits in groups of 8-4-4-4-12",
    "uri": _URI,
    "uri-reference": _REFERENCE,
    "iri": _URI,
    "iri-reference": _REFERENCE,
    "uri-template": "a URI with variables in braces",
    "json-pointer": "a JSON pointer, with / before each key",
    "relative-json-pointer": "a number of levels, then a JSON pointer",
    "regex": "a regular expression, with no slashes or flags around it",
}
# Some templates show only a property's own description, so a hint from inside these goes there.
_KEYWORDS_WITH_HIDDEN_DESCRIPTIONS = ("anyOf", "oneOf", "allOf", "items")


def with_format_hints(schema: Any) -> Any:
    """Returns a copy with the hints, or `schema` itself if it needs none. It need not be valid."""
    if not _has_format(schema):
        return schema
    copy = json.loads(dumps(schema), parse_float=parse_float)
    _add_hints(copy, is_hidden=False)
    return copy


def text_with_format_hints(text: str) -> str:
    """Does the same for the text of a valid schema."""
    if '"format"' not in text:
        return text
    schema = json.loads(text, parse_float=parse_float)
    hinted = with_format_hints(schema)
    return text if hinted is schema else dumps(hinted)


def _has_format(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return bool(_own_hint(schema)) or any(_has_format(child.value) for child in children(schema))


def _own_hint(schema: dict[str, Any]) -> str | None:
    """Beside a pattern there is no hint, as a pattern wins over a format that it contradicts."""
    name = schema.get("format")
    return HINTS.get(name) if isinstance(name, str) and "pattern" not in schema else None


def _add_hints(schema: Any, is_hidden: bool) -> list[str]:
    """Adds the hints to the descriptions. If `is_hidden`, returns them for the parent to add."""
    if not isinstance(schema, dict):
        return []
    hints = [hint] if (hint := _own_hint(schema)) else []
    for child in children(schema):
        if child.keyword not in ("not", "if"):
            hints += _add_hints(child.value, child.keyword in _KEYWORDS_WITH_HIDDEN_DESCRIPTIONS)
    if is_hidden:
        return hints
    own = schema.get("description")
    own = own if isinstance(own, str) else ""
    if missing := [hint for hint in dict.fromkeys(hints) if hint not in own]:
        schema["description"] = f"{own} (format: {'; or '.join(missing)})".lstrip()
    return []
