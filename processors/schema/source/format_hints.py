"""Tells the model how each `format` is spelled, in the descriptions of the schema that it is shown.

A model that knows only `"format": "date"` starts to copy `03/14/2024`, and the masks then make the
year 0314 of it. The hints are descriptions because some templates show a tool's other keywords to
no model. They hold no example value, which a model would copy.
"""

import json
from typing import Any

from processors.schema.source.exact_numbers import dumps, parse_float
from processors.schema.source.subschemas import slots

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
# Such templates show only a property's own description, so a hint from inside these goes there.
_LIFTED = ("anyOf", "oneOf", "allOf", "items")


def with_format_hints(schema: Any) -> Any:
    """A copy of the schema, which need not be valid. It is the same object if nothing is added."""
    if not _has_format(schema):
        return schema
    copy = json.loads(dumps(schema), parse_float=parse_float)
    _add_hints(copy, is_lifted=False)
    return copy


def text_with_format_hints(text: str) -> str:
    """The same, for the text of a valid schema."""
    if '"format"' not in text:
        return text
    schema = json.loads(text, parse_float=parse_float)
    hinted = with_format_hints(schema)
    return text if hinted is schema else dumps(hinted)


def _has_format(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    return bool(_own_hint(schema)) or any(_has_format(slot.value) for slot in slots(schema))


def _own_hint(schema: dict[str, Any]) -> str | None:
    """A pattern wins over a format that it contradicts, so beside one the hint could be wrong."""
    name = schema.get("format")
    return HINTS.get(name) if isinstance(name, str) and "pattern" not in schema else None


def _add_hints(schema: Any, is_lifted: bool) -> list[str]:
    """Returns the hints that the parent is to show, if `is_lifted`."""
    if not isinstance(schema, dict):
        return []
    hints = [hint] if (hint := _own_hint(schema)) else []
    for slot in slots(schema):
        if slot.keyword not in ("not", "if"):
            hints += _add_hints(slot.value, slot.keyword in _LIFTED)
    if is_lifted:
        return hints
    own = schema.get("description")
    own = own if isinstance(own, str) else ""
    if missing := [hint for hint in dict.fromkeys(hints) if hint not in own]:
        schema["description"] = f"{own} (format: {'; or '.join(missing)})".lstrip()
    return []
