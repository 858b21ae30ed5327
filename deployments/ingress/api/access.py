"""API keys, and refusing a request."""

import hashlib
import hmac
from collections.abc import Collection, Iterable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.ingress.api.anthropic.errors import error_body, is_anthropics
from deployments.protocol.errors import ApiError

OPEN_PATHS = ("/health", "/health/ready")


def error_response(error: ApiError, scope: Scope) -> JSONResponse:
    """In the shape that the request's client reads."""
    body = error_body(error) if is_anthropics(route_path(scope), Headers(scope=scope)) else None
    return JSONResponse(body or error.body(), error.status, error.headers)


def route_path(scope: Scope) -> str:
    """The path without the application's `route_prefix`."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _offered_keys(headers: Headers) -> list[str]:
    """OpenAI's header, then Anthropic's. A client may send both, one of them a placeholder."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return ([token] if scheme.lower() == "bearer" else []) + headers.getlist("x-api-key")[:1]


class RequireKey:
    """Leaves a digest of the key in the scope's state as `caller`, to tell clients apart."""

    def __init__(
        self, app: ASGIApp, keys: Iterable[str], open_paths: Collection[str] = OPEN_PATHS
    ) -> None:
        self._app, self._open_paths = app, open_paths
        self._digests = [_digest(key.encode()) for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or route_path(scope) in self._open_paths:
            await self._app(scope, receive, send)
        elif caller := self._caller(Headers(scope=scope)):
            scope["state"] = {**scope.get("state", {}), "caller": caller}
            await self._app(scope, receive, send)
        else:
            message = (
                "The API key is missing or wrong. "
                "Send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
            )
            await error_response(ApiError("invalid_api_key", message), scope)(scope, receive, send)

    def _caller(self, headers: Headers) -> str | None:
        """Compares digests, all of them, so timing shows neither a key's length nor its place."""
        for key in _offered_keys(headers):
            digest = _digest(key.strip().encode("latin-1"))
            matches = [hmac.compare_digest(digest, known) for known in self._digests]
            if any(matches):
                return digest.hex()
        return None
