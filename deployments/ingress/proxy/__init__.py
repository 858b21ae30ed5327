"""What runs inside Serve's HTTP proxy, in front of the ingress."""

from starlette.middleware import Middleware

from deployments.ingress.proxy.ingress_failure import IngressFailureMiddleware
from deployments.serve_internals.inline_body import InlineBodyMiddleware


def middlewares() -> list[Middleware]:
    """For `RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH`. The first is innermost.

    The order matters: `IngressFailureMiddleware` reads what Serve adds to the ASGI scope, and
    `InlineBodyMiddleware` passes on a copy of the scope.
    """
    return [Middleware(IngressFailureMiddleware), Middleware(InlineBodyMiddleware)]
