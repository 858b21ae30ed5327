"""The request of `POST /v1/chat/completions`."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field

from deployments.ingress.api.content import Content, message
from deployments.ingress.api.conversation import (
    MAX_MESSAGES,
    MAX_TOOLS,
    ConversationFields,
    Effort,
    Function,
    FunctionOnly,
    ToolMode,
    past_call,
)
from deployments.ingress.api.sampling import CompletionFields, TopLogprobs
from deployments.protocol.errors import field_error
from deployments.protocol.fields import Fields, History, Items, inert, only, refuse, unsupported
from deployments.protocol.requests import Task

_TEXT_ONLY = "only text is generated"
_USE_TOOLS = "use 'tools' and 'tool_choice'"
_NO_SERVICES = "there are no hosted services"


class PastFunction(History):
    name: str
    """The tool that was called."""
    arguments: str
    """JSON, as a string."""


class PastCall(History):
    id: str
    """What a `tool` message answers."""
    function: PastFunction
    """The call."""


class Message(History):
    """Fields that are not listed here are ignored, so a reply can be appended as it is."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    """`developer` is read as `system`."""
    content: Content | None = None
    """Required, except from the assistant."""
    name: str | None = None
    """Passed to the chat template."""
    reasoning: str | None = Field(
        None, validation_alias=AliasChoices("reasoning", "reasoning_content")
    )
    """Earlier thinking. Passed to the chat template."""
    tool_calls: Items[PastCall] | None = None
    """The assistant's earlier calls."""
    tool_call_id: str | None = None
    """Required in a `tool` message."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        role = data.get("role")
        if role in ("system", "developer", "user", "tool") and "content" not in data:
            refuse("missing_required_parameter", f"a {role} message needs it", "content")
        if role == "tool" and "tool_call_id" not in data:
            refuse("missing_required_parameter", "a tool message needs it", "tool_call_id")

    def plain(self) -> dict[str, Any]:
        calls = [
            past_call(c.id, c.function.name, c.function.arguments) for c in self.tool_calls or ()
        ]
        return message(
            self.role,
            self.content,
            name=self.name,
            reasoning=self.reasoning,
            tool_calls=calls,
            tool_call_id=self.tool_call_id,
        )


class ChatTool(FunctionOnly):
    function: Function
    """What the model may call."""


class FunctionName(Fields):
    name: str
    """One of the tools."""


class NamedTool(FunctionOnly):
    function: FunctionName
    """The reply is exactly one call to it."""


class ChatRequest(CompletionFields, ConversationFields):
    messages: Annotated[Items[Message], Field(min_length=1, max_length=MAX_MESSAGES)]
    """The conversation so far."""
    tools: Annotated[Items[ChatTool], Field(max_length=MAX_TOOLS)] | None = None
    """A call always names one of these, with arguments that its schema accepts."""
    tool_choice: ToolMode | NamedTool | None = None
    """`auto` if there are tools."""
    reasoning_effort: Effort | None = None
    """Turns thinking on or off, and sets its budget. No effect on a model that cannot think."""
    logprobs: bool = False
    """Report the content's log probabilities, taken before masks."""
    top_logprobs: TopLogprobs | None = None
    """Alternatives for each token. Needs `logprobs`."""
    prediction: dict[str, Any] | None = inert()
    verbosity: Annotated[str | None, only("medium", why="ask in the prompt")] = Field(
        None, description="Only `medium`."
    )
    modalities: Annotated[Any, only(["text"], why=_TEXT_ONLY)] = Field(
        None, description='Only `["text"]`.'
    )
    audio: Annotated[Any, only(why=_TEXT_ONLY)] = unsupported(_TEXT_ONLY)
    functions: Annotated[Any, only(why=_USE_TOOLS)] = unsupported(_USE_TOOLS)
    function_call: Annotated[Any, only(why=_USE_TOOLS)] = unsupported(_USE_TOOLS)
    web_search_options: Annotated[Any, only(why=_NO_SERVICES)] = unsupported(_NO_SERVICES)
    moderation: Annotated[Any, only(why=_NO_SERVICES)] = unsupported(_NO_SERVICES)

    def task(self, sent_as: dict[str, str]) -> Task:
        if self.top_logprobs and not self.logprobs:
            raise field_error("invalid_value", "top_logprobs", "it needs 'logprobs' to be true")
        choice = self.tool_choice
        chat, tools = self._conversation(
            [each.plain() for each in self.messages],
            {f"tools[{i}].function": tool.function for i, tool in enumerate(self.tools or ())},
            None if isinstance(choice, NamedTool) else choice,
            choice.function.name if isinstance(choice, NamedTool) else None,
            self.reasoning_effort,
        )
        logprobs = (self.top_logprobs or 0) if self.logprobs else None
        return self._task(self._generation(chat, logprobs, sent_as), self.format(), tools)
