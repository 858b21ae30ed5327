"""From the bytes of a request to a validated model, or an error that names the field."""

import json
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from deployments.protocol.errors import ApiError, Code, field_error
from deployments.protocol.fields import Fields
from processors.errors import shorten, show
from processors.schema.source import is_deeper_than

MAX_BODY_DEPTH = 200  # room for the deepest schema, inside a tool

F = TypeVar("F", bound=Fields)
Path = Sequence[str | int]


async def read(chunks: AsyncIterator[bytes], limit: int) -> bytearray:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise ApiError("request_too_large", f"The body is larger than {limit} bytes.")
    return body


def parse(body: bytes | bytearray, model: type[F]) -> tuple[F, dict[str, str]]:
    """Also returns the name that each field with aliases was sent by."""
    data = _decode(body)
    sent_as: dict[str, str] = {}
    for field, names in model.spellings().items():
        sent = [name for name in names if data.get(name) is not None] if len(names) > 1 else []
        while len(sent) > 1:  # an alias that loses must still be valid
            _validate({k: v for k, v in data.items() if k not in sent[:-1]}, model)
            del data[sent.pop()]
        if sent:
            sent_as[field] = sent[0]
    request = _validate(data, model)
    _check_text(data, ())
    return request, sent_as


def _decode(body: bytes | bytearray) -> dict[str, Any]:
    too_deep = ApiError(
        "invalid_json", f"The body is nested more than {MAX_BODY_DEPTH} levels deep."
    )
    try:
        data = json.loads(body)
    except ValueError as error:
        raise ApiError("invalid_json", f"The body is not JSON: {shorten(str(error))}.") from None
    except RecursionError:
        raise too_deep from None
    if is_deeper_than(data, MAX_BODY_DEPTH):
        raise too_deep
    if not isinstance(data, dict):
        raise ApiError("invalid_type", f"The body must be a JSON object, not {show(data)}.")
    return data


def _check_text(value: Any, path: Path) -> None:
    """Python's parser lets NaN and lone surrogates through, and untyped fields would keep them."""
    if _is_json(value):
        return
    while isinstance(value, dict | list):
        members = list(value.items() if isinstance(value, dict) else enumerate(value))
        step, value = next(member for member in members if not _is_json(member))
        path, value = (*path, step), value if _is_json(step) else step
    rule = "a lone surrogate is not text" if isinstance(value, str) else "numbers must be finite"
    raise field_error("invalid_value", _name(path), f"{rule}; got {show(value)}")


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        return False
    return True


def _validate(data: dict[str, Any], model: type[F]) -> F:
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    # A union reports once for each of its branches. The one that got furthest knows the cause.
    located = [
        (_path(error, data), error) for error in errors if error["loc"][:1] == errors[0]["loc"][:1]
    ]
    path, error = max(located, key=lambda pair: (len(pair[0]), _code(pair[1]) != "invalid_type"))
    code, rule = _code(error), error["msg"]
    if error["type"] == "missing":
        rule = "this field is required"
    elif error["type"] != "refused":
        rules = [_rule(other) for where, other in located if where == path and _code(other) == code]
        rule = f"{', or '.join(dict.fromkeys(rules))}; got {show(error['input'])}"
    raise field_error(code, _name(path), rule)


def _code(error: ErrorDetails) -> Code:
    match error["type"]:
        case "refused":
            return error["ctx"]["code"]
        case "missing":
            return "missing_required_parameter"
        case "literal_error" if not isinstance(error["input"], str):
            return "invalid_type"
    return "invalid_type" if error["type"].endswith("_type") else "invalid_value"


def _rule(error: ErrorDetails) -> str:
    if error["type"] in ("model_type", "dict_type"):
        return "should be an object"
    if error["type"] == "string_unicode":
        return "a lone surrogate is not text"
    return error["msg"].removeprefix("Input ")


def _path(error: ErrorDetails, data: Any) -> Path:
    """Pydantic's location without the labels of union branches, which are not in the data."""
    steps, beyond = error["loc"], error.get("ctx", {}).get("path", ())
    if error["type"] == "missing":
        steps, beyond = steps[:-1], steps[-1:]
    path = []
    for step in steps:
        is_index = isinstance(data, list) and isinstance(step, int)
        if is_index or (isinstance(data, dict) and step in data):
            path.append(step)
            data = data[step]
    return [*path, *beyond]


def _name(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return shorten("".join(steps).removeprefix("."))
