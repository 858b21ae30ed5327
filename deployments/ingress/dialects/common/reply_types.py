"""The shapes of replies. Writers are checked against them, and OpenAPI is made from them."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from deployments.protocol.errors import Code
from processors.errors import Reason

FinishReason = Literal["stop", "length", "tool_calls"]


class Alternative(TypedDict):
    value: Any
    probability: float


class FieldConfidence(TypedDict):
    """How sure the model was of one value, before the masks."""

    probability: float
    overruled: bool
    alternatives: NotRequired[list[Alternative]]


class SourcePlace(TypedDict):
    """Where an `x-verbatim` value is in the request. `start` and `end` count code points."""

    message: int | None
    part: int
    start: int
    end: int


class JsonReport(TypedDict):
    """How a constrained choice was produced."""

    closed_early: bool
    forced_tokens: int
    schema_in_prompt: bool
    checked_after: list[str]
    cut: NotRequired[list[str]]
    filled: NotRequired[list[str]]
    nulled: NotRequired[list[str]]
    altered: NotRequired[list[str]]
    rewritten: NotRequired[list[str]]
    fields: NotRequired[dict[str, FieldConfidence]]
    sources: NotRequired[dict[str, SourcePlace]]


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[str, int]
    completion_tokens_details: dict[str, int]


class Error(TypedDict):
    message: str
    type: Literal["invalid_request_error", "invalid_prompt", "rate_limit_error", "server_error"]
    param: str | None
    code: Code
    pointer: NotRequired[str]
    reason: NotRequired[Reason]
    keyword: NotRequired[str]
    meant: NotRequired[str]
    failed_generation: NotRequired[str]
    usage: NotRequired[Usage]


class ErrorReply(TypedDict):
    error: Error


class TokenLogprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]
    top_logprobs: NotRequired[list["TokenLogprob"]]


class ChatLogprobs(TypedDict):
    content: list[TokenLogprob]
    refusal: None


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class CalledFunction(TypedDict):
    name: NotRequired[str]
    arguments: str


class CalledCustom(TypedDict):
    name: NotRequired[str]
    input: str


class ToolCall(TypedDict):
    index: NotRequired[int]
    id: NotRequired[str]
    type: NotRequired[Literal["function", "custom"]]
    function: NotRequired[CalledFunction]
    custom: NotRequired[CalledCustom]


class AssistantMessage(TypedDict, total=False):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    reasoning: str
    reasoning_content: str
    tool_calls: list[ToolCall]


class CompletionChoice(TypedDict):
    """With `message` in a chat completion, `delta` in its chunks, and `text` in a completion."""

    index: int
    message: NotRequired[AssistantMessage]
    delta: NotRequired[AssistantMessage]
    text: NotRequired[str]
    logprobs: ChatLogprobs | TextLogprobs | None
    finish_reason: FinishReason | None
    stop_reason: NotRequired[str | int]
    forced: NotRequired[Literal[True]]
    token_ids: NotRequired[list[int]]
    prompt_token_ids: NotRequired[list[int]]
    json_report: NotRequired[JsonReport]


class Completion(TypedDict):
    id: str
    object: str
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: NotRequired[Usage | None]
    prompt_token_ids: NotRequired[list[int]]


class OutputText(TypedDict):
    type: Literal["output_text", "reasoning_text"]
    text: str
    annotations: NotRequired[list[Any]]
    logprobs: NotRequired[list[TokenLogprob]]


class OutputItem(TypedDict, total=False):
    type: Literal["message", "reasoning", "function_call", "custom_tool_call", "tool_search_call"]
    id: str
    status: Literal["in_progress", "completed", "incomplete"]
    role: Literal["assistant"]
    content: list[OutputText]
    summary: list[Any]
    call_id: str
    name: str
    namespace: str
    arguments: Any  # JSON in a string; an object in a finished `tool_search_call`
    input: str
    execution: Literal["client"]


class ResponseUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens_details: dict[str, int]


class Response(TypedDict):
    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Literal["in_progress", "completed", "incomplete", "failed"]
    error: dict[str, str] | None
    incomplete_details: dict[str, str] | None
    output: list[OutputItem]
    instructions: str | None
    previous_response_id: str | None
    store: bool
    max_output_tokens: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    temperature: float | None
    top_p: float | None
    text: dict[str, Any]
    tool_choice: str | dict[str, Any]
    tools: list[dict[str, Any]]
    usage: NotRequired[ResponseUsage]
    json_report: NotRequired[JsonReport]


class ResponseEvent(TypedDict):
    """One of OpenAI's `response.*` events, with that event's further members."""

    type: str
    sequence_number: int


class DeletedResponse(TypedDict):
    id: str
    object: Literal["response"]
    deleted: Literal[True]


class InputTokens(TypedDict):
    object: Literal["response.input_tokens"]
    input_tokens: int


class Tokens(TypedDict):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str] | None


class Detokenized(TypedDict):
    prompt: str


class Model(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    parent: str | None
    max_model_len: int | None


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[Model]


class Health(TypedDict):
    status: Literal["ok"]
