"""Turns pydantic's errors into one `ApiError`, which names the field as the client wrote it."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import ErrorDetails

from deployments.protocol.errors import ApiError, Code, field_error
from processors.errors import shorten, show

Path = Sequence[str | int]


def first_error(errors: list[ErrorDetails], data: dict[str, Any]) -> ApiError:
    # A union reports once for each of its branches. The one that got furthest knows the cause.
    located = [
        (_path(error, data), error) for error in errors if error["loc"][:1] == errors[0]["loc"][:1]
    ]
    path, error = max(located, key=lambda pair: (len(pair[0]), _code(pair[1]) != "invalid_type"))
    code, rule = _code(error), error["msg"]
    if error["type"] in ("missing", "union_tag_not_found"):
        rule = "this field is required"
    elif error["type"] == "union_tag_invalid":
        kinds, given = error["ctx"]["expected_tags"], error["input"]["type"]
        rule = f"the supported types are {kinds}; got {show(given)}"
    elif error["type"] != "refused":
        rules = [_rule(other) for where, other in located if where == path and _code(other) == code]
        rule = f"{', or '.join(dict.fromkeys(rules))}; got {show(error['input'])}"
    return field_error(code, path_name(path), rule)


def _code(error: ErrorDetails) -> Code:
    match error["type"]:
        case "refused":
            return error["ctx"]["code"]
        case "missing" | "union_tag_not_found":
            return "missing_required_parameter"
        case "union_tag_invalid":
            return "unsupported_parameter"
        case "literal_error" if not isinstance(error["input"], str):
            return "invalid_type"
    return "invalid_type" if error["type"].endswith("_type") else "invalid_value"


def _rule(error: ErrorDetails) -> str:
    if error["type"] in ("model_type", "model_attributes_type", "dict_type"):
        return "should be an object"
    if error["type"] == "string_unicode":
        return "a lone surrogate is not text"
    return error["msg"].removeprefix("Input ")


def _path(error: ErrorDetails, data: Any) -> Path:
    """Returns the error's path in the data. Pydantic's own also has labels of union branches."""
    steps, beyond = error["loc"], error.get("ctx", {}).get("path", ())
    if error["type"] == "missing":
        steps, beyond = steps[:-1], steps[-1:]
    if error["type"].startswith("union_tag_"):
        beyond = ("type",)
    path = []
    for step in steps:
        is_index = isinstance(data, list) and isinstance(step, int)
        if is_index or (isinstance(data, dict) and step in data):
            path.append(step)
            data = data[step]
    return [*path, *beyond]


def path_name(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return shorten("".join(steps).removeprefix("."))
