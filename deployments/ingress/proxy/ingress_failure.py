"""What Serve's HTTP proxy tells a client whose ingress replica died.

Left alone, the proxy sends a bare 500, or cuts a stream that has begun.
"""

from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.ingress.dialects.anthropic.errors import error_body
from deployments.ingress.dialects.common.writer import frame
from deployments.ingress.http.authentication import error_response, route_path
from deployments.protocol.errors import ApiError

LOST = ApiError("replica_lost", "The ingress replica was lost. Try again.")


@dataclass(slots=True)
class _Reply:
    """How much of one has gone to the client."""

    send: Send
    start: Message | None = None
    events: int = 0
    is_whole: bool = False

    async def forward(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.start = message
        else:
            self.events += message.get("body", b"").count(b"\n\n")
            self.is_whole = not message.get("more_body", False)
        await self.send(message)

    @property
    def is_open_stream(self) -> bool:
        if self.is_whole or not self.start:
            return False
        return Headers(raw=self.start["headers"]).get("content-type") == "text/event-stream"


class ReportLostIngress:
    """A live ingress ends every reply itself, and sends only whole events."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        reply = _Reply(send)
        await self._app(scope, receive, reply.forward)
        if not reply.start:
            response = error_response(LOST, scope)
            response.headers["x-request-id"] = Headers(scope=scope)["x-request-id"]
            await response(scope, receive, send)
        elif reply.is_open_stream and (event := _error_event(route_path(scope), reply.events)):
            await send({"type": "http.response.body", "body": event.encode()})


def _error_event(path: str, number: int) -> str | None:
    """None for another application's stream."""
    match path:
        case "/v1/chat/completions" | "/v1/completions":
            return frame(LOST.body())
        case "/v1/messages":
            return "event: error\n" + frame(error_body(LOST))
        case "/v1/responses":
            event = {"type": "error", "sequence_number": number}
            flat = {"code": LOST.code, "message": LOST.message, "param": LOST.param}
            return "event: error\n" + frame(event | flat | LOST.body())
    return None
