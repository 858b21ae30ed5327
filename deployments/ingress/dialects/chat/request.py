"""The request of `POST /v1/chat/completions`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field

from deployments.ingress.dialects.chat.history import adapt_messages
from deployments.ingress.dialects.chat.tools import ChatTool, ChatToolChoice, PastCall, tool_choice
from deployments.ingress.dialects.common.content import Content, message, text_parts
from deployments.ingress.dialects.common.conversation import (
    MAX_MESSAGES,
    NO_SERVICES,
    VERBOSITY,
    ConversationFields,
    Effort,
    Verbosity,
)
from deployments.ingress.dialects.common.request import CompletionFields, Count, TopLogprobs
from deployments.ingress.dialects.common.tools import MAX_TOOLS, OfferedTool, ToolMode
from deployments.ingress.dialects.common.vllm_fields import OPERATORS_OWN
from deployments.protocol.content import TextPart
from deployments.protocol.errors import field_error
from deployments.protocol.fields import (
    Items,
    LenientModel,
    RequestModel,
    no_effect,
    refuse,
    refused,
)
from deployments.protocol.requests import Chat, ValidatedRequest

_TEXT_ONLY = "only text is generated"
_USE_TOOLS = "use 'tools' and 'tool_choice'"


class Message(LenientModel):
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

    def plain(self, path: str) -> dict[str, Any]:
        return message(
            self.role,
            self.content,
            f"{path}.content",
            name=self.name,
            reasoning=self.reasoning,
            tool_calls=[call.plain() for call in self.tool_calls or ()],
            tool_call_id=self.tool_call_id,
        )


class ThinkingSwitch(RequestModel):
    type: Literal["enabled", "adaptive", "auto", "disabled"]
    """All but `disabled` turn thinking on."""
    budget_tokens: Count | None = None
    """The most tokens of thinking."""
    clear_thinking: bool | None = Field(None, description="Accepted. The chat template decides.")


class ChatRequest(CompletionFields, ConversationFields):
    messages: Annotated[Items[Message], Field(min_length=1, max_length=MAX_MESSAGES)]
    """The conversation so far."""
    tools: Annotated[Items[ChatTool], Field(max_length=MAX_TOOLS)] | None = None
    """A call always names one of these, with arguments that its schema accepts."""
    tool_choice: ToolMode | ChatToolChoice = "auto"
    """Which tools may be called, and whether one must be."""
    reasoning_effort: Effort | None = None
    """Turns thinking on or off, and sets its budget. No effect on a model that cannot think."""
    enable_thinking: bool | None = None
    """Turns thinking on or off, as Qwen's API does."""
    thinking: bool | ThinkingSwitch | None = None
    """The same, as the APIs of DeepSeek, GLM and Kimi do."""
    logprobs: bool = False
    """Report the content's log probabilities, taken before masks."""
    top_logprobs: TopLogprobs | None = None
    """Alternatives for each token. Needs `logprobs`."""
    include_reasoning: bool = True
    """Whether thinking is sent back. It counts in `usage` either way."""
    add_generation_prompt: bool = True
    """Whether the template opens the assistant's turn."""
    continue_final_message: bool = False
    """The reply goes on from the last message, which is left open."""
    documents: Items[Annotated[dict[str, str], Field(fail_fast=True)]] | None = None
    """Passed to the chat template."""
    prediction: dict[str, Any] | None = no_effect()
    verbosity: Verbosity | None = Field(None, description=VERBOSITY)
    modalities: Any = refused(_TEXT_ONLY, but=["text"])
    audio: Any = refused(_TEXT_ONLY)
    functions: Any = refused(_USE_TOOLS)
    function_call: Any = refused(_USE_TOOLS)
    web_search_options: Any = refused(NO_SERVICES)
    moderation: Any = refused(NO_SERVICES)
    chat_template: Any = refused(OPERATORS_OWN)
    return_prompt_text: Any = refused("use 'return_token_ids' and /detokenize", but=False)

    @classmethod
    def adapt(cls, body: dict[str, Any]) -> list[str]:
        return list(adapt_messages(body.get("messages")))

    @cached_property
    def offers(self) -> list[OfferedTool]:
        return [tool.offer(f"tools[{index}]") for index, tool in enumerate(self.tools or ())]

    def task(self, sent_as: dict[str, str]) -> ValidatedRequest:
        if self.top_logprobs and not self.logprobs:
            raise field_error("invalid_value", "top_logprobs", "it needs 'logprobs' to be true")
        chat, tools = self._conversation(
            [each.plain(f"messages[{index}]") for index, each in enumerate(self.messages)],
            self.offers,
            tool_choice(self.tool_choice),
            self.reasoning_effort,
        )
        if self.documents:
            variables = {"documents": self.documents} | chat.template_arguments
            chat = replace(chat, template_arguments=variables)
        chat = replace(
            self._with_thinking_switch(chat),
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=self.continue_final_message,
        )
        logprobs = (self.top_logprobs or 0) if self.logprobs else None
        return self._task(self._generation(chat, logprobs, sent_as), self.format(), tools)

    def _text_parts(self) -> Iterator[TextPart]:
        for index, each in enumerate(self.messages):
            yield from text_parts(index, each.role, each.content)

    def _with_thinking_switch(self, chat: Chat) -> Chat:
        switch = self.enable_thinking if self.thinking is None else self.thinking
        if switch is None:
            return chat
        budget = chat.thinking_budget
        if isinstance(switch, ThinkingSwitch):
            budget = budget if switch.budget_tokens is None else switch.budget_tokens
            switch = switch.type != "disabled"
        # Templates know the switch by either name. `chat_template_kwargs` still has the last word.
        variables = chat.template_arguments | {"enable_thinking": switch, "thinking": switch}
        return replace(
            chat,
            template_arguments=variables | (self.chat_template_kwargs or {}),
            thinking_budget=budget if switch else 0,
        )
