"""The ways in. Routes, the OpenAPI document and the field reference are made from these."""

from collections.abc import Callable
from typing import Any, NamedTuple

from deployments.ingress.api import shapes
from deployments.ingress.api.anthropic.request import MessagesRequest
from deployments.ingress.api.anthropic.shapes import MessageEvent, MessageReply, MessagesErrorReply
from deployments.ingress.api.anthropic.writer import MessageWriter
from deployments.ingress.api.chat import ChatRequest
from deployments.ingress.api.completion_writers import ChatWriter, TextWriter
from deployments.ingress.api.completions import CompletionRequest
from deployments.ingress.api.response_writer import ResponseWriter
from deployments.ingress.api.responses import ResponsesRequest
from deployments.ingress.api.sampling import Request
from deployments.ingress.api.writing import Writer
from deployments.protocol.events import Transcript


class Dialect(NamedTuple):
    path: str
    summary: str
    request: type[Request]
    writer: Callable[[Any, Transcript], Writer]
    reply: type
    event: type
    error: type = shapes.ErrorReply


DIALECTS = (
    Dialect(
        "/v1/chat/completions",
        "Continue a conversation",
        ChatRequest,
        ChatWriter,
        shapes.Completion,
        shapes.Completion,
    ),
    Dialect(
        "/v1/completions",
        "Continue raw text",
        CompletionRequest,
        TextWriter,
        shapes.Completion,
        shapes.Completion,
    ),
    Dialect(
        "/v1/responses",
        "Create a response",
        ResponsesRequest,
        ResponseWriter,
        shapes.Response,
        shapes.ResponseEvent,
    ),
    Dialect(
        "/v1/messages",
        "Create a message, as Anthropic's API does",
        MessagesRequest,
        MessageWriter,
        MessageReply,
        MessageEvent,
        MessagesErrorReply,
    ),
)
