"""One generation request, from its body to the last byte of its reply."""

import asyncio
import logging
import traceback
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing
from itertools import chain
from typing import Protocol

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from deployments.ingress.api import body
from deployments.ingress.api.access import error_response
from deployments.ingress.api.dialects import Dialect
from deployments.ingress.api.writing import Writer
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Delta, Tokenized, Transcript
from deployments.protocol.requests import Compiled, Format, Task
from processors.errors import show

logger = logging.getLogger("ray.serve")  # whose lines carry the request's id

LARGE_BODY = 64 << 10  # bytes; one that is larger is parsed on a thread
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Backend(Protocol):
    @property
    def models(self) -> Collection[str]: ...

    def run(self, task: Task, transcript: Transcript) -> AsyncGenerator[list[Delta], None]:
        """Fills the transcript. It ends without an ApiError only if all passed the final check."""

    async def tokenize(self, task: Task, with_names: bool = False) -> Tokenized: ...

    async def check_format(self, model: str, format: Format) -> Compiled: ...

    def count(self, route: str, model: str, outcome: str) -> None: ...

    async def check_ready(self) -> None: ...


def check_model(name: str, backend: Backend) -> None:
    if name not in backend.models:
        message = f"There is no model {show(name)}. This server has {show(list(backend.models))}."
        raise ApiError("model_not_found", message, "model")


class Exchange:
    """When a client disconnects, Serve cancels `respond`, and that cancels the generation."""

    def __init__(self, dialect: Dialect, backend: Backend, max_body_bytes: int) -> None:
        self._dialect, self._backend, self._max_body_bytes = dialect, backend, max_body_bytes
        self._model = ""
        self._streaming: Writer | None = None  # set once the headers have gone

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        outcome = "disconnected"
        try:
            await self._generate(scope, receive, send)
            outcome = "ok"
        except ClientDisconnect:
            pass
        except Exception as failure:
            error = failure if isinstance(failure, ApiError) else _internal(failure)
            outcome = error.code
            if self._streaming:
                await _send(send, [self._streaming.failure(error)], more=False)
            else:
                await error_response(error, scope)(scope, receive, send)
        finally:
            self._backend.count(self._dialect.path, self._model, outcome)

    async def _generate(self, scope: Scope, receive: Receive, send: Send) -> None:
        data = await body.read(Request(scope, receive).stream(), self._max_body_bytes)
        is_large = len(data) > LARGE_BODY
        task, writer = await asyncio.to_thread(self._parse, data) if is_large else self._parse(data)
        check_model(task.model, self._backend)
        self._model = task.model
        async with aclosing(self._backend.run(task, writer.transcript)) as batches:
            async for deltas in batches:
                await self._stream(send, writer, chain.from_iterable(map(writer.frames, deltas)))
        if task.generation.stream:
            await self._stream(send, writer, writer.closing(), more=False)
        else:
            await writer.response()(scope, receive, send)

    def _parse(self, data: bytearray) -> tuple[Task, Writer]:
        request, sent_as = body.parse(data, self._dialect.request)
        task = request.task(sent_as)
        return task, self._dialect.writer(request, Transcript(task.generation.choices))

    async def _stream(
        self, send: Send, writer: Writer, frames: Iterable[str], more: bool = True
    ) -> None:
        """The headers wait for the first token, so that all before it gets a real status."""
        if not self._streaming:
            self._streaming = writer
            await send(
                {"type": "http.response.start", "status": 200, "headers": list(_STREAM_HEADERS)}
            )
            frames = chain(writer.opening(), frames)
        await _send(send, frames, more)


async def _send(send: Send, frames: Iterable[str], more: bool) -> None:
    await send({"type": "http.response.body", "body": "".join(frames).encode(), "more_body": more})


def _internal(failure: Exception) -> ApiError:
    """An exception's text may quote a prompt, so only its kind and place are logged."""
    place = "".join(traceback.format_tb(failure.__traceback__))
    logger.error("The request failed with %s:\n%s", type(failure).__name__, place)
    return ApiError("internal_error", "The server failed. Its log has this reply's x-request-id.")
