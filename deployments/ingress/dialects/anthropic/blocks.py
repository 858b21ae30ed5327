"""The blocks of a message's content. Fields that are not listed, such as `cache_control`, are
ignored, so a reply can be appended as it is."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from deployments.ingress.dialects.anthropic.signatures import thinking_in
from deployments.ingress.dialects.anthropic.tools import MessagesTool
from deployments.ingress.dialects.common.tools import past_call
from deployments.protocol.content import Image
from deployments.protocol.fields import Items, LenientModel, refuse
from processors.errors import show

Parts = Iterator[str | Image]
BY_TYPE = Field(discriminator="type")


def types_of(union: Any) -> list[str]:
    """Lists the values of `type` that a union of models takes."""
    models = get_args(union) or [union]
    return [kind for each in models for kind in get_args(each.model_fields["type"].annotation)]


def supported(union: Any) -> BeforeValidator:
    """Returns a validator that refuses a `type` outside the union, and lists the supported ones."""
    known = types_of(union)

    def check(data: Any) -> Any:
        if not isinstance(data, dict):
            refuse("invalid_type", f"should be an object; got {show(data)}")
        if data.get("type") is None:
            refuse("missing_required_parameter", "this field is required", "type")
        if data["type"] not in known:
            rule = f"the types supported here are {', '.join(known)}; got {show(data['type'])}"
            refuse("unsupported_parameter", rule, "type")
        return data

    return BeforeValidator(check)


class Block(LenientModel):
    def parts(self, param: str) -> Parts:
        """Yields what the block adds to its message's content. `param` is its path."""
        return iter(())


class TextBlock(Block):
    type: Literal["text"]
    """Text."""
    text: str
    """Texts that are next to each other are joined with newlines."""

    def parts(self, param: str) -> Parts:
        yield self.text


Texts = Items[Annotated[TextBlock, supported(TextBlock)]]


class Base64Source(LenientModel):
    type: Literal["base64"]
    """A file in the request."""
    media_type: Annotated[str, Field(pattern=r"^image/[\w.+-]+$")]
    """Such as `image/png`."""
    data: str
    """The file, in base64."""


class UrlSource(LenientModel):
    type: Literal["url"]
    """A file to fetch."""
    url: str
    """On a host that the operator lists."""


class ImageBlock(Block):
    type: Literal["image"]
    """An image, for a model that can see."""
    source: Annotated[Base64Source | UrlSource, BY_TYPE, supported(Base64Source | UrlSource)]
    """No files are stored, so there is no `file` source."""

    def parts(self, param: str) -> Parts:
        if isinstance(self.source, UrlSource):
            yield Image(self.source.url, param)
        else:
            yield Image(f"data:{self.source.media_type};base64,{self.source.data}", param)


class TextSource(LenientModel):
    type: Literal["text"]
    """Plain text."""
    data: str
    """The document's text."""


class _Citable(Block):
    title: str = ""
    """Shown before the text."""

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        if isinstance(citations := data.get("citations"), dict) and citations.get("enabled"):
            refuse("unsupported_parameter", "replies have no citations", "citations")


class DocumentBlock(_Citable):
    type: Literal["document"]
    """A document, shown as text."""
    source: Annotated[TextSource, supported(TextSource)]
    """Plain text only. Send a PDF's pages as images."""
    context: str = ""
    """Shown before the text."""

    def parts(self, param: str) -> Parts:
        yield from filter(None, [self.title, self.context, self.source.data])


class SearchResultBlock(_Citable):
    type: Literal["search_result"]
    """A search result, shown as text."""
    source: str
    """Shown before the text."""
    content: Texts
    """What was found."""

    def parts(self, param: str) -> Parts:
        yield from filter(None, [self.title, self.source, *(each.text for each in self.content)])


class ThinkingBlock(Block):
    type: Literal["thinking", "redacted_thinking"]
    """The assistant's earlier thinking."""
    thinking: str = ""
    """Earlier thinking. Passed to the chat template."""
    signature: str = ""
    """Holds the thinking, if that was omitted from the reply."""

    def reasoning(self) -> str:
        return self.thinking or thinking_in(self.signature)


class ToolUseBlock(Block):
    type: Literal["tool_use"]
    """The assistant's earlier call."""
    id: str
    """What a `tool_result` answers."""
    name: str
    """The tool that was called."""
    input: dict[str, Any]
    """Its arguments."""

    def call(self) -> dict[str, Any]:
        return past_call(self.id, self.name, json.dumps(self.input, ensure_ascii=False))


class ToolReferenceBlock(Block):
    type: Literal["tool_reference"]
    """A tool that a search found."""
    tool_name: str
    """A deferred tool, which the model is offered from now on."""

    def parts(self, param: str) -> Parts:
        yield f"You can now call {self.tool_name}."


ResultBlock = TextBlock | ImageBlock | DocumentBlock | SearchResultBlock | ToolReferenceBlock


class ToolResultBlock(Block):
    type: Literal["tool_result"]
    """The user's answer to a call."""
    tool_use_id: str
    """The call that it answers."""
    content: str | Items[Annotated[ResultBlock, BY_TYPE, supported(ResultBlock)]] = ""
    """What the tool returned."""
    is_error: bool = False
    """The model is shown `Error:` before the content."""
    status: Literal["completed", "failed"] = "completed"
    """`failed` is the same as `is_error`."""

    def result(self, param: str) -> Parts:
        if self.is_error or self.status == "failed":
            yield "Error:"
        if isinstance(self.content, str):
            yield self.content
        else:
            for index, block in enumerate(self.content):
                yield from block.parts(f"{param}.content[{index}]")


class DeclaredTool(LenientModel):
    type: Literal["tool_reference"]
    """A tool by its name."""
    name: str
    """One of the tools."""


class InlineTool(LenientModel):
    type: Literal["tool_definition"]
    """A tool by its definition."""
    definition: MessagesTool
    """A further tool."""


class ToolChangeBlock(Block):
    type: Literal["tool_addition", "tool_removal"]
    """A change to the tools."""
    tool: Annotated[DeclaredTool | InlineTool, BY_TYPE, supported(DeclaredTool | InlineTool)]
    """The model is offered it from now on, or no longer."""
