"""The request of `POST /v1/responses`."""

from typing import Annotated, Any, Literal

from pydantic import Field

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
from deployments.ingress.api.formats import NamedSchema, Schema
from deployments.ingress.api.sampling import Budget, TopLogprobs
from deployments.protocol.errors import field_error
from deployments.protocol.fields import Fields, History, Items, only, refuse, unsupported
from deployments.protocol.requests import Format, Generation, Task
from processors.errors import show

_STATELESS = "nothing is stored, so send the whole conversation in 'input'"
_NO_SERVICES = "there are no hosted services"
_Stored = Annotated[Any, only(why=_STATELESS)]
_LOGPROBS = "message.output_text.logprobs"
_NEEDED = {
    "message": ("role", "content"),
    "function_call": ("call_id", "name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "reasoning": (),
}


class Item(History):
    """Fields that are not listed here are ignored, so output items can be appended as they are."""

    type: str = "message"
    """`message`, `function_call`, `function_call_output` or `reasoning`, which is skipped."""
    role: Literal["system", "developer", "user", "assistant"] = "user"
    """Required in a message."""
    content: Content | None = None
    """Required in a message."""
    call_id: str = ""
    """Required in a call and in its output."""
    name: str = ""
    """Required in a call."""
    arguments: str = ""
    """Required in a call."""
    output: Content | None = None
    """Required in a call's output."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        kind = data.get("type", "message")
        if not isinstance(kind, str):
            return
        if kind not in _NEEDED:
            refuse("unsupported_parameter", f"items of type {show(kind)} are not supported", "type")
        for name in _NEEDED[kind]:
            if name not in data:
                refuse("missing_required_parameter", f"a {kind} item needs it", name)
        if kind == "reasoning":
            data.pop("content", None)


class TextFormat(NamedSchema):
    type: Literal["text", "json_object", "json_schema"]
    """`json_object` gives any one JSON object."""
    schema_: Schema = Field(True, alias="schema")
    """Required by the type `json_schema`, and refused by the others."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if data.get("type") == "json_schema" and "schema" not in data:
            refuse("missing_required_parameter", "this field is required", "schema")
        if data.get("type") in ("text", "json_object") and "schema" in data:
            refuse("invalid_value", "this field needs the type 'json_schema'", "schema")


class TextOptions(Fields):
    format: TextFormat | None = None
    """What the reply's text must be."""
    verbosity: Annotated[str | None, only("medium", why="ask in the prompt")] = Field(
        None, description="Only `medium`."
    )


class ReasoningOptions(Fields):
    effort: Effort | None = None
    """Turns thinking on or off, and sets its budget. No effect on a model that cannot think."""
    summary: str | None = Field(None, description="Accepted. Thinking is returned whole.")


class FunctionTool(Function, FunctionOnly):
    pass


class NamedFunction(FunctionOnly):
    name: str
    """The reply is exactly one call to this tool."""


class ResponsesRequest(ConversationFields):
    input: str | Annotated[Items[Item], Field(min_length=1, max_length=MAX_MESSAGES)]
    """A user's message, or the conversation so far."""
    instructions: str | None = None
    """A system message, put first."""
    max_output_tokens: Budget | None = None
    """By default the rest of the context, under the model's cap."""
    text: TextOptions | None = None
    """Holds `format`."""
    tools: Annotated[Items[FunctionTool], Field(max_length=MAX_TOOLS)] | None = None
    """A call always names one of these, with arguments that its schema accepts."""
    tool_choice: ToolMode | NamedFunction | None = None
    """`auto` if there are tools."""
    reasoning: ReasoningOptions | None = None
    """Holds `effort`."""
    include: Items[str] | None = None
    """`message.output_text.logprobs` reports log probabilities. Other values add nothing here."""
    top_logprobs: TopLogprobs | None = None
    """Alternatives for each token."""
    max_tool_calls: int | None = Field(None, description="Accepted. It limits hosted tools only.")
    truncation: Annotated[str | None, only("disabled", why="input is never cut")] = Field(
        None, description="Only `disabled`."
    )
    background: Annotated[bool | None, only(False, why=_STATELESS)] = Field(
        None, description="Only `false`."
    )
    previous_response_id: _Stored = unsupported(_STATELESS)
    conversation: _Stored = unsupported(_STATELESS)
    prompt: _Stored = unsupported(_STATELESS)
    context_management: _Stored = unsupported(_STATELESS)
    moderation: Annotated[Any, only(why=_NO_SERVICES)] = unsupported(_NO_SERVICES)

    def task(self, sent_as: dict[str, str]) -> Task:
        choice = self.tool_choice
        chat, tools = self._conversation(
            self._messages(),
            {f"tools[{index}]": tool for index, tool in enumerate(self.tools or ())},
            None if isinstance(choice, NamedFunction) else choice,
            choice.name if isinstance(choice, NamedFunction) else None,
            self.reasoning.effort if self.reasoning else None,
        )
        wants_logprobs = self.top_logprobs or _LOGPROBS in (self.include or ())
        sampling = self._sampling(logprobs=(self.top_logprobs or 0) if wants_logprobs else None)
        generation = Generation(
            chat, sampling, 1, self.max_output_tokens, self.stream, "input", "max_output_tokens"
        )
        return self._task(generation, self._format(), tools)

    def _format(self) -> Format | None:
        given = self.text.format if self.text else None
        if given is None or given.type == "text":
            return None
        return (
            Format("object", "", "text.format")
            if given.type == "json_object"
            else given.format("text.format")
        )

    def _messages(self) -> list[dict[str, Any]]:
        messages = [message("system", self.instructions)] if self.instructions else []
        if isinstance(self.input, str):
            return [*messages, message("user", self.input)]
        for item in self.input:
            if item.type == "message":
                messages.append(message(item.role, item.content))
            elif item.type == "function_call_output":
                messages.append(message("tool", item.output, tool_call_id=item.call_id))
            elif item.type == "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append(message("assistant", ""))
                call = past_call(item.call_id, item.name, item.arguments)
                messages[-1].setdefault("tool_calls", []).append(call)
        if not messages:
            raise field_error("invalid_value", "input", "it holds no message")
        return messages
