"""`ApiError`, the only exception that clients are told of, and its codes and HTTP statuses."""

from typing import Any, Literal

Code = Literal[
    "invalid_json",
    "invalid_type",
    "invalid_value",
    "missing_required_parameter",
    "unknown_parameter",
    "unsupported_parameter",
    "invalid_token_id",
    "context_length_exceeded",
    "invalid_schema",
    "unsatisfiable_schema",
    "schema_too_complex",
    "json_validate_failed",
    "invalid_api_key",
    "foreign_origin",
    "model_not_found",
    "previous_response_not_found",
    "not_found",
    "unknown_url",
    "method_not_allowed",
    "request_too_large",
    "rate_limit_exceeded",
    "overloaded",
    "internal_error",
    "no_replica",
    "replica_lost",
    "deadline_exceeded",
]

STATUSES: dict[Code, int] = {  # Every other code has the status 400.
    "invalid_api_key": 401,
    "foreign_origin": 403,
    "model_not_found": 404,
    "not_found": 404,
    "unknown_url": 404,
    "method_not_allowed": 405,
    "request_too_large": 413,
    "rate_limit_exceeded": 429,
    "overloaded": 429,
    "internal_error": 500,
    "no_replica": 503,
    "replica_lost": 503,
    "deadline_exceeded": 504,
}
_HEADERS: dict[Code, dict[str, str]] = {
    "invalid_api_key": {"WWW-Authenticate": "Bearer"},
    "overloaded": {"Retry-After": "1"},
    "no_replica": {"Retry-After": "10"},
    "replica_lost": {"Retry-After": "1"},
    "deadline_exceeded": {"x-should-retry": "false"},
}


class ApiError(Exception):
    """An error in OpenAI's shape. `facts` are further members of its JSON object."""

    def __init__(
        self,
        code: Code,
        message: str,
        param: str | None = None,
        facts: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(code, message, param, facts)
        self.code, self.message, self.param, self.facts = code, message, param, facts or {}
        self.status = STATUSES.get(code, 400)
        self.headers = _HEADERS.get(code, {})

    @property
    def type(self) -> str:
        if self.code == "invalid_token_id":
            return "invalid_prompt"
        if self.status >= 500:
            return "server_error"
        return "rate_limit_error" if self.status == 429 else "invalid_request_error"

    def body(self) -> dict[str, Any]:
        error = {"message": self.message, "type": self.type, "param": self.param, "code": self.code}
        return {"error": error | self.facts}


def field_error(code: Code, param: str, rule: str) -> ApiError:
    return ApiError(code, f"'{param}': {rule}.", param)
