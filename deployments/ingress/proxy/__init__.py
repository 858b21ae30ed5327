"""What runs inside Serve's HTTP proxy, in front of the ingress."""

from starlette.middleware import Middleware

from deployments.ingress.proxy.ingress_failure import ReportLostIngress
from deployments.serve_internals.inline_body import InlineBodyMiddleware


def middlewares() -> list[Middleware]:
    """For `RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH`. The first is innermost.

    `ReportLostIngress` reads what Serve adds to the scope, and `InlineBodyMiddleware` gives Serve
    a copy.
    """
    return [Middleware(ReportLostIngress), Middleware(InlineBodyMiddleware)]
