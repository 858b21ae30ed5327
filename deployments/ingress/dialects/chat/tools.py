"""Tools, `tool_choice` and earlier calls, as chat completions spell them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.ingress.dialects.common.tools import (
    MAX_TOOLS,
    Function,
    InputGrammar,
    OfferedTool,
    ToolChoice,
    ToolMode,
    ToolName,
    check_type,
    custom_arguments,
    custom_offer,
    past_call,
)
from deployments.protocol.fields import Items, LenientModel, RequestModel, refuse, require


def _check_wrapper(data: dict[str, Any], *kinds: str) -> None:
    """Checks that `{"type": KIND}` comes with a member named KIND, and none of another kind."""
    check_type(data, *kinds)
    if (kind := data.get("type")) in kinds:
        require(data, kind)
        for other in kinds:
            if other != kind and other in data:
                refuse("invalid_value", f"this field needs the type '{other}'", other)


class ChatInputFormat(RequestModel):
    type: Literal["text", "grammar"]
    """`text` is any text."""
    grammar: InputGrammar | None = None
    """Required by the type `grammar`, and refused by the other."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if data.get("type") == "grammar":
            require(data, "grammar")
        elif "grammar" in data:
            refuse("invalid_value", "this field needs the type 'grammar'", "grammar")


class Custom(RequestModel):
    name: ToolName
    """Unique among the tools."""
    description: str = ""
    """Shown to the model."""
    format: ChatInputFormat | None = None
    """What its input must be. By default, any text."""

    def offer(self, path: str) -> OfferedTool:
        grammar = self.format.grammar if self.format else None
        return custom_offer(self.name, self.description, grammar, path)


class ChatTool(RequestModel):
    type: Literal["function", "custom"]
    """The field of this name is required."""
    function: Function | None = None
    """A tool that takes JSON."""
    custom: Custom | None = None
    """A tool that takes text."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        _check_wrapper(data, "function", "custom")

    def offer(self, path: str) -> OfferedTool:
        tool = self.function or self.custom
        assert tool
        return tool.offer(f"{path}.{self.type}")


class Name(LenientModel):
    name: str
    """One of the tools."""


class NamedTool(RequestModel):
    type: Literal["function", "custom"]
    """The field of this name is required."""
    function: Name | None = None
    """A function."""
    custom: Name | None = None
    """A custom tool."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        _check_wrapper(data, "function", "custom")

    @property
    def name(self) -> str:
        named = self.function or self.custom
        assert named
        return named.name


class AllowedTools(RequestModel):
    mode: Literal["auto", "required"]
    """Whether the reply must call one of them."""
    tools: Annotated[Items[NamedTool], Field(max_length=MAX_TOOLS)]
    """The only ones that may be called. The prompt still shows all."""


class ChatToolChoice(NamedTool):
    type: Literal["function", "custom", "allowed_tools"]  # type: ignore[assignment]
    """The field of this name is required. With a named tool, the reply is exactly one call."""
    allowed_tools: AllowedTools | None = None
    """Some of the tools."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        _check_wrapper(data, "function", "custom", "allowed_tools")


def tool_choice(given: ToolMode | ChatToolChoice) -> ToolChoice:
    if isinstance(given, str):
        return ToolChoice(given)
    if allowed := given.allowed_tools:
        return ToolChoice(allowed.mode, frozenset(tool.name for tool in allowed.tools))
    return ToolChoice.named(given.name)


class PastFunction(LenientModel):
    name: str
    """The tool that was called."""
    arguments: str
    """JSON, as a string."""


class PastCustom(LenientModel):
    name: str
    """The tool that was called."""
    input: str
    """Its text."""


class PastCall(LenientModel):
    id: str
    """What a `tool` message answers."""
    function: PastFunction | None = None
    """Required, unless there is `custom`."""
    custom: PastCustom | None = None
    """A call to a custom tool."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if "custom" not in data:
            require(data, "function")

    def plain(self) -> dict[str, Any]:
        if self.custom:
            return past_call(self.id, self.custom.name, custom_arguments(self.custom.input))
        assert self.function
        return past_call(self.id, self.function.name, self.function.arguments)
