"""The final check of a finished document: strict parsing, and then the client's own schema."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import jsonschema_rs

from processors.errors import DocumentError, shorten, show
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.pointers import pointer_to
from processors.schema.source.schema_text import refuse_constant
from processors.schema.verbatim_keyword import RequestTexts


def parse(text: str) -> Any:
    """Parses RFC 8259 JSON, with exact decimals. Refuses NaN, repeated keys and lone surrogates."""
    try:
        value = json.loads(
            text,
            parse_float=Decimal,
            parse_constant=refuse_constant,
            object_pairs_hook=_object_without_repeats,
        )
        json.dumps(value, ensure_ascii=False, default=str).encode()  # fails on a lone surrogate
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise DocumentError("not_json", f"the output is not JSON: {shorten(str(error))}") from None
    return value


def check_object(text: str) -> dict[str, Any]:
    value = parse(text)
    if not isinstance(value, dict):
        raise DocumentError("not_object", f"the output is {show(value)}, not a JSON object")
    return value


def check_value(value: Any, source: ClientSchema, texts: Sequence[str] | None = None) -> None:
    """Raises DocumentError if the value breaks the schema.

    `texts` are those from which `x-verbatim` values must be copied. With None, that is not checked.
    """
    source.verbatim.texts = None if texts is None else RequestTexts(texts)
    try:
        # Finding the error can take exponential time where `is_valid` does not, so ask that first.
        if not source.validator.is_valid(value):
            source.validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        where = pointer_to(error.instance_path)
        message = error.message
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
            pattern = error.kind.pattern
            message = message.replace(pattern, source.portable.as_written(pattern))
        detail = f"the output breaks the schema at '#{shorten(where)}': {shorten(message)}"
        raise DocumentError("schema_mismatch", detail) from None
    except ValueError as error:
        raise DocumentError("schema_mismatch", f"the output cannot be checked: {error}") from None
    finally:
        source.verbatim.texts = None


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {show(key)} is repeated")
        members[key] = value
    return members
