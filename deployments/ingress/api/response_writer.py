"""The replies of `/v1/responses`."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from deployments.ingress.api import shapes
from deployments.ingress.api.responses import NamedFunction, ResponsesRequest
from deployments.ingress.api.writing import Writer, frame, new_id, token_logprob
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Delta, Reasoning, Text, Transcript

_Event = tuple[str, dict[str, Any]]


class ResponseWriter(Writer):
    """Items open in the order of their deltas. A whole reply is a stream that is not sent."""

    prefix = "resp_"

    def __init__(self, request: ResponsesRequest, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._request = request
        self._items: list[shapes.OutputItem] = []
        self._sequence = count()

    def whole(self) -> shapes.Response:
        choice = self.transcript.choices[0]
        deltas: list[Delta] = [Reasoning(0, choice.reasoning)] if choice.reasoning else []
        if choice.text:
            deltas.append(Text(0, choice.text, tuple(choice.logprobs)))
        for call in choice.calls:
            deltas += [CallStart(0, call.id, call.name), Arguments(0, call.arguments)]
        for delta in deltas:
            list(self._add(delta))
        list(self._finish())
        return self._final()

    def opening(self) -> Iterator[str]:
        for kind in ("created", "in_progress"):
            yield self._frame(f"response.{kind}", {"response": self._response()})

    def frames(self, delta: Delta) -> Iterator[str]:
        return (self._frame(f"response.{kind}", members) for kind, members in self._add(delta))

    def closing(self) -> Iterator[str]:
        yield from (self._frame(f"response.{kind}", members) for kind, members in self._finish())
        response = self._final()
        yield self._frame(f"response.{response['status']}", {"response": response})

    def failure(self, error: ApiError) -> str:
        """The spec's error event is flat, but the SDK only raises on an `error` member."""
        flat = {"code": error.code, "message": error.message, "param": error.param}
        return self._frame("error", flat | error.body())

    def _frame(self, kind: str, members: dict[str, Any]) -> str:
        return f"event: {kind}\n" + frame(
            {"type": kind, "sequence_number": next(self._sequence), **members}
        )

    def _add(self, delta: Delta) -> Iterator[_Event]:
        if isinstance(delta, CallStart):
            call: shapes.OutputItem = {"call_id": delta.id, "name": delta.name, "arguments": ""}
            yield from self._open({"type": "function_call", "id": new_id("fc_"), **call})
        elif isinstance(delta, Arguments):
            self._items[-1]["arguments"] += delta.text
            yield "function_call_arguments.delta", self._place(-1) | {"delta": delta.text}
        else:
            yield from self._add_text(delta)

    def _add_text(self, delta: Text | Reasoning) -> Iterator[_Event]:
        current = self._items[-1]["type"] if self._items else None
        if isinstance(delta, Reasoning) and current != "reasoning":
            item: shapes.OutputItem = {"type": "reasoning", "id": new_id("rs_"), "summary": []}
            yield from self._open(item, {"type": "reasoning_text", "text": ""})
        elif isinstance(delta, Text) and current != "message":
            item = {"type": "message", "id": new_id("msg_"), "role": "assistant"}
            yield from self._open(
                item, {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
            )
        part = self._items[-1]["content"][0]
        part["text"] += delta.text
        members = self._place(-1) | {"content_index": 0, "delta": delta.text}
        if isinstance(delta, Text):
            members["logprobs"] = logprobs = list(map(token_logprob, delta.logprobs))
            part["logprobs"] += logprobs
        yield f"{part['type']}.delta", members

    def _open(
        self, item: shapes.OutputItem, part: shapes.OutputText | None = None
    ) -> Iterator[_Event]:
        if self._items and self._items[-1]["type"] == "reasoning":
            yield from self._close(len(self._items) - 1, is_cut=False)
        item["status"] = "in_progress"
        if part:
            item["content"] = []
        self._items.append(item)
        yield "output_item.added", {"output_index": len(self._items) - 1, "item": item}
        if part:
            item["content"].append(part)
            yield "content_part.added", self._place(-1) | {"content_index": 0, "part": part}

    def _finish(self) -> Iterator[_Event]:
        """Clients act on a finished item, so none but thinking is closed before the final check."""
        if not self._items:
            yield from self._add(Text(0, ""))
        for index, item in enumerate(self._items):
            if item["status"] == "in_progress":
                is_last = item is self._items[-1]
                yield from self._close(index, is_last and self.transcript.choices[0].was_cut)

    def _close(self, index: int, is_cut: bool) -> Iterator[_Event]:
        item, place = self._items[index], self._place(index)
        item["status"] = "incomplete" if is_cut else "completed"
        if item["type"] == "function_call":
            yield (
                "function_call_arguments.done",
                place | {"name": item["name"], "arguments": item["arguments"]},
            )
        else:
            part, place = item["content"][0], place | {"content_index": 0}
            logprobs = {"logprobs": part["logprobs"]} if "logprobs" in part else {}
            yield f"{part['type']}.done", place | {"text": part["text"]} | logprobs
            yield "content_part.done", place | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}

    def _place(self, index: int) -> dict[str, Any]:
        return {"item_id": self._items[index]["id"], "output_index": index % len(self._items)}

    def _response(self) -> shapes.Response:
        request, choice = self._request, self._request.tool_choice
        text = request.text.model_dump(by_alias=True, exclude_unset=True) if request.text else {}
        return {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "model": request.model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._items,
            "instructions": request.instructions,
            "max_output_tokens": request.max_output_tokens,
            "metadata": request.metadata or {},
            "parallel_tool_calls": request.parallel_tool_calls,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "text": {"format": {"type": "text"}} | text,
            "tool_choice": choice.model_dump()
            if isinstance(choice, NamedFunction)
            else choice or "auto",
            "tools": [tool.model_dump() for tool in request.tools or ()],
        }

    def _final(self) -> shapes.Response:
        response, transcript = self._response(), self.transcript
        choice, prompt = transcript.choices[0], transcript.started.prompt_tokens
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
