"""Handles one generation request, from reading its body to sending its reply or its stream."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing
from itertools import chain
from typing import Protocol

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from deployments.ingress.dialects.common.writer import ReplyWriter
from deployments.ingress.dialects.registry import Dialect
from deployments.ingress.http.authentication import error_response
from deployments.ingress.http.error_middleware import as_api_error
from deployments.ingress.http.request_body import BodyReader, ignored_header
from deployments.ingress.offload import LARGE_BYTES, offload_if_large
from deployments.ingress.reply_size import estimated_bytes
from deployments.ingress.stored_responses.client import ResponseStoreClient
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Delta, ModelCard, Tokenized, Transcript
from deployments.protocol.requests import Compiled, Format, ValidatedRequest
from processors.errors import show

_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class GenerationService(Protocol):
    """What the routes need of the rest of the ingress. `service.py` implements it."""

    @property
    def models(self) -> Collection[str]: ...

    def run(
        self, task: ValidatedRequest, transcript: Transcript
    ) -> AsyncGenerator[list[Delta], None]:
        """Fills the transcript. It raises ApiError unless every choice passes the final check."""

    async def tokenize(self, task: ValidatedRequest, with_names: bool = False) -> Tokenized: ...

    async def detokenize(self, model: str, ids: list[int]) -> str: ...

    async def card(self, model: str) -> ModelCard: ...

    async def check_format(self, model: str, format: Format) -> Compiled: ...

    def count(self, route: str, model: str, outcome: str) -> None: ...

    async def check_ready(self) -> None: ...


def check_model(name: str, service: GenerationService) -> None:
    if name not in service.models:
        message = f"There is no model {show(name)}. This server has {show(list(service.models))}."
        raise ApiError("model_not_found", message, "model")


def chosen_model(name: str, service: GenerationService) -> str:
    """A request that names no model gets the config's first."""
    if not name:
        return next(iter(service.models))
    check_model(name, service)
    return name


class RequestHandler:
    """When a client disconnects, Serve cancels `respond`, and that cancels the generation."""

    def __init__(
        self,
        dialect: Dialect,
        service: GenerationService,
        reader: BodyReader,
        store: ResponseStoreClient,
    ) -> None:
        self._dialect, self._service, self._reader, self._store = dialect, service, reader, store
        self._model = ""
        self._streaming: ReplyWriter | None = None  # It is set once a stream's headers are sent.

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        outcome = "disconnected"
        try:
            await self._generate(scope, receive, send)
            outcome = "ok"
        except ClientDisconnect:
            pass
        except Exception as failure:
            error = as_api_error(failure)
            outcome = error.code
            if self._streaming:
                await _send(send, [self._streaming.failure(error)], more=False)
            else:
                await error_response(error, scope)(scope, receive, send)
        finally:
            self._service.count(self._dialect.path, self._model, outcome)

    async def _generate(self, scope: Scope, receive: Receive, send: Send) -> None:
        task, writer, size = await self._read(Request(scope, receive))
        async with aclosing(self._service.run(task, writer.transcript)) as batches:
            async for deltas in batches:
                await self._stream(send, writer, chain.from_iterable(map(writer.frames, deltas)))
        size += estimated_bytes(task.generation, writer.transcript)
        await writer.conclude(self._store, size)
        if task.generation.stream:
            await self._stream(send, writer, writer.closing(), more=False)
        else:
            response = await offload_if_large(size, writer.response)
            response.headers.update(ignored_header(writer.transcript.left_out))
            await response(scope, receive, send)

    async def _read(self, http: Request) -> tuple[ValidatedRequest, ReplyWriter, int]:
        """The third result is the size in bytes of the body and the stored items that it names."""
        request, sent_as, ignored, size = await self._reader.read(http, self._dialect.request)
        self._model = request.model = chosen_model(request.model, self._service)
        size += await request.recall(self._store)
        task = await offload_if_large(size, lambda: request.task(sent_as))
        transcript = Transcript(task.generation.choices, task.generation.n)
        transcript.left_out += ignored + request.unused()
        return task, self._dialect.writer(request, transcript), size

    async def _stream(
        self, send: Send, writer: ReplyWriter, frames: Iterable[str], more: bool = True
    ) -> None:
        """Headers go out with the first frames, so an earlier error still gets its HTTP status."""
        if not self._streaming:
            self._streaming = writer
            headers = Headers(_STREAM_HEADERS | ignored_header(writer.transcript.left_out)).raw
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            frames = chain(writer.opening(), frames)
        await _send(send, frames, more)


async def _send(send: Send, frames: Iterable[str], more: bool) -> None:
    """Sends frames as they are made, and yields the event loop after each large part."""
    part = bytearray()
    for frame in frames:
        if len(part) > LARGE_BYTES:
            await send({"type": "http.response.body", "body": bytes(part), "more_body": True})
            await asyncio.sleep(0)
            part.clear()
        part += frame.encode()
    await send({"type": "http.response.body", "body": bytes(part), "more_body": more})
