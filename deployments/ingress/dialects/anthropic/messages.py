"""Converts Anthropic's turns to the messages of a `Chat`, and finds the tools that are offered."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import model_validator

from deployments.ingress.dialects.anthropic.blocks import (
    BY_TYPE,
    Block,
    DocumentBlock,
    ImageBlock,
    InlineTool,
    SearchResultBlock,
    TextBlock,
    ThinkingBlock,
    ToolChangeBlock,
    ToolReferenceBlock,
    ToolResultBlock,
    ToolUseBlock,
    supported,
)
from deployments.ingress.dialects.anthropic.tools import MessagesTool
from deployments.ingress.dialects.common.content import message
from deployments.protocol.content import Image, TextPart, texts_in
from deployments.protocol.fields import Items, LenientModel, refuse

Role = Literal["user", "assistant", "system"]
AnyBlock = (
    TextBlock
    | ImageBlock
    | DocumentBlock
    | SearchResultBlock
    | ThinkingBlock
    | ToolUseBlock
    | ToolResultBlock
    | ToolChangeBlock
)
_ONLY_FROM: dict[type[Block], Role] = {
    ThinkingBlock: "assistant",
    ToolUseBlock: "assistant",
    ToolResultBlock: "user",
}


class Turn(LenientModel):
    """Fields that are not listed, here or in a block, are ignored. `cache_control` is one."""

    role: Role
    """Messages of one role that are next to each other become one."""
    content: str | Items[Annotated[AnyBlock, BY_TYPE, supported(AnyBlock)]]
    """A string is one text block."""
    clear_at: Literal["never", "next_user_message"] = "never"
    """When a system message is no longer shown."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if data.get("role") == "system":  # A system turn may carry nothing but settings.
            data.setdefault("content", [])

    @model_validator(mode="after")
    def _blocks_fit_the_role(self) -> Self:
        for index, block in enumerate(self.blocks()):
            if (role := _ONLY_FROM.get(type(block), self.role)) != self.role:
                refuse("invalid_value", f"this block needs the role '{role}'", "content", index)
        return self

    def text_parts(self, index: int) -> Iterator[TextPart]:
        """Yields each block's text. That of a block with several is those, joined by newlines."""
        for number, block in enumerate(self.blocks()):
            parts = block.result("") if isinstance(block, ToolResultBlock) else block.parts("")
            if text := "\n".join(texts_in(list(parts))):
                yield TextPart(index, number, self.role, text)

    def blocks(self) -> list[Block]:
        if isinstance(self.content, str):
            return [TextBlock(type="text", text=self.content)]
        return list(self.content)


class PlacedBlock(NamedTuple):
    block: Block
    role: Role
    param: str


def placed_blocks(turns: list[Turn]) -> list[PlacedBlock]:
    """Lists the blocks that the model is shown, in order, each with its role and path."""
    last_user = max((i for i, turn in enumerate(turns) if turn.role == "user"), default=-1)
    return [
        PlacedBlock(block, turn.role, f"messages[{i}].content[{j}]")
        for i, turn in enumerate(turns)
        if not (turn.role == "system" and turn.clear_at == "next_user_message" and i < last_user)
        for j, block in enumerate(turn.blocks())
    ]


def chat_messages(blocks: list[PlacedBlock]) -> Iterator[dict[str, Any]]:
    """Each result becomes a `tool` message, ahead of whatever else its turn says."""
    for role, run in groupby(blocks, lambda placed: placed.role):
        parts: list[str | Image] = []
        calls, thoughts = [], []
        for block, _, param in run:
            parts += block.parts(param)
            if isinstance(block, ToolResultBlock):
                yield message("tool", list(block.result(param)), tool_call_id=block.tool_use_id)
            elif isinstance(block, ToolUseBlock):
                calls.append(block.call())
            elif isinstance(block, ThinkingBlock):
                thoughts.append(block.reasoning())
        if any(parts) or role == "assistant":
            reasoning = "\n".join(filter(None, thoughts))
            yield message(role, parts, reasoning=reasoning, tool_calls=calls)


def offered_tools(
    declared: list[MessagesTool], blocks: list[PlacedBlock], named: str | None
) -> dict[str, MessagesTool]:
    """Returns the tools that the model may call, keyed by their paths in the request.

    A deferred tool is left out until the conversation adds it, and a removed one after that. The
    `named` tool is the one that `tool_choice` forces, so it is always offered.
    """
    tools = {f"tools[{index}]": tool for index, tool in enumerate(declared)}
    is_offered = {tool.name: not tool.defer_loading for tool in declared}
    for block, _, param in blocks:
        if isinstance(block, ToolResultBlock):
            found = (each for each in block.content if isinstance(each, ToolReferenceBlock))
            is_offered |= {each.tool_name: True for each in found}
        elif isinstance(block, ToolChangeBlock):
            if isinstance(block.tool, InlineTool):
                name = block.tool.definition.name
                tools[f"{param}.tool.definition"] = block.tool.definition
            else:
                name = block.tool.name
            is_offered[name] = block.type == "tool_addition"
    return {at: tool for at, tool in tools.items() if is_offered[tool.name] or tool.name == named}
