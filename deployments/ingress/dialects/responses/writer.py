"""The replies of `/v1/responses`."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from itertools import count
from typing import Any

from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.tools import arguments_reader
from deployments.ingress.dialects.common.writer import (
    ReplyWriter,
    encoded,
    frame,
    new_id,
    token_logprob,
)
from deployments.ingress.dialects.responses.request import ResponsesRequest
from deployments.ingress.offload import offload_if_large
from deployments.ingress.stored_responses.client import ResponseStoreClient
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Delta, Reasoning, Text, Transcript
from deployments.protocol.stored_responses import StoredItem, StoredResponse

_Event = tuple[str, dict[str, Any]]


class ResponseWriter(ReplyWriter):
    """Builds output items from deltas. For a whole reply it does the same, and drops the events."""

    prefix = "resp_"

    def __init__(self, request: ResponsesRequest, transcript: Transcript) -> None:
        super().__init__(transcript)
        self.id = request.request_id or self.id
        self._request = request
        self._offers = {offer.full_name: offer for offer in request.offers}
        self._items: list[reply_types.OutputItem] = []
        self._read_arguments: Callable[[str], str] = str  # of the latest call
        self._last_events: list[_Event] = []
        self._sequence = count()

    async def conclude(self, store: ResponseStoreClient, size: int) -> None:
        """Stores the response before its end is sent, because the client may name it at once."""
        if record := await offload_if_large(size, self._complete):
            self._request.store = await store.save(record)

    def response(self) -> Response:
        return JSONResponse(self.whole())

    def opening(self) -> Iterator[str]:
        for kind in ("created", "in_progress"):
            yield self._frame(f"response.{kind}", {"response": self._response()})

    def frames(self, delta: Delta) -> Iterator[str]:
        return (self._frame(f"response.{kind}", members) for kind, members in self._add(delta))

    def closing(self) -> Iterator[str]:
        yield from (self._frame(f"response.{kind}", members) for kind, members in self._last_events)
        response = self.whole()
        yield self._frame(f"response.{response['status']}", {"response": response})

    def failure(self, error: ApiError) -> str:
        """OpenAI's SDK raises on an `error` member, and the Codex CLI reads `response.failed`."""
        flat = {"code": error.code, "message": error.message, "param": error.param}
        failed: reply_types.Response = {
            **self._response(),
            "status": "failed",
            "store": False,
            "error": {
                "code": "server_error",
                "message": error.message,
            },  # Its enum lacks our codes.
        }
        first = self._frame("error", flat | error.body())
        return first + self._frame("response.failed", {"response": failed})

    def _complete(self) -> StoredResponse | None:
        """Finishes the output's items, and gives the record to store, if one is wanted."""
        if not self._request.stream:
            for delta in self._all_deltas():
                list(self._add(delta))
        self._last_events = list(self._finish())
        if not self._request.store:
            return None
        output = (StoredItem(encoded(item), item["id"]) for item in self._items)
        return StoredResponse(
            self.id, encoded(self.whole()), (*self._request.items_to_store(), *output)
        )

    def _all_deltas(self) -> Iterator[Delta]:
        choice = self.transcript.choices[0]
        if choice.reasoning:
            yield Reasoning(0, choice.reasoning)
        if choice.text:
            yield Text(0, choice.text, tuple(choice.logprobs))
        for call in choice.calls:
            yield from (CallStart(0, call.id, call.name), Arguments(0, call.arguments))

    def _frame(self, kind: str, members: dict[str, Any]) -> str:
        return f"event: {kind}\n" + frame(
            {"type": kind, "sequence_number": next(self._sequence), **members}
        )

    def _add(self, delta: Delta) -> Iterator[_Event]:
        match delta:
            case CallStart():
                yield from self._open(self._call(delta))
            case Arguments():
                yield from self._add_arguments(self._read_arguments(delta.text))
            case Text():
                yield from self._add_text(delta)
            case Reasoning() if self._request.include_reasoning:
                yield from self._add_text(delta)

    def _call(self, start: CallStart) -> reply_types.OutputItem:
        offer = self._offers.get(start.name)
        self._read_arguments = arguments_reader(offer)
        item: reply_types.OutputItem
        match offer and offer.kind:
            case "custom":
                item = {"type": "custom_tool_call", "id": new_id("ctc_"), "input": ""}
            case "tool_search":
                item = {"type": "tool_search_call", "id": new_id("tsc_"), "arguments": ""}
                return {**item, "call_id": start.id, "execution": "client"}
            case _:
                item = {"type": "function_call", "id": new_id("fc_"), "arguments": ""}
        if offer and offer.namespace:
            item["namespace"] = offer.namespace
        return {**item, "call_id": start.id, "name": offer.name if offer else start.name}

    def _add_arguments(self, text: str) -> Iterator[_Event]:
        item, members = self._items[-1], self._item_reference(-1) | {"delta": text}
        if item["type"] == "custom_tool_call":
            item["input"] += text
            yield "custom_tool_call_input.delta", members
        else:
            item["arguments"] += text
            if item["type"] == "function_call":
                yield "function_call_arguments.delta", members

    def _add_text(self, delta: Text | Reasoning) -> Iterator[_Event]:
        current = self._items[-1]["type"] if self._items else None
        if isinstance(delta, Reasoning) and current != "reasoning":
            item: reply_types.OutputItem = {"type": "reasoning", "id": new_id("rs_"), "summary": []}
            yield from self._open(item, {"type": "reasoning_text", "text": ""})
        elif isinstance(delta, Text) and current != "message":
            item = {"type": "message", "id": new_id("msg_"), "role": "assistant"}
            yield from self._open(
                item, {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
            )
        part = self._items[-1]["content"][0]
        part["text"] += delta.text
        members = self._item_reference(-1) | {"content_index": 0, "delta": delta.text}
        if isinstance(delta, Text):
            members["logprobs"] = logprobs = list(map(token_logprob, delta.logprobs))
            part["logprobs"] += logprobs
        yield f"{part['type']}.delta", members

    def _open(
        self, item: reply_types.OutputItem, part: reply_types.OutputText | None = None
    ) -> Iterator[_Event]:
        if self._items and self._items[-1]["type"] == "reasoning":
            yield from self._close(len(self._items) - 1, is_cut=False)
        item["status"] = "in_progress"
        if part:
            item["content"] = []
        self._items.append(item)
        yield "output_item.added", {"output_index": len(self._items) - 1, "item": deepcopy(item)}
        if part:
            item["content"].append(part)
            yield (
                "content_part.added",
                self._item_reference(-1) | {"content_index": 0, "part": deepcopy(part)},
            )

    def _finish(self) -> Iterator[_Event]:
        """Closes the open items. That waits for the final check, as clients act on a closed one."""
        if not self._items:
            yield from self._add(Text(0, ""))
        for index, item in enumerate(self._items):
            if item["status"] == "in_progress":
                is_last = item is self._items[-1]
                yield from self._close(index, is_last and self.transcript.choices[0].was_cut)

    def _close(self, index: int, is_cut: bool) -> Iterator[_Event]:
        item, place = self._items[index], self._item_reference(index)
        item["status"] = "incomplete" if is_cut else "completed"
        if item["type"] == "function_call":
            yield (
                "function_call_arguments.done",
                place | {"name": item["name"], "arguments": item["arguments"]},
            )
        elif item["type"] == "custom_tool_call":
            yield "custom_tool_call_input.done", place | {"input": item["input"]}
        elif item["type"] == "tool_search_call":
            with suppress(ValueError):  # `on_length: partial` may have cut them
                item["arguments"] = json.loads(item["arguments"])
        else:
            part, place = item["content"][0], place | {"content_index": 0}
            logprobs = {"logprobs": part["logprobs"]} if "logprobs" in part else {}
            yield f"{part['type']}.done", place | {"text": part["text"]} | logprobs
            yield "content_part.done", place | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}

    def _item_reference(self, index: int) -> dict[str, Any]:
        return {"item_id": self._items[index]["id"], "output_index": index % len(self._items)}

    def _response(self) -> reply_types.Response:
        request, choice = self._request, self._request.tool_choice
        text = _as_sent(request.text) if request.text else {}
        return {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "model": request.model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "instructions": request.instructions,
            "previous_response_id": request.previous_response_id,
            "store": request.store,
            "max_output_tokens": request.max_output_tokens,
            "metadata": request.metadata or {},
            "parallel_tool_calls": request.parallel_tool_calls,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "text": {"format": {"type": "text"}} | text,
            "tool_choice": choice if isinstance(choice, str) else _as_sent(choice),
            "tools": self._tools,
        }

    @cached_property
    def _tools(self) -> list[dict[str, Any]]:
        """The tools as they were sent, with two fields that OpenAI's schema requires, as null."""
        required = {"function": {"parameters": None, "strict": None}}
        return [
            required.get(tool.type, {}) | _as_sent(tool)
            for index, tool in enumerate(self._request.tools or ())
            if not self._request.is_left_out(f"tools[{index}]")
        ]

    def whole(self) -> reply_types.Response:
        response, transcript = self._response(), self.transcript
        choice, prompt = transcript.choices[0], transcript.started.prompt_tokens
        response["output"] = self._items
        response["status"] = "incomplete" if choice.was_cut else "completed"
        response["incomplete_details"] = {"reason": "max_output_tokens"} if choice.was_cut else None
        response["usage"] = {
            "input_tokens": prompt,
            "output_tokens": choice.finish.tokens,
            "total_tokens": prompt + choice.finish.tokens,
            "input_tokens_details": {
                "cached_tokens": choice.finish.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens_details": {"reasoning_tokens": choice.finish.reasoning_tokens},
        }
        if choice.checked_after is not None:
            response["json_report"] = self.report(choice)
        return response


def _as_sent(fields: BaseModel) -> dict[str, Any]:
    return fields.model_dump(by_alias=True, exclude_unset=True)
