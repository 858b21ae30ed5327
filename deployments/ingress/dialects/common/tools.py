"""The tool types that all dialects share. Internally, every tool is a function that takes JSON."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from deployments.protocol.errors import ApiError, field_error
from deployments.protocol.fields import RequestModel, refuse
from deployments.protocol.requests import Tool
from processors.errors import show
from processors.schema.source.format_hints import with_format_hints
from processors.schema.source.required_flags import with_required_lists
from processors.schema.source.schema_text import serialise

MAX_TOOLS = 512

ToolMode = Literal["none", "auto", "required"]
ToolName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_.:/-]{1,256}$")]
Syntax = Literal["lark", "regex"]

_NO_PARAMETERS = {"type": "object", "additionalProperties": False}
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\\\]])*+\]?", re.DOTALL)


def qualified(namespace: str | None, name: str) -> str:
    """The name that the model knows a tool by."""
    return f"{namespace}__{name}" if namespace else name


class OfferedTool(NamedTuple):
    """A tool that the model is shown."""

    name: str
    description: str
    parameters: dict[str, Any] | None
    path: str  # the tool's path in the request
    schema_path: str  # the path of the schema or grammar that its calls must fit
    kind: Literal["function", "custom", "tool_search"] = "function"
    grammar: str | None = None
    namespace: str | None = None

    @property
    def full_name(self) -> str:
        return qualified(self.namespace, self.name)

    def shown(self) -> dict[str, Any]:
        function = {
            "name": self.full_name,
            "description": self.description,
            "parameters": with_format_hints(with_required_lists(self.parameters))
            or {"type": "object", "properties": {}},
        }
        return {"type": "function", "function": function}

    def enforced(self, is_callable: bool) -> Tool:
        schema = serialise(_NO_PARAMETERS if self.parameters is None else self.parameters)
        return Tool(self.full_name, schema, self.schema_path, is_callable, self.grammar)


class UnusableTool(NamedTuple):
    """A tool that failed validation. It is left out, unless the request cannot do without it."""

    name: Any
    error: ApiError


class ToolChoice(NamedTuple):
    mode: ToolMode = "auto"
    names: frozenset[str] | None = None  # the only tools that may be called
    is_single: bool = False

    @classmethod
    def named(cls, name: str) -> "ToolChoice":
        return cls("required", frozenset([name]), is_single=True)

    def allows(self, name: str) -> bool:
        return self.mode != "none" and (self.names is None or name in self.names)


def check_count(offers: Sequence[OfferedTool]) -> None:
    if len(offers) > MAX_TOOLS:
        rule = f"a request may have {MAX_TOOLS} tools in all; got {len(offers)}"
        raise field_error("invalid_value", "tools", rule)


def enforced_tools(offers: Sequence[OfferedTool], choice: ToolChoice) -> tuple[Tool, ...]:
    check_count(offers)
    tools: dict[str, Tool] = {}
    for offer in offers:
        name = offer.full_name
        if name in tools:
            rule = f"two tools are named {show(name)}"
            raise field_error("invalid_value", f"{offer.path}.name", rule)
        tools[name] = offer.enforced(choice.allows(name))
    if missing := sorted((choice.names or frozenset()) - tools.keys()):
        raise field_error("invalid_value", "tool_choice", f"no tool is named {show(missing[0])}")
    if choice.mode == "required" and not any(tool.is_callable for tool in tools.values()):
        raise field_error("invalid_value", "tool_choice", "it needs 'tools' to choose from")
    return tuple(tools.values())


def check_type(data: dict[str, Any], *kinds: str) -> None:
    """Fails a validator on an unknown `type`, as unsupported and not as a misspelling."""
    if isinstance(kind := data.get("type"), str) and kind not in kinds:
        rule = f"the supported types are {', '.join(map(repr, kinds))}; got {show(kind)}"
        refuse("unsupported_parameter", rule, "type")


class Function(RequestModel):
    name: ToolName
    """Unique among the tools."""
    description: str | None = None
    """Shown to the model."""
    parameters: dict[str, Any] | None = None
    """A JSON Schema for the arguments. Without one, they are `{}`."""
    strict: bool | None = Field(None, description="Accepted. Every schema is enforced.")

    def offer(self, path: str) -> OfferedTool:
        return OfferedTool(
            self.name, self.description or "", self.parameters, path, f"{path}.parameters"
        )


class InputGrammar(RequestModel):
    syntax: Syntax
    """`regex` is ECMA-262, and must match the whole input."""
    definition: str
    """The grammar or the regex. It is shown to the model too."""


def custom_offer(
    name: str, description: str, grammar: InputGrammar | None, path: str
) -> OfferedTool:
    """Presents a custom tool, which takes text, as a function with one string argument."""
    text: dict[str, Any] = {"type": "string"}
    format_path, lark = f"{path}.format", None
    if grammar and grammar.syntax == "regex":
        text["pattern"] = _anchored(grammar.definition, format_path)
    elif grammar:
        lark = grammar.definition
        text["description"] = f"Text that this Lark grammar accepts:\n{lark}"
    parameters = {
        "type": "object",
        "properties": {"input": text},
        "required": ["input"],
        "additionalProperties": False,
    }
    return OfferedTool(name, description, parameters, path, format_path, "custom", lark)


def _anchored(regex: str, path: str) -> str:
    """Anchors a regex at both ends. A stray `)` is refused: it would close the anchors' group."""
    depth = 0
    for bracket in re.findall("[()]", _ESCAPE_OR_CLASS.sub("", regex)):
        depth += 1 if bracket == "(" else -1
        if depth < 0:
            raise field_error("invalid_schema", path, "the regex has a ')' that closes nothing")
    return f"^(?:{regex})$"


def custom_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


class CustomInput:
    """The reverse of `custom_arguments`, for arguments that arrive in pieces or are cut short."""

    _OPENING = re.compile(r'[^:]*:\s*"')
    _CHARACTERS = re.compile(  # A high surrogate matches only with its low one.
        r'(?:[^"\\]+|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*+'
    )

    def __init__(self) -> None:
        self._unread, self._has_opened = "", False

    def read(self, piece: str) -> str:
        """Returns the characters of the input that this piece completes."""
        self._unread += piece
        if not self._has_opened:
            self._has_opened = bool(self._take(self._OPENING))
        return json.loads(f'"{self._take(self._CHARACTERS)}"') if self._has_opened else ""

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._unread)
        taken = found[0] if found else ""
        self._unread = self._unread[len(taken) :]
        return taken


def arguments_reader(offer: OfferedTool | None) -> Callable[[str], str]:
    """Turns the pieces of one call's arguments into what the client is sent."""
    return CustomInput().read if offer and offer.kind == "custom" else str


def past_call(call_id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
