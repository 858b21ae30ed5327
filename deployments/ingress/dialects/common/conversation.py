"""The request fields that all conversational dialects share: tools, thinking and the template."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from deployments.ingress.dialects.common.request import MAX_TOKENS, Request
from deployments.ingress.dialects.common.tools import (
    OfferedTool,
    ToolChoice,
    UnusableTool,
    enforced_tools,
)
from deployments.protocol.fields import no_effect
from deployments.protocol.requests import Chat, Tool

MAX_MESSAGES = 10_000

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Verbosity = Literal["low", "medium", "high"]
THINKING_BUDGETS = {"none": 0, "minimal": 128, "low": 1024, "medium": 4096, "high": 16384}
NO_SERVICES = "there are no hosted services"
VERBOSITY = "Accepted. It is a hint that only OpenAI's own models read."


class ConversationFields(Request):
    parallel_tool_calls: bool = True
    """Whether a reply may hold several calls."""
    thinking_token_budget: Annotated[int, Field(ge=-1, le=MAX_TOKENS)] | None = None
    """The most tokens of thinking, or -1 for no limit. It overrides the budget of an effort."""
    chat_template_kwargs: dict[str, Any] | None = None
    """Variables for the model's chat template, such as `enable_thinking`."""
    metadata: Annotated[dict[str, str], Field(max_length=16, fail_fast=True)] | None = no_effect()
    store: bool | None = no_effect()
    service_tier: str | None = no_effect()
    safety_identifier: str | None = no_effect()
    prompt_cache_key: str | None = no_effect()
    prompt_cache_retention: str | None = no_effect()
    prompt_cache_options: dict[str, Any] | None = no_effect()

    _unusable_tools: dict[str, UnusableTool] = PrivateAttr(default={})  # by their paths

    def leave_out(self, tools: dict[str, UnusableTool]) -> None:
        self._unusable_tools = tools

    def is_left_out(self, path: str) -> bool:
        """Whether the path leads into a tool that is left out."""
        return path.partition(".")[0] in self._unusable_tools

    def _without_unusable(
        self, offers: Sequence[OfferedTool], choice: ToolChoice
    ) -> tuple[list[OfferedTool], ToolChoice]:
        """Raises a tool's own error if the request forces that tool, or has no other."""
        usable = [offer for offer in offers if not self.is_left_out(offer.path)]
        usable_names, names = {offer.full_name for offer in usable}, choice.names
        for tool in self._unusable_tools.values():
            if names and isinstance(tool.name, str) and tool.name not in usable_names:
                names -= {tool.name}
            if not usable or (choice.names and not names):
                raise tool.error
        return usable, choice._replace(names=names)

    def _conversation(
        self,
        messages: list[dict[str, Any]],
        offers: Sequence[OfferedTool],
        choice: ToolChoice,
        effort: Effort | None,
    ) -> tuple[Chat, tuple[Tool, ...]]:
        """The prompt shows every tool whatever `tool_choice` is, so the prefix cache still hits."""
        if self._unusable_tools:
            offers, choice = self._without_unusable(offers, choice)
        tools = enforced_tools(offers, choice)
        variables = self.chat_template_kwargs or {}
        if effort:
            variables = {"enable_thinking": effort != "none"} | variables
        budget = self.thinking_token_budget
        if budget is None:
            budget = THINKING_BUDGETS.get(effort or "")
        chat = Chat(
            messages,
            tools=[offer.shown() for offer in offers],
            tool_choice=choice.mode if any(tool.is_callable for tool in tools) else "none",
            parallel_calls=self.parallel_tool_calls and not choice.is_single,
            template_arguments=variables,
            thinking_budget=None if budget == -1 else budget,
            effort=effort,
        )
        return chat, tools
