"""The ways in. Routes, the OpenAPI document and the field reference are made from these."""

from collections.abc import Callable
from typing import Any, NamedTuple

from deployments.ingress.dialects.anthropic.reply_types import (
    MessageEvent,
    MessageReply,
    MessagesErrorReply,
)
from deployments.ingress.dialects.anthropic.request import MessagesRequest
from deployments.ingress.dialects.anthropic.writer import MessageWriter
from deployments.ingress.dialects.chat.request import ChatRequest
from deployments.ingress.dialects.chat.writer import ChatWriter, TextWriter
from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.request import Request
from deployments.ingress.dialects.common.writer import Writer
from deployments.ingress.dialects.completions.request import CompletionRequest
from deployments.ingress.dialects.responses.request import ResponsesRequest
from deployments.ingress.dialects.responses.writer import ResponseWriter
from deployments.protocol.events import Transcript


class Dialect(NamedTuple):
    path: str
    summary: str
    request: type[Request]
    writer: Callable[[Any, Transcript], Writer]
    reply: type
    event: type
    error: type = reply_types.ErrorReply


DIALECTS = (
    Dialect(
        "/v1/chat/completions",
        "Continue a conversation",
        ChatRequest,
        ChatWriter,
        reply_types.Completion,
        reply_types.Completion,
    ),
    Dialect(
        "/v1/completions",
        "Continue raw text",
        CompletionRequest,
        TextWriter,
        reply_types.Completion,
        reply_types.Completion,
    ),
    Dialect(
        "/v1/responses",
        "Create a response",
        ResponsesRequest,
        ResponseWriter,
        reply_types.Response,
        reply_types.ResponseEvent,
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
