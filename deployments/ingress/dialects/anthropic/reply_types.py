"""The shapes of the Messages API's replies."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from deployments.ingress.dialects.common.reply_types import JsonReport
from deployments.protocol.errors import Code
from processors.errors import Reason

StopReason = Literal[
    "end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded"
]
ErrorType = Literal[
    "invalid_request_error",
    "authentication_error",
    "permission_error",
    "not_found_error",
    "request_too_large",
    "rate_limit_error",
    "api_error",
    "overloaded_error",
    "timeout_error",
]


class ReplyBlock(TypedDict, total=False):
    type: Literal["thinking", "text", "tool_use"]
    thinking: str
    signature: str
    text: str
    id: str
    name: str
    input: dict[str, Any]


class MessageUsage(TypedDict):
    """The prompt's size is `input_tokens` plus `cache_read_input_tokens`."""

    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int
    output_tokens_details: dict[str, int]


class Ending(TypedDict):
    stop_reason: StopReason | None
    stop_sequence: str | None
    json_report: NotRequired[JsonReport]


class MessageReply(Ending):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[ReplyBlock]
    usage: MessageUsage


class MessageEvent(TypedDict):
    """One of Anthropic's stream events, with that event's further members."""

    type: Literal[
        "message_start",
        "content_block_start",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop",
        "ping",
    ]


class TokenCount(TypedDict):
    input_tokens: int


class ModelInfo(TypedDict):
    type: Literal["model"]
    id: str
    display_name: str
    created_at: str
    lifecycle: Literal["active"]
    max_input_tokens: int | None


class ModelPage(TypedDict):
    data: list[ModelInfo]
    has_more: bool
    first_id: str
    last_id: str


class MessagesError(TypedDict):
    """Anthropic's `type` and `message`, with the facts that our other routes give."""

    type: ErrorType
    message: str
    param: str | None
    code: Code
    reason: NotRequired[Reason]
    failed_generation: NotRequired[str]
    pointer: NotRequired[str]
    keyword: NotRequired[str]
    meant: NotRequired[str]
    details: NotRequired[dict[str, str]]


class MessagesErrorReply(TypedDict):
    type: Literal["error"]
    error: MessagesError
