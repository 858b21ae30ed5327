"""The requests of `POST /v1/messages` and of its `count_tokens`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.ingress.dialects.anthropic.blocks import Texts
from deployments.ingress.dialects.anthropic.forward_compatible import ForwardCompatibleModel
from deployments.ingress.dialects.anthropic.history import adapt_turns
from deployments.ingress.dialects.anthropic.messages import (
    Turn,
    chat_messages,
    offered_tools,
    placed_blocks,
)
from deployments.ingress.dialects.anthropic.tools import MessagesTool, MessagesToolChoice
from deployments.ingress.dialects.common.content import message
from deployments.ingress.dialects.common.conversation import (
    MAX_MESSAGES,
    NO_SERVICES,
    ConversationFields,
    Effort,
)
from deployments.ingress.dialects.common.formats import FormatFields, Schema, schema_format
from deployments.ingress.dialects.common.request import MAX_STOPS, Budget, Count, Stop
from deployments.ingress.dialects.common.tools import MAX_TOOLS, ToolChoice, ToolMode
from deployments.protocol.content import TextPart
from deployments.protocol.errors import field_error
from deployments.protocol.fields import Items, no_effect, refuse, refused
from deployments.protocol.requests import Chat, Format, GenerateRequest, Tool, ValidatedRequest

_SEND_ALL = "send the whole conversation each time"
_MODES: dict[str, ToolMode] = {"auto": "auto", "any": "required", "none": "none"}
# Claude Code opens its system prompt with a block that varies, and would defeat the prefix cache.
_BILLING_BLOCK = "x-anthropic-billing-header:"


class OutputFormat(ForwardCompatibleModel):
    type: Literal["json_schema"]
    """The only type."""
    schema_: Schema = Field(alias="schema")
    """Any JSON Schema, drafts 4 to 2020-12."""


class OutputConfig(ForwardCompatibleModel):
    format: OutputFormat | None = None
    """What the reply's text must be."""
    effort: Effort | None = None
    """Sets the budget of `adaptive` thinking."""


class Thinking(ForwardCompatibleModel):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    """All but `disabled` turn it on. No effect on a model that cannot think."""
    budget_tokens: Count | None = None
    """The most tokens of thinking. They count towards `max_tokens`."""
    display: str | None = None
    """`omitted` leaves a block's `thinking` empty. With any other value it is whole."""


class CountTokensRequest(ConversationFields, ForwardCompatibleModel):
    """Unknown fields are ignored, unless they hold a schema."""

    messages: Annotated[Items[Turn], Field(min_length=1, max_length=MAX_MESSAGES)]
    """The conversation so far. If the assistant's message is the last, the reply continues it."""
    system: str | Texts = ""
    """The system prompt."""
    max_tokens: Budget | None = None
    """It can decide whether the schema fits in the prompt."""
    tools: Annotated[Items[MessagesTool], Field(max_length=MAX_TOOLS)] | None = None
    """A call always names one of these, with an `input` that its schema accepts."""
    tool_choice: MessagesToolChoice = MessagesToolChoice(type="auto")
    """`auto` by default."""
    thinking: Thinking = Thinking(type="disabled")
    """Off by default."""
    output_config: OutputConfig = OutputConfig()
    """Structured output, and the effort of thinking."""
    output_format: OutputFormat | None = None
    """The older name of `output_config.format`."""
    stop_sequences: Annotated[Items[Stop], Field(max_length=MAX_STOPS)] | None = None
    """Strings that end prose. They fire neither in a document nor in thinking."""
    metadata: dict[str, Any] | None = no_effect()
    cache_control: dict[str, Any] | None = no_effect()
    context_management: dict[str, Any] | None = Field(
        None, description="Accepted. No edit is applied: the model sees the whole conversation."
    )
    mcp_servers: Any = refused(NO_SERVICES, but=[])
    container: Any = refused(NO_SERVICES)
    compaction: Any = refused(_SEND_ALL)
    thread: dict[str, Any] | None = None
    """No thread is kept. `create` is accepted, and `continue` is refused as `thread_not_found`."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if isinstance(thread := data.get("thread"), dict) and thread.get("type") != "create":
            refuse("unsupported_parameter", f"no thread is kept: {_SEND_ALL}", "thread")
        for name in FormatFields.model_fields:
            if name in data:
                refuse("unsupported_parameter", "this route takes 'output_config.format'", name)
        super().check_shape(data)

    @classmethod
    def adapt(cls, body: dict[str, Any]) -> list[str]:
        return list(adapt_turns(body.get("messages")))

    def task(self, sent_as: dict[str, str]) -> ValidatedRequest:
        chat, tools = self._chat()
        sampling = self._sampling(stop=tuple(self.stop_sequences or ()))
        generation = GenerateRequest(
            chat,
            sampling,
            n=1,
            max_tokens=self.max_tokens,
            stream=self.stream,
            prompt_param="messages",
            budget_param="max_tokens",
            budget_may_shrink=True,
        )
        return self._task(generation, self.format(), tools)

    def format(self) -> Format | None:
        if self.output_config.format and self.output_format:
            raise field_error("invalid_value", "output_format", "send only 'output_config.format'")
        if self.output_config.format:
            return schema_format(self.output_config.format.schema_, "output_config.format.schema")
        if self.output_format:
            return schema_format(self.output_format.schema_, "output_format.schema")
        return None

    def _chat(self) -> tuple[Chat, tuple[Tool, ...]]:
        blocks, choice = placed_blocks(self.messages), self.tool_choice
        messages = list(chat_messages(blocks))
        if messages[-1:] == [message("assistant", "")]:  # An empty prefill is no prefill.
            messages.pop()
        if not messages:
            raise field_error("invalid_value", "messages", "they have no content")
        offered = offered_tools(self.tools or [], blocks, choice.name)
        chat, tools = self._conversation(
            self._system_messages() + messages,
            [tool.offer(param) for param, tool in offered.items()],
            ToolChoice(_MODES[choice.type])
            if choice.name is None
            else ToolChoice.named(choice.name),
            "none" if self.thinking.type == "disabled" else self.output_config.effort,
        )
        chat = replace(
            self._with_thinking(chat),
            parallel_calls=chat.parallel_calls and not choice.disable_parallel_tool_use,
            continue_final_message=messages[-1]["role"] == "assistant",
        )
        if chat.continue_final_message:
            self._check_prefill(chat)
        return chat, tools

    def _text_parts(self) -> Iterator[TextPart]:
        for index, turn in enumerate(self.messages):
            yield from turn.text_parts(index)

    def _system_messages(self) -> list[dict[str, Any]]:
        texts = [self.system] if isinstance(self.system, str) else [b.text for b in self.system]
        shown = "\n".join(text for text in texts if text and not _is_billing(text))
        return [message("system", shown)] if shown else []

    def _with_thinking(self, chat: Chat) -> Chat:
        if self.thinking.type == "disabled":
            return chat
        budget = self.thinking.budget_tokens
        return replace(
            chat,
            template_arguments={"enable_thinking": True} | chat.template_arguments,
            thinking_budget=chat.thinking_budget if budget is None else budget,
        )

    def _check_prefill(self, chat: Chat) -> None:
        param = f"messages[{len(self.messages) - 1}]"
        if "tool_calls" in chat.messages[-1]:
            raise field_error("invalid_value", param, "its calls need a 'tool_result' after them")
        if chat.tool_choice == "required":
            rule = "a forced call starts the reply, so the assistant cannot come last"
            raise field_error("invalid_value", param, rule)


class MessagesRequest(CountTokensRequest):
    """Unknown fields are ignored, unless they hold a schema."""

    max_tokens: Budget
    """The reply's budget. It shrinks to what the prompt leaves of the context."""


def _is_billing(text: str) -> bool:
    return text.startswith(_BILLING_BLOCK) and "\n" not in text.strip()
