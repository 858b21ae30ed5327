"""Tools and `tool_choice`, as the Messages API declares them."""

import json
from typing import Any, Literal

from pydantic import Field

from deployments.ingress.dialects.anthropic.forward_compatible import ForwardCompatibleModel
from deployments.ingress.dialects.common.tools import OfferedTool, ToolName
from deployments.protocol.fields import Items, no_effect, refuse
from processors.errors import show


class MessagesTool(ForwardCompatibleModel):
    type: Literal["custom"] = "custom"
    """Anthropic's own tools, such as `bash`, are left out beside other tools, and refused alone."""
    name: ToolName
    """Unique among the tools."""
    description: str = ""
    """Shown to the model."""
    input_schema: dict[str, Any]
    """A JSON Schema, which every call's `input` satisfies."""
    input_examples: Items[dict[str, Any]] | None = None
    """Shown after the description."""
    defer_loading: bool = False
    """Keep the tool from the model until a `tool_reference` or a `tool_addition` names it."""
    strict: bool | None = Field(None, description="Accepted. Every schema is enforced.")
    cache_control: dict[str, Any] | None = no_effect()
    eager_input_streaming: bool | None = no_effect()

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if isinstance(kind := data.get("type"), str) and kind != "custom":
            rule = f"only tools with an 'input_schema' of their own are supported; got {show(kind)}"
            refuse("unsupported_parameter", rule, "type")
        super().check_shape(data)

    def offer(self, path: str) -> OfferedTool:
        examples = (json.dumps(each, ensure_ascii=False) for each in self.input_examples or ())
        lines = [self.description, *(f"Example input: {each}" for each in examples)]
        description = "\n".join(lines)
        return OfferedTool(self.name, description, self.input_schema, path, f"{path}.input_schema")


class MessagesToolChoice(ForwardCompatibleModel):
    type: Literal["auto", "any", "tool", "none"]
    """`any` is one call or more, and `tool` is exactly one call to `name`."""
    name: str | None = None
    """Required by the type `tool`."""
    disable_parallel_tool_use: bool = False
    """At most one call."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if data.get("type") == "tool" and "name" not in data:
            refuse("missing_required_parameter", "the type 'tool' needs it", "name")
        if data.get("type") in ("auto", "any", "none") and "name" in data:
            refuse("invalid_value", "this field needs the type 'tool'", "name")
        super().check_shape(data)
