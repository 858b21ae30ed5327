"""The final check: strict parsing, then the client's own schema."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import jsonschema_rs

from processors.errors import DocumentError, shorten, show
from processors.schema.source.client_schema import ClientSchema, escape, refuse_constant
from processors.schema.verbatim_keyword import RequestTexts


def parse(text: str) -> Any:
    """RFC 8259 and no more: no NaN, no repeated key, no lone surrogate. Decimals stay exact."""
    try:
        value = json.loads(
            text, parse_float=Decimal, parse_constant=refuse_constant, object_pairs_hook=_unique
        )
        json.dumps(value, ensure_ascii=False, default=str).encode()
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise DocumentError("not_json", f"the output is not JSON: {shorten(str(error))}") from None
    return value


def check_object(text: str) -> dict[str, Any]:
    value = parse(text)
    if not isinstance(value, dict):
        raise DocumentError("not_object", f"the output is {show(value)}, not a JSON object")
    return value


def check_value(value: Any, source: ClientSchema, texts: Sequence[str] | None = None) -> None:
    """`texts` are those that `x-verbatim` values come from. With None, any value will do."""
    source.verbatim.texts = None if texts is None else RequestTexts(texts)
    try:
        # Listing errors can be exponential where the verdict is not, so the verdict comes first.
        if not source.validator.is_valid(value):
            source.validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        where = "".join(f"/{escape(step)}" for step in error.instance_path)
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


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {show(key)} is repeated")
        members[key] = value
    return members
