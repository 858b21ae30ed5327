"""Turns any exception into an error reply. Each 500 is logged and counted."""

import logging
from collections.abc import Callable

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.ingress.http.authentication import error_response
from deployments.protocol.errors import ApiError
from deployments.support.tracebacks import describe

logger = logging.getLogger("ray.serve")  # Its lines carry the request's id.


def as_api_error(failure: Exception) -> ApiError:
    """Returns an ApiError as it is. Any other exception is logged, and becomes a 500."""
    if isinstance(failure, ApiError) and failure.code != "internal_error":
        return failure
    logger.error("The request failed with %s", describe(failure))
    return ApiError("internal_error", "The server failed. Its log has this reply's x-request-id.")


class ErrorMiddleware:
    """Handles the exceptions of routes that generate nothing. `RequestHandler` does the others'.

    An exception that got past this would be logged by Serve, with its message.
    """

    def __init__(self, app: ASGIApp, count: Callable[[str, str, str], None]) -> None:
        """`count` records a request's route, model and outcome."""
        self._app, self._count = app, count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as failure:
            error = as_api_error(failure)
            if error.code == "internal_error":
                # The route's pattern is the label, because the path may hold a client's text.
                self._count(getattr(scope.get("route"), "path", ""), "", error.code)
            await error_response(error, scope)(scope, receive, send)
