"""Builds jsonschema-rs's validator, which checks the schema against its draft's metaschema."""

import re
from difflib import get_close_matches
from typing import Any

import jsonschema_rs

from processors.errors import shorten, show
from processors.schema.scalars.formats import NEWER_FORMATS
from processors.schema.source.keywords import TYPES
from processors.schema.source.pointers import pointer_to
from processors.schema.source.portable_schema import PortableSchema

_VALIDATOR_CLASSES = {
    4: jsonschema_rs.Draft4Validator,
    6: jsonschema_rs.Draft6Validator,
    7: jsonschema_rs.Draft7Validator,
    2019: jsonschema_rs.Draft201909Validator,
    2020: jsonschema_rs.Draft202012Validator,
}
_OTHER_TYPE_NAMES = {  # what programming languages and databases call each type
    "null": "none nonetype nil void",
    "boolean": "bool",
    "integer": "int uint long short byte bigint",
    "number": "float double decimal real numeric num",
    "string": "str text char varchar date datetime uuid",
    "array": "list tuple set vector arraylist",
    "object": "dict dictionary map hashmap record struct obj",
}
_TYPE_BY_NAME = {
    name: json_type
    for json_type, names in _OTHER_TYPE_NAMES.items()
    for name in (json_type, *names.split())
}
_MIN_TYPE_SIMILARITY = 0.75  # difflib's ratio
_REGEX_LIMITS = jsonschema_rs.FancyRegexOptions(backtrack_limit=1_000_000, size_limit=64 << 20)


def build_validator(
    schema: PortableSchema, draft: int, custom_keywords: dict[str, Any] | None
) -> jsonschema_rs.Validator:
    """Raises ValueError or ReferencingError if the schema is not valid in this draft."""
    return _VALIDATOR_CLASSES[draft](
        schema.root,
        formats=NEWER_FORMATS,
        keywords=custom_keywords,
        validate_formats=True,
        offline=True,
        pattern_options=_REGEX_LIMITS,
    )


def explain_refusal(error: Exception, schema: PortableSchema) -> tuple[str, str]:
    """Returns the message and the pointer to give a client for an error of `build_validator`."""
    if not isinstance(error, jsonschema_rs.ValidationError):
        return shorten(str(error)), ""
    cause = _innermost(error)
    pointer = pointer_to(schema.as_written(str(step)) for step in cause.instance_path)
    if (
        isinstance(cause.kind, jsonschema_rs.ValidationErrorKind.Enum)
        and "integer" in cause.kind.options
    ):
        return _explain_unknown_type(cause.instance), pointer
    return shorten(cause.message), pointer


def _explain_unknown_type(value: Any) -> str:
    *others, last = map(show, TYPES)
    hint = ""
    if isinstance(value, str):
        # The first word is the type in `int64`, `List[str]` and `str, optional`.
        word = re.split("[^a-z]", shorten(value).strip().lower())[0]
        if value.endswith("[]"):
            hint = ' Did you mean "array"?'
        elif word == "any":
            hint = ' To allow any value, leave "type" out.'
        elif close := get_close_matches(word, _TYPE_BY_NAME, 1, _MIN_TYPE_SIMILARITY):
            hint = f' Did you mean "{_TYPE_BY_NAME[close[0]]}"?'
    return f"{show(value)} is not a type.{hint} The types are {', '.join(others)} and {last}"


def _innermost(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    """Metaschemas are full of `anyOf`. The branch that got furthest has the most useful error."""
    causes = [_innermost(each) for branch in getattr(error.kind, "context", ()) for each in branch]
    return max(causes, key=lambda cause: len(cause.instance_path), default=error)
