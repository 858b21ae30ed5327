"""The middlewares that may refuse a request before its body is read, for its key or its limits."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.ingress.dialects.anthropic.errors import error_body, is_anthropic_request
from deployments.protocol.errors import ApiError
from deployments.tenancy.api_keys import ApiKey

OPEN_PATHS = ("/health", "/health/ready")

AdmitRequest = Callable[[Scope], AbstractAsyncContextManager[None]]


def error_response(error: ApiError, scope: Scope) -> JSONResponse:
    """Returns the error in Anthropic's shape or in OpenAI's, whichever the client expects."""
    body = (
        error_body(error) if is_anthropic_request(route_path(scope), Headers(scope=scope)) else None
    )
    return JSONResponse(body or error.body(), error.status, error.headers)


def route_path(scope: Scope) -> str:
    """The path without the application's `route_prefix`."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


def key_of(scope: Scope) -> ApiKey | None:
    """Returns the request's API key, or None on a server with no keys."""
    return scope.get("strictserve.key")


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _offered_keys(headers: Headers) -> list[str]:
    """Reads OpenAI's header and Anthropic's. A client may send both, with a dummy in one."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return ([token] if scheme.lower() == "bearer" else []) + headers.getlist("x-api-key")[:1]


class RequireKey:
    """Refuses a request with no known key.

    It puts the key's digest in the scope's state as `caller`, by which stored responses are kept
    apart.
    """

    def __init__(
        self, app: ASGIApp, keys: Iterable[ApiKey | str], open_paths: Collection[str] = OPEN_PATHS
    ) -> None:
        self._app, self._open_paths = app, open_paths
        parsed = (ApiKey(key) if isinstance(key, str) else key for key in keys)
        self._keys = {_digest(key.secret.encode()): key for key in parsed}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or route_path(scope) in self._open_paths:
            await self._app(scope, receive, send)
        elif digest := self._known_digest(Headers(scope=scope)):
            scope["state"] = {**scope.get("state", {}), "caller": digest.hex()}
            scope["strictserve.key"] = self._keys[digest]
            await self._app(scope, receive, send)
        else:
            message = (
                "The API key is missing or wrong. "
                "Send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
            )
            await error_response(ApiError("invalid_api_key", message), scope)(scope, receive, send)

    def _known_digest(self, headers: Headers) -> bytes | None:
        """Digests are compared in place of keys, so the time that it takes reveals no key."""
        for key in _offered_keys(headers):
            digest = _digest(key.strip().encode("latin-1"))
            if digest in self._keys:
                return digest
        return None


class AdmissionMiddleware:
    """Runs each POST inside `attend`, which may refuse it before its body is read."""

    def __init__(self, app: ASGIApp, attend: AdmitRequest) -> None:
        self._app, self._attend = app, attend

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await self._app(scope, receive, send)
            return
        try:
            async with self._attend(scope):
                await self._app(scope, receive, send)
        except ApiError as error:
            await error_response(error, scope)(scope, receive, send)
