"""The HTTP application."""

import time
from collections.abc import Collection
from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from deployments.ingress.api import shapes
from deployments.ingress.api.access import OPEN_PATHS, RequireKey, error_response
from deployments.ingress.api.anthropic.counting import add_counting
from deployments.ingress.api.dialects import DIALECTS, Dialect
from deployments.ingress.api.exchange import Backend, Exchange, check_model
from deployments.ingress.api.openapi import document
from deployments.ingress.playground.routes import KEYLESS_PATHS, add_playground
from deployments.protocol.errors import ApiError
from processors.errors import show


class _Endpoint:
    """Plain ASGI: these are the hot routes, and they parse their own bodies."""

    def __init__(self, dialect: Dialect, backend: Backend, max_body_bytes: int) -> None:
        self._arguments = dialect, backend, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(*self._arguments).respond(scope, receive, send)


def create_app(
    backend: Backend, keys: Collection[str], max_body_bytes: int, playground: bool = False
) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    created = int(time.time())
    for dialect in DIALECTS:
        app.router.routes.append(
            Route(dialect.path, _Endpoint(dialect, backend, max_body_bytes), methods=["POST"])
        )
    add_counting(app, backend, max_body_bytes)
    if playground:
        add_playground(app, backend, max_body_bytes)
    if keys:
        open_paths = OPEN_PATHS + KEYLESS_PATHS if playground else OPEN_PATHS
        app.add_middleware(RequireKey, keys=keys, open_paths=open_paths)

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> shapes.Model:
        check_model(name, backend)
        return {"id": name, "object": "model", "created": created, "owned_by": "strictserve"}

    @app.get("/v1/models")
    async def models() -> shapes.ModelList:
        return {"object": "list", "data": [await model(name) for name in backend.models]}

    @app.get("/health")
    async def live() -> shapes.Health:
        return {"status": "ok"}

    @app.get("/health/ready")
    async def ready() -> shapes.Health:
        await backend.check_ready()
        return {"status": "ok"}

    @app.get("/openapi.json")
    async def openapi() -> dict[str, Any]:
        return document()

    @app.exception_handler(ApiError)
    async def refused(request: Request, error: ApiError) -> JSONResponse:
        return error_response(error, request.scope)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        message = f"There is no route {request.method} {show(request.scope['path'])}."
        response = error_response(
            ApiError("method_not_allowed" if error.status_code == 405 else "unknown_url", message),
            request.scope,
        )
        response.headers.update(error.headers or {})
        return response

    return app
