"""Tools and `tool_choice`, as the Responses API spells them."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Final, Literal

from pydantic import Field

from deployments.ingress.dialects.common.tools import (
    MAX_TOOLS,
    Function,
    InputGrammar,
    OfferedTool,
    Syntax,
    ToolChoice,
    ToolMode,
    ToolName,
    check_count,
    check_type,
    custom_offer,
    qualified,
)
from deployments.protocol.fields import (
    Items,
    LenientModel,
    RequestModel,
    no_effect,
    refuse,
    require,
)

SEARCH: Final = "tool_search"  # the type of that tool, and the name that the model calls it by
_BY_TYPE = Field(discriminator="type")


class _Deferrable(RequestModel):
    defer_loading: bool = False
    """If the client runs a `tool_search`, keep the tool from the model until that finds it."""
    allowed_callers: Items[str] | None = no_effect()
    async_: bool | None = Field(None, alias="async", description="Accepted. A call ends the reply.")


class FunctionTool(_Deferrable, Function):
    type: Literal["function"]
    """A tool that takes JSON."""
    output_schema: dict[str, Any] | None = no_effect()


class InputFormat(RequestModel):
    type: Literal["text", "grammar"]
    """`text` is any text. `grammar` needs the other two fields."""
    syntax: Syntax | None = None
    """`regex` is ECMA-262, and must match the whole input."""
    definition: str = ""
    """The grammar or the regex. It is shown to the model too."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        for name in ("syntax", "definition"):
            if data.get("type") == "grammar":
                require(data, name)
            elif name in data:
                refuse("invalid_value", "this field needs the type 'grammar'", name)

    def grammar(self) -> InputGrammar | None:
        return InputGrammar(syntax=self.syntax, definition=self.definition) if self.syntax else None


class CustomTool(_Deferrable):
    type: Literal["custom"]
    """A tool that takes text."""
    name: ToolName
    """Unique among the tools."""
    description: str = ""
    """Shown to the model."""
    format: InputFormat | None = None
    """What its input must be. By default, any text."""

    def offer(self, path: str) -> OfferedTool:
        grammar = self.format.grammar() if self.format else None
        return custom_offer(self.name, self.description, grammar, path)


class Namespace(RequestModel):
    type: Literal["namespace"]
    """A group of tools. The model knows each as `NAMESPACE__NAME`."""
    name: ToolName
    """Calls return it in `namespace`."""
    description: str = ""
    """Shown to the model, with the first tool."""
    tools: Annotated[
        Items[Annotated[FunctionTool | CustomTool, _BY_TYPE]], Field(max_length=MAX_TOOLS)
    ]
    """Its members."""


class ToolSearch(RequestModel):
    type: Literal["tool_search"]
    """A tool with which the model finds further tools."""
    execution: Literal["server", "client"] = "server"
    """With `server` nothing is searched: the model is shown every tool at once."""
    description: str = ""
    """Shown to the model."""
    parameters: dict[str, Any] | None = None
    """A JSON Schema for the arguments."""

    def offer(self, path: str) -> OfferedTool:
        return OfferedTool(
            SEARCH, self.description, self.parameters, path, f"{path}.parameters", SEARCH
        )


class WebSearch(LenientModel):
    type: Literal["web_search"]
    """Like every hosted tool, it is left out beside other tools, and refused alone."""


ResponseTool = Annotated[FunctionTool | CustomTool | Namespace | ToolSearch | WebSearch, _BY_TYPE]
ResponseTools = Annotated[Items[ResponseTool], Field(max_length=MAX_TOOLS)]


def is_clients_search(tool: ResponseTool) -> bool:
    return isinstance(tool, ToolSearch) and tool.execution == "client"


def offers_of(
    tools: Sequence[ResponseTool], path: str, may_defer: bool = False
) -> Iterator[OfferedTool]:
    for index, tool in enumerate(tools):
        place = f"{path}[{index}]"
        match tool:
            case Namespace():
                preface = tool.description
                for offer in offers_of(tool.tools, f"{place}.tools", may_defer):
                    description = "\n\n".join(filter(None, [preface, offer.description]))
                    yield offer._replace(namespace=tool.name, description=description)
                    preface = ""
            case FunctionTool() | CustomTool() if not (may_defer and tool.defer_loading):
                yield tool.offer(place)
            case ToolSearch(execution="client"):
                yield tool.offer(place)


class ToolReference(LenientModel):
    type: str
    """`function`, `custom`, `namespace` or `tool_search`."""
    name: str = SEARCH
    """Required, except by `tool_search`."""
    namespace: str | None = None
    """The namespace that the tool is in."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        check_type(data, "function", "custom", "namespace", SEARCH)
        if data.get("type") != SEARCH:
            require(data, "name")

    def names(self, offers: Sequence[OfferedTool]) -> list[str]:
        is_group = self.type == "namespace"
        members = [offer.full_name for offer in offers if is_group and offer.namespace == self.name]
        return members or [qualified(self.namespace, self.name)]


class ResponseToolChoice(RequestModel):
    type: Literal["function", "custom", "allowed_tools"]
    """With a named tool, the reply is exactly one call to it."""
    name: str = ""
    """Required by `function` and `custom`."""
    namespace: str | None = None
    """The namespace that the named tool is in."""
    mode: Literal["auto", "required"] = "auto"
    """For `allowed_tools`: whether the reply must call one of them."""
    tools: Annotated[Items[ToolReference], Field(max_length=MAX_TOOLS)] | None = None
    """Required by `allowed_tools`: the only ones that may be called. The prompt still shows all."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        check_type(data, "function", "custom", "allowed_tools")
        require(data, "tools" if data.get("type") == "allowed_tools" else "name")


def tool_choice(given: ToolMode | ResponseToolChoice, offers: Sequence[OfferedTool]) -> ToolChoice:
    if isinstance(given, str):
        return ToolChoice(given)
    if given.type != "allowed_tools":
        return ToolChoice.named(qualified(given.namespace, given.name))
    check_count(offers)  # Each allowed tool is looked for among all of them.
    names = (name for tool in given.tools or () for name in tool.names(offers))
    return ToolChoice(given.mode, frozenset(names))
