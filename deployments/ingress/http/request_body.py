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
from starlette.requests import Request

from deployments.ingress import offload
from deployments.ingress.dialects.common.conversation import ConversationFields
from deployments.ingress.http.unusable_tools import find_unusable_tools, with_stand_ins
from deployments.ingress.http.validation_errors import Path, first_error, path_name
from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.fields import RequestModel, Unknown
from processors.errors import shorten, show
from processors.schema.source.exact_numbers import parse_float
from processors.schema.source.schema_text import is_deeper_than

MAX_BODY_DEPTH = 200  # room for the deepest schema, inside a tool
MAX_CONTAINERS = 250_000  # objects and arrays, in one body
MAX_LARGE_WAITING = 512  # large bodies of one API key that wait to be parsed
MAX_NAMED_FIELDS = 64  # unknown fields, in one error or header
IGNORED_HEADER = "x-ignored-fields"
MAX_HEADER_CHARS = 2000  # Proxies refuse a reply whose headers pass 4 KiB.

_SURROGATE = re.compile("[\ud800-\udfff]")

F = TypeVar("F", bound=RequestModel)


class Parsed(NamedTuple, Generic[F]):
    request: F
    sent_as: dict[str, str]  # the name that each field with aliases was sent by
    ignored: list[str]  # the paths of unknown fields, and of parts that were left out
    size: int


class BodyReader(NamedTuple):
    """Reads bodies under the operator's settings."""

    max_bytes: int
    ignores_unknown: bool = False

    async def read(self, request: Request, model: type[F]) -> Parsed[F]:
        body = await read(request.stream(), self.max_bytes)
        if (
            len(body) > offload.LARGE_BYTES
            and offload.semaphore.tenant_queue_len >= MAX_LARGE_WAITING
        ):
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
    left_out = model.adapt(data)
    sent_as: dict[str, str] = {}
    for field, names in model.aliased().items():
        sent = [name for name in names if data.get(name) is not None]
        while len(sent) > 1:  # An alias that is overridden must still be valid.
            with_last = {key: value for key, value in data.items() if key not in sent[:-1]}
            _validate_leniently(with_last, model, ignores_unknown)
            del data[sent.pop()]
        if sent:
            sent_as[field] = sent[0]
    request, ignored = _validate_leniently(data, model, ignores_unknown)
    _check_text(data)
    return Parsed(request, sent_as, left_out + ignored, len(body))


def ignored_header(paths: Sequence[str]) -> dict[str, str]:
    """Builds the `x-ignored-fields` header. Names are the client's text, so they are escaped."""
    paths = list(dict.fromkeys(paths))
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
        raise field_error("invalid_value", path_name(path), f"{rule}; got {show(value)}") from None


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


def _validate_leniently(
    data: dict[str, Any], model: type[F], ignores_unknown: bool
) -> tuple[F, list[str]]:
    """As `_validate`, but a tool that we cannot use is left out if the request has others."""
    try:
        return _validate(data, model, ignores_unknown)
    except ApiError:
        unusable = find_unusable_tools(data, model)
        if not unusable or len(unusable) == len(data["tools"]):
            raise
    request, ignored = _validate(with_stand_ins(data, unusable), model, ignores_unknown)
    assert isinstance(request, ConversationFields)
    request.leave_out(unusable)
    return request, [*unusable, *(path for path in ignored if not request.is_left_out(path))]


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
        raise first_error(errors, data)
    return request, _unknown_paths(data, unknown) if unknown else []


def _unknown_paths(data: Any, unknown: dict[int, Unknown]) -> list[str]:
    """Lists the paths of unknown fields. It stops one past the limit, to show that more exist."""

    def walk(value: Any, path: Path) -> Iterator[str]:
        if id(value) in unknown:
            yield from (path_name((*path, key)) for key in unknown[id(value)].keys)
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(member, dict | list):
                yield from walk(member, (*path, step))

    return list(islice(walk(data, ()), MAX_NAMED_FIELDS + 1))


def _unknown_error(paths: list[str]) -> ApiError:
    names = ", ".join(f"'{path}'" for path in paths[:MAX_NAMED_FIELDS])
    more = " and more" if len(paths) > MAX_NAMED_FIELDS else ""
    rule = "there are no such fields" if paths[1:] else "there is no such field"
    return ApiError("unknown_parameter", f"{names}{more}: {rule}.", paths[0])
