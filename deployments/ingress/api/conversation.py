"""What the chat and responses dialects share: content, tools and thinking."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.ingress.api.sampling import Count, Request
from deployments.protocol.errors import field_error
from deployments.protocol.fields import Fields, inert, refuse
from deployments.protocol.requests import Chat, Tool
from processors.errors import show
from processors.schema.source import serialise

MAX_MESSAGES = 10_000
MAX_TOOLS = 512

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ToolMode = Literal["none", "auto", "required"]
THINKING_BUDGETS = {"none": 0, "minimal": 128, "low": 1024, "medium": 4096, "high": 16384}
_NO_PARAMETERS = {"type": "object", "additionalProperties": False}


def past_call(call_id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


class FunctionOnly(Fields):
    type: Literal["function"]
    """Other kinds of tool are refused."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if isinstance(kind := data.get("type"), str) and kind != "function":
            rule = f"only 'function' is supported; got {show(kind)}"
            refuse("unsupported_parameter", rule, "type")


class Function(Fields):
    name: Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")]
    """Unique among the tools."""
    description: str | None = None
    """Shown to the model."""
    parameters: dict[str, Any] | None = None
    """A JSON Schema for the arguments. Without one, they are `{}`."""
    strict: bool | None = Field(None, description="Accepted. Every schema is enforced.")


class ConversationFields(Request):
    parallel_tool_calls: bool = True
    """Whether a reply may hold several calls."""
    thinking_token_budget: Count | None = None
    """The most tokens of thinking. It overrides the budget of an effort."""
    chat_template_kwargs: dict[str, Any] | None = None
    """Variables for the model's chat template, such as `enable_thinking`."""
    metadata: Annotated[dict[str, str], Field(max_length=16, fail_fast=True)] | None = inert()
    store: bool | None = inert()
    service_tier: str | None = inert()
    safety_identifier: str | None = inert()
    prompt_cache_key: str | None = inert()
    prompt_cache_retention: str | None = inert()
    prompt_cache_options: dict[str, Any] | None = inert()

    def _conversation(
        self,
        messages: list[dict[str, Any]],
        functions: dict[str, Function],
        mode: ToolMode | None,
        named: str | None,
        effort: Effort | None,
    ) -> tuple[Chat, tuple[Tool, ...]]:
        """`functions` are keyed by their paths in the request. A `named` one must be called."""
        mode = "required" if named is not None else mode or "auto"
        tools: dict[str, Tool] = {}
        for path, function in functions.items():
            name, schema = function.name, function.parameters
            if name in tools:
                raise field_error(
                    "invalid_value", f"{path}.name", f"two tools are named {show(name)}"
                )
            text = serialise(_NO_PARAMETERS if schema is None else schema)
            tools[name] = Tool(
                name, text, f"{path}.parameters", mode != "none" and named in (None, name)
            )
        if mode == "required" and not any(tool.is_callable for tool in tools.values()):
            rule = "it needs 'tools'" if named is None else f"no tool is named {show(named)}"
            raise field_error("invalid_value", "tool_choice", rule)
        variables = self.chat_template_kwargs or {}
        if effort:
            variables = {"enable_thinking": effort != "none"} | variables
        budget = self.thinking_token_budget
        chat = Chat(
            messages,
            [{"type": "function", "function": _shown(function)} for function in functions.values()],
            mode if tools else "none",
            self.parallel_tool_calls and named is None,
            variables,
            THINKING_BUDGETS.get(effort or "") if budget is None else budget,
            effort,
        )
        return chat, tuple(tools.values())


def _shown(function: Function) -> dict[str, Any]:
    parameters = function.parameters or {"type": "object", "properties": {}}
    return {
        "name": function.name,
        "description": function.description or "",
        "parameters": parameters,
    }
