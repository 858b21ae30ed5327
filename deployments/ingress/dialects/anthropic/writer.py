"""The replies of `/v1/messages`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import from_json, to_json
from starlette.responses import Response

from deployments.ingress.dialects.anthropic import reply_types
from deployments.ingress.dialects.anthropic.errors import error_body
from deployments.ingress.dialects.anthropic.request import MessagesRequest
from deployments.ingress.dialects.anthropic.signatures import signature
from deployments.ingress.dialects.common.writer import ReplyWriter, frame
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Delta, Reasoning, Text, Transcript


class MessageWriter(ReplyWriter):
    """A stream's blocks come one after another, and clients act on each as it stops.

    So the first call stays open until the final check, and what follows it is held until then.
    """

    prefix = "msg_"

    def __init__(self, request: MessagesRequest, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._request = request
        self._has_format = bool(request.output_config.format or request.output_format)
        self._omits_thinking = bool(request.thinking and request.thinking.display == "omitted")
        self._started: list[str] = []  # the types of the stream's blocks; the last is open
        self._thoughts: list[str] = []  # of the open block
        self._held: list[Delta] = []

    def response(self) -> Response:
        """Arguments are sent as the text that was checked. Parsing them could change a number."""
        choice = self.transcript.choices[0]
        blocks = [json.dumps(self._thinking(choice.reasoning))] if choice.reasoning else []
        if choice.text or not choice.calls:
            blocks.append(json.dumps({"type": "text", "text": choice.text}))
        for call in choice.calls:
            is_cut = call is choice.calls[-1] and choice.finish.reason == "truncated"
            arguments = _whole_members(call.arguments) if is_cut else call.arguments
            block = {"type": "tool_use", "id": call.id, "name": call.name}
            blocks.append(_with_json(block, "input", arguments))
        body = _with_json(self._envelope() | self._ending(), "content", f"[{', '.join(blocks)}]")
        return Response(body, media_type="application/json")

    def opening(self) -> Iterator[str]:
        blank: dict[str, Any] = {"content": [], "stop_reason": None, "stop_sequence": None}
        yield _event("message_start", message=self._envelope(is_final=False) | blank)

    def frames(self, delta: Delta) -> Iterator[str]:
        if self._held or (self._awaits_the_check() and not self._continues(delta)):
            self._held.append(delta)
            yield _event("ping")  # Clients give up on a silent stream.
        else:
            yield from self._write(delta)

    def closing(self) -> Iterator[str]:
        for delta in self._held:
            yield from self._write(delta)
        if not self._started or self._started == ["thinking"]:
            yield from self._start({"type": "text", "text": ""})
        yield from self._stop()
        yield _event("message_delta", delta=self._ending(), usage=self._usage(is_final=True))
        yield _event("message_stop")

    def failure(self, error: ApiError) -> str:
        return "event: error\n" + frame(error_body(error))

    def _awaits_the_check(self) -> bool:
        is_document = self._started[-1:] == ["text"] and self._has_format
        return is_document or self._started[-1:] == ["tool_use"]

    def _continues(self, delta: Delta) -> bool:
        kind = {Reasoning: "thinking", Text: "text", Arguments: "tool_use"}.get(type(delta))
        return self._started[-1:] == [kind]

    def _write(self, delta: Delta) -> Iterator[str]:
        match delta:
            case Reasoning():
                if not self._continues(delta):
                    yield from self._start({"type": "thinking", "thinking": "", "signature": ""})
                self._thoughts.append(delta.text)
                shown = "" if self._omits_thinking else delta.text
                yield self._delta("thinking_delta", thinking=shown)
            case Text():
                if not self._continues(delta):
                    yield from self._start({"type": "text", "text": ""})
                yield self._delta("text_delta", text=delta.text)
            case CallStart():
                yield from self._start(
                    {"type": "tool_use", "id": delta.id, "name": delta.name, "input": {}}
                )
            case Arguments():
                yield self._delta("input_json_delta", partial_json=delta.text)

    def _start(self, block: reply_types.ReplyBlock) -> Iterator[str]:
        if self._started:
            yield from self._stop()
        self._started.append(block["type"])
        yield _event("content_block_start", index=len(self._started) - 1, content_block=block)

    def _delta(self, kind: str, **members: str) -> str:
        delta = {"type": kind, **members}
        return _event("content_block_delta", index=len(self._started) - 1, delta=delta)

    def _stop(self) -> Iterator[str]:
        if self._started[-1] == "thinking":
            block, self._thoughts = self._thinking("".join(self._thoughts)), []
            yield self._delta("signature_delta", signature=block["signature"])
        yield _event("content_block_stop", index=len(self._started) - 1)

    def _thinking(self, text: str) -> reply_types.ReplyBlock:
        shown, omitted = ("", text) if self._omits_thinking else (text, "")
        return {"type": "thinking", "thinking": shown, "signature": signature(omitted)}

    def _envelope(self, is_final: bool = True) -> dict[str, Any]:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self._request.model,
            "usage": self._usage(is_final),
        }

    def _usage(self, is_final: bool) -> reply_types.MessageUsage:
        """Only the final usage counts output, because clients add it to the opening one."""
        finish = self.transcript.choices[0].finish
        cached, output, thinking = (
            (finish.cached_tokens, finish.tokens, finish.reasoning_tokens)
            if is_final
            else (0, 0, 0)
        )
        return {
            "input_tokens": self.transcript.started.prompt_tokens - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": output,
            "output_tokens_details": {"thinking_tokens": thinking},
        }

    def _ending(self) -> reply_types.Ending:
        choice, reason = self.transcript.choices[0], self._stop_reason()
        ending: reply_types.Ending = {
            "stop_reason": reason,
            "stop_sequence": str(choice.finish.stop) if reason == "stop_sequence" else None,
        }
        if choice.checked_after is not None:
            ending["json_report"] = self.report(choice)
        return ending

    def _stop_reason(self) -> reply_types.StopReason:
        choice = self.transcript.choices[0]
        if choice.was_cut:
            was_fitted = self.transcript.started.budget < self._request.max_tokens
            return "model_context_window_exceeded" if was_fitted else "max_tokens"
        if choice.calls:
            return "tool_use"
        return "end_turn" if choice.finish.stop is None else "stop_sequence"


def _event(kind: str, **members: Any) -> str:
    return f"event: {kind}\n" + frame({"type": kind, **members})


def _with_json(members: Mapping[str, Any], key: str, text: str) -> str:
    """Encodes an object with one more member, whose value is given as JSON text."""
    return f'{json.dumps(members).removesuffix("}")}, "{key}": {text}}}'


def _whole_members(cut_arguments: str) -> str:
    """Closes arguments that `on_length: partial` cut, because an `input` must be an object."""
    members = from_json(cut_arguments.strip() or "{}", allow_partial=True)
    return to_json(members, inf_nan_mode="null").decode()
