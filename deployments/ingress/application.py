"""Assembles the FastAPI application from its routes and middlewares."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.registry import DIALECTS, Dialect
from deployments.ingress.http.authentication import (
    OPEN_PATHS,
    AdmissionMiddleware,
    AdmitRequest,
    RequireKey,
    error_response,
    route_path,
)
from deployments.ingress.http.count_tokens_routes import add_counting
from deployments.ingress.http.error_middleware import ErrorMiddleware
from deployments.ingress.http.model_routes import add_model_routes
from deployments.ingress.http.openapi import document
from deployments.ingress.http.origins import RefuseForeignOrigins
from deployments.ingress.http.request_body import BodyReader
from deployments.ingress.http.request_handler import GenerationService, RequestHandler
from deployments.ingress.http.tokenize_routes import add_tokenizing
from deployments.ingress.playground.routes import KEYLESS_PATHS, add_playground
from deployments.ingress.stored_responses.client import AskStore, ResponseStoreClient
from deployments.protocol.errors import ApiError, field_error
from deployments.tenancy.api_keys import ApiKey
from processors.errors import show

_BATCH_PATHS = ("/v1/files", "/v1/batches", "/v1/messages/batches")


class _Endpoint:
    """The route of one dialect. It is plain ASGI, to spare each request FastAPI's overhead."""

    def __init__(
        self,
        dialect: Dialect,
        service: GenerationService,
        reader: BodyReader,
        store: Callable[[Scope], ResponseStoreClient],
    ) -> None:
        self._dialect, self._service, self._reader, self._store = dialect, service, reader, store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = RequestHandler(self._dialect, self._service, self._reader, self._store(scope))
        await handler.respond(scope, receive, send)


def create_app(
    service: GenerationService,
    keys: Collection[ApiKey | str],
    max_body_bytes: int,
    playground: bool = False,
    ignores_unknown: bool = False,
    ask_store: AskStore | None = None,
    attend: AdmitRequest | None = None,
    local_only: bool = False,
) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    reader = BodyReader(max_body_bytes, ignores_unknown)
    store = partial(ResponseStoreClient, ask_store, max_body_bytes)
    for dialect in DIALECTS:
        endpoint = _Endpoint(dialect, service, reader, store)
        app.router.routes.append(Route(dialect.path, endpoint, methods=["POST"]))
    add_tokenizing(app, service, reader)
    add_counting(app, service, reader, store)
    add_model_routes(app, service)
    if playground:
        add_playground(app, service, reader)
    app.add_middleware(ErrorMiddleware, count=service.count)
    if attend:
        app.add_middleware(AdmissionMiddleware, attend=attend)
    if keys:
        open_paths = OPEN_PATHS + KEYLESS_PATHS if playground else OPEN_PATHS
        app.add_middleware(RequireKey, keys=keys, open_paths=open_paths)
    if local_only:
        app.add_middleware(RefuseForeignOrigins)

    @app.get("/v1/responses/{response_id}")
    async def stored_response(response_id: str, request: Request) -> Response:
        if request.query_params.get("stream") == "true":
            raise field_error("unsupported_parameter", "stream", "events are not stored")
        body = await store(request.scope).body(response_id)
        return Response(body, media_type="application/json")

    @app.delete("/v1/responses/{response_id}")
    async def delete_response(response_id: str, request: Request) -> reply_types.DeletedResponse:
        await store(request.scope).delete(response_id)
        return {"id": response_id, "object": "response", "deleted": True}

    @app.get("/health")
    async def live() -> reply_types.Health:
        return {"status": "ok"}

    @app.get("/health/ready")
    async def ready() -> reply_types.Health:
        await service.check_ready()
        return {"status": "ok"}

    @app.get("/openapi.json")
    async def openapi() -> dict[str, Any]:
        return document()

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        message = f"There is no route {request.method} {show(request.scope['path'])}."
        if route_path(request.scope).startswith(_BATCH_PATHS):
            message += " To answer a file of requests, run `strictserve batch`."
        response = error_response(
            ApiError("method_not_allowed" if error.status_code == 405 else "unknown_url", message),
            request.scope,
        )
        response.headers.update(error.headers or {})
        return response

    return app
