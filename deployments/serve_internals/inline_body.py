"""Sends a request's body from Serve's proxy together with its headers.

Left alone, the proxy sends only the headers. The ingress then calls it twice, through Ray: for the
body, and to hear of a disconnect. Those calls are half of what the hop costs. The second is not
needed, for the proxy also cancels the request of a client that has left.

Either side works without the other, and other applications behind the proxy see no difference.
"""

import asyncio
import pickle
from collections.abc import Awaitable, Callable
from typing import Any

from ray.serve._private.common import StreamingHTTPRequest
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_INLINE_BODY_BYTES = 1 << 20  # bytes
_SCOPE_KEY = "strictserve.messages"  # in the ASGI scope

Fetch = Callable[[Any], Awaitable[bytes]]  # Serve's way to a request's next messages, pickled
_from_the_proxy: Callable[[StreamingHTTPRequest], Fetch]
_from_the_proxy = vars(StreamingHTTPRequest)["receive_asgi_messages"].fget


class InlineBodyMiddleware:
    """Runs in the proxy."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = Headers(scope=scope).get("content-length") if scope["type"] == "http" else None
        if size is None or int(size) > MAX_INLINE_BODY_BYTES:
            await self._app(scope, receive, send)
            return
        messages = [await receive()]
        while messages[-1].get("more_body"):
            messages.append(await receive())
        if messages[-1]["type"] == "http.disconnect":
            return
        body = b"".join(message["body"] for message in messages)
        unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app({**scope, _SCOPE_KEY: pickle.dumps(unread)}, receive_again, send)


def accept_inline_bodies() -> None:
    """Called in the ingress. Serve has no hook on this side, so it replaces a private property."""
    StreamingHTTPRequest.receive_asgi_messages = property(_fetch_of)


def _fetch_of(request: StreamingHTTPRequest) -> Fetch:
    if _SCOPE_KEY not in request.asgi_scope:
        return _from_the_proxy(request)
    unread = [request.asgi_scope.pop(_SCOPE_KEY)]

    async def fetch(_: Any) -> bytes:
        return unread.pop() if unread else await asyncio.Future()  # until the request has ended

    return fetch
