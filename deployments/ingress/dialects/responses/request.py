"""The request of `POST /v1/responses`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from deployments.ingress.dialects.common.content import message, text_parts
from deployments.ingress.dialects.common.conversation import (
    MAX_MESSAGES,
    NO_SERVICES,
    VERBOSITY,
    ConversationFields,
    Effort,
    Verbosity,
)
from deployments.ingress.dialects.common.formats import NamedSchema, Schema, only_format
from deployments.ingress.dialects.common.request import Budget, OpenAIFields, TopLogprobs
from deployments.ingress.dialects.common.tools import OfferedTool, ToolMode
from deployments.ingress.dialects.responses.items import Item, adapt_items, chat_messages
from deployments.ingress.dialects.responses.tools import (
    ResponseToolChoice,
    ResponseTools,
    WebSearch,
    is_clients_search,
    offers_of,
    tool_choice,
)
from deployments.ingress.stored_responses.client import ResponseStoreClient
from deployments.protocol.content import TextPart
from deployments.protocol.errors import field_error
from deployments.protocol.fields import Items, RequestModel, no_effect, refuse, refused
from deployments.protocol.requests import Format, GenerateRequest, ValidatedRequest
from deployments.protocol.stored_responses import LoadedItems, StoredItem

_USE_PREVIOUS = "use 'previous_response_id'"
_LOGPROBS = "message.output_text.logprobs"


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


class TextOptions(RequestModel):
    format: TextFormat | None = None
    """What the reply's text must be."""
    verbosity: Verbosity | None = Field(None, description=VERBOSITY)


class ReasoningOptions(RequestModel):
    effort: Effort | None = None
    """Turns thinking on or off, and sets its budget. No effect on a model that cannot think."""
    summary: str | None = Field(None, description="Accepted. Thinking is returned whole.")
    generate_summary: str | None = no_effect()
    context: str | None = Field(None, description="Accepted. The chat template decides.")
    experimental: dict[str, Any] | None = no_effect()
    mode: Any = refused("a model has one way to think", but="standard")


class ResponsesRequest(OpenAIFields, ConversationFields):
    input: str | Annotated[Items[Item], Field(max_length=MAX_MESSAGES)]
    """A user's message, or the conversation so far."""
    instructions: str | None = None
    """A system message, put first. The next response does not inherit it."""
    previous_response_id: str | None = None
    """A stored response, whose input and output come before `input`."""
    store: bool = True
    """Whether the response is [kept](api.md#stored-responses) for later requests."""
    max_output_tokens: Budget | None = None
    """By default the rest of the context, under the model's cap."""
    text: TextOptions | None = None
    """Holds `format`."""
    tools: ResponseTools | None = None
    """A call always names one of these, with arguments that its schema accepts."""
    tool_choice: ToolMode | ResponseToolChoice = "auto"
    """Which tools may be called, and whether one must be."""
    reasoning: ReasoningOptions | None = None
    """Holds `effort`."""
    include: Items[str] | None = None
    """`message.output_text.logprobs` reports log probabilities. Other values add nothing here."""
    top_logprobs: TopLogprobs | None = None
    """Alternatives for each token."""
    max_tool_calls: int | None = Field(None, description="Accepted. It limits hosted tools only.")
    include_reasoning: bool = True
    """Whether thinking is sent back. It counts in `usage` either way."""
    truncation: Literal["auto", "disabled"] = "disabled"
    """`auto` drops tokens from the start of a prompt that does not fit, as vLLM does."""
    client_metadata: dict[str, Any] | None = no_effect()
    access_programs: dict[str, Any] | None = no_effect()
    background_options: dict[str, Any] | None = no_effect()
    image: dict[str, Any] | None = no_effect()
    storage_routing: Any = no_effect()
    personality: str | None = Field(None, description=VERBOSITY)
    background: Any = refused("a response is made while its request waits", but=False)
    conversation: Any = refused(_USE_PREVIOUS)
    previous_input_messages: Any = refused(_USE_PREVIOUS)
    enable_response_messages: Any = refused("only items are returned", but=False)
    prompt: Any = refused("no prompt templates are stored")
    context_management: Any = refused("a conversation is never compacted", but=[])
    moderation: Any = refused(NO_SERVICES)

    _recalled: LoadedItems = LoadedItems()

    @classmethod
    def adapt(cls, body: dict[str, Any]) -> list[str]:
        return list(adapt_items(body.get("input")))

    async def recall(self, store: ResponseStoreClient) -> int:
        self.store = self.store and store.is_on
        if self.store and self.request_id:
            self.store = await store.can_save(self.request_id)
        ids = [item.id for item in self._sent if item.type == "item_reference"]
        if not (ids or self.previous_response_id):
            return 0
        self._recalled = earlier, referenced = await store.recall(self.previous_response_id, ids)
        return sum(len(item.json) for item in earlier + referenced)

    def task(self, sent_as: dict[str, str]) -> ValidatedRequest:
        if self.unused() and not self.offers:
            raise field_error("unsupported_parameter", f"{self.unused()[0]}.type", NO_SERVICES)
        chat, tools = self._conversation(
            self._messages(),
            self.offers,
            tool_choice(self.tool_choice, self.offers),
            self.reasoning.effort if self.reasoning else None,
        )
        wants_logprobs = self.top_logprobs or _LOGPROBS in (self.include or ())
        generation = GenerateRequest(
            chat,
            self._sampling(logprobs=(self.top_logprobs or 0) if wants_logprobs else None),
            n=1,
            max_tokens=self.max_output_tokens,
            stream=self.stream,
            prompt_param="input",
            budget_param="max_output_tokens",
            truncate_prompt_tokens=-1 if self.truncation == "auto" else None,
            priority=self.priority,
            cache_salt=self.cache_salt,
        )
        return self._task(generation, self._format(), tools)

    def unused(self) -> list[str]:
        tools = enumerate(self.tools or ())
        return [f"tools[{index}]" for index, tool in tools if isinstance(tool, WebSearch)]

    def items_to_store(self) -> Iterator[StoredItem]:
        """Yields the conversation before the reply, with each reference replaced by its item."""
        yield from self._recalled.earlier
        referenced = iter(self._recalled.referenced)
        for item in self._sent:
            if item.type == "item_reference":
                yield next(referenced)
            else:
                yield StoredItem(item.model_dump_json(exclude_unset=True).encode())

    @cached_property
    def offers(self) -> list[OfferedTool]:
        """The request's tools, followed by those that its items add under new names."""
        tools = self.tools or []
        offers = list(offers_of(tools, "tools", may_defer=any(map(is_clients_search, tools))))
        names = {offer.full_name for offer in offers}
        for path, item in self._items:
            for offer in offers_of(item.tools or (), f"{path}.tools"):
                if offer.full_name not in names:
                    names.add(offer.full_name)
                    offers.append(offer)
        return offers

    @cached_property
    def _sent(self) -> list[Item]:
        if isinstance(self.input, str):
            return [Item(role="user", content=self.input)]
        return self.input

    @cached_property
    def _items(self) -> list[tuple[str, Item]]:
        """The whole conversation, with the path by which an error would name each item."""
        earlier, referenced = (
            (Item.model_validate_json(item.json) for item in stored) for stored in self._recalled
        )
        items = [("previous_response_id", item) for item in earlier]
        for index, item in enumerate(self._sent):
            items.append(
                (f"input[{index}]", next(referenced) if item.type == "item_reference" else item)
            )
        return items

    def _text_parts(self) -> Iterator[TextPart]:
        for number, (_, item) in enumerate(self._items, start=-len(self._recalled.earlier)):
            index = number if number >= 0 else None
            if item.type == "message":
                yield from text_parts(index, item.role, item.content)
            else:
                yield from text_parts(index, "tool", item.output)

    def _format(self) -> Format | None:
        given = self.text.format if self.text else None
        formats = []
        if given and given.type == "json_object":
            formats.append(Format("object", "", "text.format"))
        if given and given.type == "json_schema":
            formats.append(given.format("text.format"))
        if self.structured_outputs:
            formats += self.structured_outputs.formats()
        return only_format(formats)

    def _messages(self) -> list[dict[str, Any]]:
        if len(self._items) > MAX_MESSAGES:
            rule = f"a conversation may have {MAX_MESSAGES} items; this has {len(self._items)}"
            raise field_error("invalid_value", "previous_response_id", rule)
        messages = [message("system", self.instructions)] if self.instructions else []
        messages += chat_messages(self._items)
        if not messages:
            raise field_error("invalid_value", "input", "it holds no message")
        return messages


class InputTokensRequest(ResponsesRequest):
    """A Responses request, whose `input` may be left out."""

    input: str | Annotated[Items[Item], Field(max_length=MAX_MESSAGES)] = Field([])
    """A user's message, or the conversation so far."""
