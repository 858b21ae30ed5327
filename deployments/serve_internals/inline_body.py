"""Sends a request's body from Serve's proxy together with its headers.

By itself, the proxy sends only the headers. The ingress then calls it twice through Ray: once for
the body, and once to wait for a disconnect. Those calls are half of the cost of the hop. The second
is not needed, because the proxy also cancels the request of a client that has left.

The middleware and the patch each work without the other, and other applications behind the proxy
see no difference.

Upstream: `StreamingHTTPRequest.receive_asgi_messages` in `ray/serve/_private/common.py`, which
`ASGIReceiveProxy` in `ray/serve/_private/http_util.py` calls.
"""

import asyncio
import pickle
from collections.abc import Awaitable, Callable
from typing import Any

from ray.serve._private.common import StreamingHTTPRequest
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_INLINE_BODY_BYTES = 1 << 20
_SCOPE_KEY = "strictserve.messages"

Fetch = Callable[[Any], Awaitable[bytes]]  # returns a request's next ASGI messages, pickled
_original_fetcher: Callable[[StreamingHTTPRequest], Fetch]
_original_fetcher = vars(StreamingHTTPRequest)["receive_asgi_messages"].fget


class InlineBodyMiddleware:
    """Runs in the proxy, and puts a small body into the ASGI scope that Serve sends on."""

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
    """Patches Serve in the ingress's process, where it has no hook, to read from the scope."""
    StreamingHTTPRequest.receive_asgi_messages = property(_fetcher)


def _fetcher(request: StreamingHTTPRequest) -> Fetch:
    if _SCOPE_KEY not in request.asgi_scope:
        return _original_fetcher(request)
    unread = [request.asgi_scope.pop(_SCOPE_KEY)]

    async def fetch(_: Any) -> bytes:
        if unread:
            return unread.pop()
        return await asyncio.Future()  # Serve cancels this wait when the request ends.

    return fetch
