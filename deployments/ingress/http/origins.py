"""Keeps web pages away from a loopback server that has no API keys.

A browser lets any page send a POST to 127.0.0.1, and then names that page in `Origin`. A page can
also point its own domain at 127.0.0.1 (DNS rebinding) and read the replies, and then `Host` holds
that domain.
"""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.ingress.http.authentication import OPEN_PATHS, error_response, route_path
from deployments.protocol.errors import ApiError
from deployments.tenancy.api_keys import VARIABLE
from processors.errors import show


class RefuseForeignOrigins:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and route_path(scope) not in OPEN_PATHS
        if is_guarded and (header := _foreign_header(Headers(scope=scope))):
            message = (
                f"This server has no API key, so it refuses a request with {header}, which a web "
                f"page may have sent. Give it a key in {VARIABLE} or api_key_file, or set "
                "allow_anonymous (--allow-anonymous)."
            )
            await error_response(ApiError("foreign_origin", message), scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def _foreign_header(headers: Headers) -> str | None:
    """Describes the header that is foreign, if one is. An SSH tunnel may use any port."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    if not _is_this_machine(host):
        return f"the Host {show(host)}"
    if origin not in (None, f"http://{host}", f"https://{host}"):
        return f"the Origin {show(origin)}"
    return None


def _is_this_machine(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name == "localhost" or name.endswith(".localhost"):
            return True
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
