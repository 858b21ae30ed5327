"""The OpenAPI document, made from the request models and the shapes of replies."""

from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from deployments.ingress.dialects.anthropic.reply_types import MessagesErrorReply, TokenCount
from deployments.ingress.dialects.anthropic.request import CountTokensRequest
from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.registry import DIALECTS, Dialect
from deployments.ingress.dialects.responses.request import InputTokensRequest
from deployments.ingress.http.authentication import OPEN_PATHS
from deployments.ingress.http.tokenize_routes import DetokenizeRequest, TokenizeRequest
from deployments.protocol.fields import RequestModel

_ERRORS = {
    400: "A bad body, field or schema, or a document that failed the final check",
    401: "A missing or wrong API key",
    403: "A foreign `Origin` or `Host`, on a server with no API key",
    404: "No such model, response or item",
    413: "The body is too large",
    429: "The queue is full. See `Retry-After`",
    503: "No replica is available, or one was lost. See `Retry-After`",
    504: "The request's deadline passed",
}
_GET_ROUTES = {
    "/v1/models": ("List the models", reply_types.ModelList, [401, 403]),
    "/v1/models/{id}": ("Describe a model", reply_types.Model, [401, 403, 404]),
    "/v1/responses/{id}": (
        "Get a stored response",
        reply_types.Response,
        [400, 401, 403, 404, 503],
    ),
    "/health": ("Whether the ingress is alive", reply_types.Health, []),
    "/health/ready": (
        "Whether every model that should have a replica has one",
        reply_types.Health,
        [503],
    ),
}
_OTHER_POST_ROUTES = {  # routes that take a body and generate nothing
    "/tokenize": (
        "Turn a prompt into token ids",
        TokenizeRequest,
        reply_types.Tokens,
        reply_types.ErrorReply,
    ),
    "/detokenize": (
        "Turn token ids into text",
        DetokenizeRequest,
        reply_types.Detokenized,
        reply_types.ErrorReply,
    ),
    "/v1/responses/input_tokens": (
        "Count the tokens of a response's prompt",
        InputTokensRequest,
        reply_types.InputTokens,
        reply_types.ErrorReply,
    ),
    "/v1/messages/count_tokens": (
        "Count the tokens of a message's prompt",
        CountTokensRequest,
        TokenCount,
        MessagesErrorReply,
    ),
}


def _reference(shape: type) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{shape.__name__}"}


def _json(shape: type) -> dict[str, Any]:
    return {"application/json": {"schema": _reference(shape)}}


def _operation(
    summary: str, content: dict[str, Any], errors: list[int], error: type = reply_types.ErrorReply
) -> dict[str, Any]:
    failures = {str(s): {"description": _ERRORS[s], "content": _json(error)} for s in errors}
    return {
        "summary": summary,
        "responses": {"200": {"description": "Success", "content": content}} | failures,
    }


def _dialect_post(dialect: Dialect) -> dict[str, Any]:
    if dialect.event is None:
        return _other_post(dialect.summary, dialect.request, dialect.reply, dialect.error)
    data = {"anyOf": [_reference(dialect.event), _reference(dialect.error)]}
    event = {
        "type": "object",
        "description": "One server-sent event. A failed stream ends with one that holds `error`.",
        "properties": {
            "event": {"type": "string"},
            "data": {
                "anyOf": [
                    {"const": "[DONE]"},
                    {
                        "type": "string",
                        "contentMediaType": "application/json",
                        "contentSchema": data,
                    },
                ]
            },
        },
    }
    content = _json(dialect.reply) | {"text/event-stream": {"schema": event}}
    body = {"requestBody": {"required": True, "content": _json(dialect.request)}}
    return _operation(dialect.summary, content, list(_ERRORS), dialect.error) | body


def _other_post(summary: str, request: type, reply: type, error: type) -> dict[str, Any]:
    body = {"requestBody": {"required": True, "content": _json(request)}}
    return _operation(summary, _json(reply), list(_ERRORS), error) | body


def _models(model: type[RequestModel] = RequestModel) -> list[type[RequestModel]]:
    return [model, *(each for child in model.__subclasses__() for each in _models(child))]


@cache
def components() -> dict[str, Any]:
    roots = {reply_types.ErrorReply, *(shape for _, shape, _ in _GET_ROUTES.values())}
    roots |= {
        shape for each in DIALECTS for shape in (each.request, each.reply, each.event) if shape
    }
    roots |= {shape for _, *used in _OTHER_POST_ROUTES.values() for shape in used} | {
        reply_types.DeletedResponse
    }
    _, schemas = TypeAdapter.json_schemas(
        [(root, "validation", TypeAdapter(root)) for root in roots],
        ref_template="#/components/schemas/{model}",
    )
    for model in _models():
        properties = schemas["$defs"].get(model.__name__, {}).get("properties", {})
        for first, *others in model.aliased().values():
            if first in properties:
                properties[first]["x-aliases"] = [first, *others]
                properties.update(dict.fromkeys(others, properties[first]))
    return schemas["$defs"]


@cache
def document() -> dict[str, Any]:
    paths = {dialect.path: {"post": _dialect_post(dialect)} for dialect in DIALECTS}
    paths |= {path: {"post": _other_post(*route)} for path, route in _OTHER_POST_ROUTES.items()}
    for path, (summary, shape, errors) in _GET_ROUTES.items():
        security: dict[str, Any] = {"security": []} if path in OPEN_PATHS else {}
        paths[path] = {"get": _operation(summary, _json(shape), errors) | security}
    name = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
    stored = paths["/v1/responses/{id}"]
    stored["delete"] = _operation(
        "Delete a stored response", _json(reply_types.DeletedResponse), [401, 403, 404, 503]
    )
    for operation in (paths["/v1/models/{id}"]["get"], *stored.values()):
        operation["parameters"] = [name]
    return {
        "openapi": "3.1.0",
        "info": {"title": "strictserve", "version": version("strictserve")},
        "paths": paths,
        "security": [{"key": []}, {"x-api-key": []}, {}],
        "components": {
            "schemas": components(),
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer"},
                "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
        },
    }
