"""Makes Serve's HTTP proxy send a proper error to a client whose ingress replica has died.

By itself, the proxy sends a bare 500, or cuts a stream that has begun.
"""

from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.ingress.dialects.anthropic.errors import error_body
from deployments.ingress.dialects.common.writer import frame
from deployments.ingress.http.authentication import error_response, route_path
from deployments.protocol.errors import ApiError

INGRESS_LOST = ApiError("replica_lost", "The ingress replica was lost. Try again.")


@dataclass(slots=True)
class _ReplyProgress:
    """Forwards a reply, and notes how much of it has gone to the client."""

    send: Send
    start: Message | None = None
    events: int = 0
    is_finished: bool = False

    async def forward(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.start = message
        else:
            self.events += message.get("body", b"").count(b"\n\n")
            self.is_finished = not message.get("more_body", False)
        await self.send(message)

    @property
    def is_open_stream(self) -> bool:
        if self.is_finished or not self.start:
            return False
        return Headers(raw=self.start["headers"]).get("content-type") == "text/event-stream"


class IngressFailureMiddleware:
    """A live ingress finishes every reply, so an unfinished one means that the ingress died.

    The ingress sends only whole events, so an error event can always follow them.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        reply = _ReplyProgress(send)
        await self._app(scope, receive, reply.forward)
        if not reply.start:
            response = error_response(INGRESS_LOST, scope)
            response.headers["x-request-id"] = Headers(scope=scope)["x-request-id"]
            await response(scope, receive, send)
        elif reply.is_open_stream and (event := _error_event(route_path(scope), reply.events)):
            await send({"type": "http.response.body", "body": event.encode()})


def _error_event(path: str, sequence_number: int) -> str | None:
    """The error in the route's own stream format. None if the route is another application's."""
    match path:
        case "/v1/chat/completions" | "/v1/completions":
            return frame(INGRESS_LOST.body())
        case "/v1/messages":
            return "event: error\n" + frame(error_body(INGRESS_LOST))
        case "/v1/responses":
            event = {"type": "error", "sequence_number": sequence_number}
            flat = {
                "code": INGRESS_LOST.code,
                "message": INGRESS_LOST.message,
                "param": INGRESS_LOST.param,
            }
            return "event: error\n" + frame(event | flat | INGRESS_LOST.body())
    return None
