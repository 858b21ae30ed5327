"""Reads a request's body into a validated model, or raises an error that names the field."""

import json
import math
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from starlette.requests import Request

from deployments.ingress import offload
from deployments.protocol.errors import ApiError, Code, field_error
from deployments.protocol.fields import RequestModel, Unknown
from processors.errors import shorten, show
from processors.schema.source.client_schema import is_deeper_than
from processors.schema.source.exact_numbers import parse_float

MAX_BODY_DEPTH = 200  # room for the deepest schema, inside a tool
MAX_CONTAINERS = 250_000  # objects and arrays, in one body
MAX_LARGE_WAITING = 512  # large bodies of one API key that wait to be parsed
MAX_NAMED_FIELDS = 64  # unknown fields, in one error or header
IGNORED_HEADER = "x-ignored-fields"
MAX_HEADER_CHARS = 2000  # Proxies refuse a reply whose headers pass 4 KiB.

_SURROGATE = re.compile("[\ud800-\udfff]")

F = TypeVar("F", bound=RequestModel)
Path = Sequence[str | int]


class Parsed(NamedTuple, Generic[F]):
    request: F
    sent_as: dict[str, str]  # the name that each field with aliases was sent by
    ignored: list[str]  # the paths of unknown fields
    size: int


class BodyReader(NamedTuple):
    """Reads bodies under the operator's settings."""

    max_bytes: int
    ignores_unknown: bool = False

    async def read(self, request: Request, model: type[F]) -> Parsed[F]:
        body = await read(request.stream(), self.max_bytes)
        if len(body) > offload.LARGE and offload.turns.own_waiting >= MAX_LARGE_WAITING:
            message = (
                f"This API key has {MAX_LARGE_WAITING} large requests waiting to be read, "
                "which is the limit. Try again."
            )
            raise ApiError("overloaded", message)
        work = partial(parse, body, model, self.ignores_unknown)
        return await offload.offload_if_large(len(body), work)


async def read(chunks: AsyncIterator[bytes], limit: int) -> bytearray:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise ApiError("request_too_large", f"The body is larger than {limit} bytes.")
    return body


def parse(body: bytes | bytearray, model: type[F], ignores_unknown: bool = False) -> Parsed[F]:
    data = _decode(body)
    sent_as: dict[str, str] = {}
    for field, names in model.aliased().items():
        sent = [name for name in names if data.get(name) is not None]
        while len(sent) > 1:  # An alias that is overridden must still be valid.
            _validate({k: v for k, v in data.items() if k not in sent[:-1]}, model, ignores_unknown)
            del data[sent.pop()]
        if sent:
            sent_as[field] = sent[0]
    request, ignored = _validate(data, model, ignores_unknown)
    _check_text(data)
    return Parsed(request, sent_as, ignored, len(body))


def ignored_header(paths: Sequence[str]) -> dict[str, str]:
    """Builds the `x-ignored-fields` header. Names are the client's text, so they are escaped."""
    listed = ", ".join(quote(path, safe="[]") for path in paths[:MAX_NAMED_FIELDS])
    if len(listed) > MAX_HEADER_CHARS or len(paths) > MAX_NAMED_FIELDS:
        listed = listed[:MAX_HEADER_CHARS].rpartition(", ")[0] + ", ..."
    return {IGNORED_HEADER: listed} if paths else {}


def _decode(body: bytes | bytearray) -> dict[str, Any]:
    too_deep = ApiError(
        "invalid_json", f"The body is nested more than {MAX_BODY_DEPTH} levels deep."
    )
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        _check_containers(text)
        data = json.loads(text, parse_float=parse_float)
    except ValueError as error:
        raise ApiError("invalid_json", f"The body is not JSON: {shorten(str(error))}.") from None
    except RecursionError:
        raise too_deep from None
    if is_deeper_than(data, MAX_BODY_DEPTH):
        raise too_deep
    if not isinstance(data, dict):
        raise ApiError("invalid_type", f"The body must be a JSON object, not {show(data)}.")
    return data


def _check_containers(text: str) -> None:
    """Limits objects and arrays, on which Python's JSON parser holds the GIL the longest."""
    if text.count("{") + text.count("[") <= MAX_CONTAINERS:
        return
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    if outside_strings.count("{") + outside_strings.count("[") > MAX_CONTAINERS:
        message = f"The body has more than {MAX_CONTAINERS} objects and arrays."
        raise ApiError("request_too_large", message)


def _check_text(data: dict[str, Any]) -> None:
    """Refuses NaN and lone surrogates, which Python's parser accepts and untyped fields keep."""
    try:
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        path, value = next(_not_json(data, ()))
        is_text = isinstance(value, str)
        rule = "a lone surrogate is not text" if is_text else "numbers must be finite"
        raise field_error("invalid_value", _name(path), f"{rule}; got {show(value)}") from None


def _not_json(container: dict[str, Any] | list[Any], path: Path) -> Iterator[tuple[Path, Any]]:
    """Yields the keys and values in the container that are not valid JSON, with their paths."""
    for step, member in container.items() if isinstance(container, dict) else enumerate(container):
        for value in (step, member):
            if isinstance(value, dict | list):
                yield from _not_json(value, (*path, step))
            elif (isinstance(value, str) and _SURROGATE.search(value)) or (
                isinstance(value, float) and not math.isfinite(value)
            ):
                yield (*path, step), value


def _validate(data: dict[str, Any], model: type[F], ignores_unknown: bool) -> tuple[F, list[str]]:
    unknown: dict[int, Unknown] = {}
    try:
        request = model.model_validate(data, context=unknown)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    else:
        errors = []
    # Unknown fields come first, for a misspelt field is also a missing one.
    strict = {key: each for key, each in unknown.items() if not each.may_be_ignored}
    if strict and not ignores_unknown:
        raise _unknown_error(_unknown_paths(data, strict))
    if errors:
        raise _first_error(errors, data)
    return request, _unknown_paths(data, unknown) if unknown else []


def _unknown_paths(data: Any, unknown: dict[int, Unknown]) -> list[str]:
    """Lists the paths of unknown fields. It stops one past the limit, to show that more exist."""

    def walk(value: Any, path: Path) -> Iterator[str]:
        if id(value) in unknown:
            yield from (_name((*path, key)) for key in unknown[id(value)].keys)
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(member, dict | list):
                yield from walk(member, (*path, step))

    return list(islice(walk(data, ()), MAX_NAMED_FIELDS + 1))


def _unknown_error(paths: list[str]) -> ApiError:
    names = ", ".join(f"'{path}'" for path in paths[:MAX_NAMED_FIELDS])
    more = " and more" if len(paths) > MAX_NAMED_FIELDS else ""
    rule = "there are no such fields" if paths[1:] else "there is no such field"
    return ApiError("unknown_parameter", f"{names}{more}: {rule}.", paths[0])


def _first_error(errors: list[ErrorDetails], data: dict[str, Any]) -> ApiError:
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
    return field_error(code, _name(path), rule)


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


def _name(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return shorten("".join(steps).removeprefix("."))
