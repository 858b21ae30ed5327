"""Errors in Anthropic's shape."""

from typing import Any

from starlette.datastructures import Headers

from deployments.ingress.dialects.anthropic.reply_types import ErrorType
from deployments.protocol.errors import ApiError

_TYPES: dict[int, ErrorType] = {  # Any other status is an `invalid_request_error`.
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def is_anthropic_request(path: str, headers: Headers) -> bool:
    """Whether a request is in this dialect. `/v1/models` is a route of OpenAI's too."""
    return path.startswith("/v1/messages") or (
        path.startswith("/v1/models") and "anthropic-version" in headers
    )


def error_body(error: ApiError) -> dict[str, Any]:
    members = error.body()["error"] | {"type": _TYPES.get(error.status, "invalid_request_error")}
    if error.code == "context_length_exceeded":
        # On these words, clients shorten their history and try again.
        members["message"] = f"prompt is too long: {error.message}"
    if (error.code, error.param) == ("unsupported_parameter", "thread"):
        # On this code, Anthropic's SDK sends the request again with the whole conversation.
        members["details"] = {"error_code": "thread_not_found"}
    return {"type": "error", "error": members}
