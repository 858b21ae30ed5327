"""The list of dialects. The routes, the OpenAPI document and docs/fields.md are made from it."""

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
from deployments.ingress.dialects.chat.writer import ChatWriter
from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.request import Request
from deployments.ingress.dialects.common.writer import ReplyWriter
from deployments.ingress.dialects.completions.request import CompletionRequest
from deployments.ingress.dialects.completions.writer import TextWriter
from deployments.ingress.dialects.decisions.request import DecisionRequest
from deployments.ingress.dialects.decisions.writer import DecisionReply, DecisionWriter
from deployments.ingress.dialects.responses.request import ResponsesRequest
from deployments.ingress.dialects.responses.writer import ResponseWriter
from deployments.protocol.events import Transcript


class Dialect(NamedTuple):
    path: str
    summary: str
    request: type[Request]
    writer: Callable[[Any, Transcript], ReplyWriter]
    reply: type
    event: type | None  # None if it has no streams
    error: type = reply_types.ErrorReply


DIALECTS = (
    Dialect(
        path="/v1/chat/completions",
        summary="Continue a conversation",
        request=ChatRequest,
        writer=ChatWriter,
        reply=reply_types.Completion,
        event=reply_types.Completion,
    ),
    Dialect(
        path="/v1/completions",
        summary="Continue raw text",
        request=CompletionRequest,
        writer=TextWriter,
        reply=reply_types.Completion,
        event=reply_types.Completion,
    ),
    Dialect(
        path="/v1/responses",
        summary="Create a response",
        request=ResponsesRequest,
        writer=ResponseWriter,
        reply=reply_types.Response,
        event=reply_types.ResponseEvent,
    ),
    Dialect(
        path="/v1/messages",
        summary="Create a message, as Anthropic's API does",
        request=MessagesRequest,
        writer=MessageWriter,
        reply=MessageReply,
        event=MessageEvent,
        error=MessagesErrorReply,
    ),
    Dialect(
        path="/v1/systemone",
        summary="Answer typed questions about a state",
        request=DecisionRequest,
        writer=DecisionWriter,
        reply=DecisionReply,
        event=None,
    ),
)
