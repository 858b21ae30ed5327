"""Finds the tools of a request that fail validation, such as one that its maker's API would run.

An agent sends all its tools with every request, so refusing one would end the agent's whole run.
"""

from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from deployments.ingress.dialects.common.tools import MAX_TOOLS, UnusableTool
from deployments.ingress.http.validation_errors import first_error
from deployments.protocol.fields import RequestModel


def find_unusable_tools(body: dict[str, Any], model: type[RequestModel]) -> dict[str, UnusableTool]:
    """Validates each tool by itself, and returns those that fail, by their paths."""
    tools = body.get("tools")
    if "tools" not in model.model_fields or not isinstance(tools, list) or len(tools) > MAX_TOOLS:
        return {}
    unusable = {}
    for index, tool in enumerate(tools):
        try:
            _tools_adapter(model).validate_python([tool], context={})
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
            for error in errors:
                error["loc"] = ("tools", index, *error["loc"][1:])
            unusable[f"tools[{index}]"] = UnusableTool(_name_of(tool), first_error(errors, body))
    return unusable


def with_stand_ins(body: dict[str, Any], unusable: dict[str, UnusableTool]) -> dict[str, Any]:
    """Puts a valid tool in the place of each unusable one, so that the others keep their paths."""
    by_path = {f"tools[{index}]": tool for index, tool in enumerate(body["tools"])}
    stand_in = next(tool for path, tool in by_path.items() if path not in unusable)
    tools = [stand_in if path in unusable else tool for path, tool in by_path.items()]
    return body | {"tools": tools}


@cache
def _tools_adapter(model: type[RequestModel]) -> TypeAdapter[Any]:
    annotation: Any = model.model_fields["tools"].annotation
    return TypeAdapter(annotation)


def _name_of(tool: Any) -> Any:
    """A chat tool has its name one level down."""
    while isinstance(tool, dict) and "name" not in tool:
        tool = tool.get("function") or tool.get("custom")
    return tool["name"] if isinstance(tool, dict) else None
