"""The replies of `/v1/chat/completions`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from deployments.ingress.dialects.chat.request import ChatRequest
from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.completion_writer import (
    CompletionWriter,
    ContentDelta,
    empty_choice,
)
from deployments.ingress.dialects.common.tools import OfferedTool, arguments_reader
from deployments.ingress.dialects.common.writer import (
    token_logprob,
)
from deployments.protocol.events import (
    Arguments,
    Call,
    CallStart,
    Choice,
    Delta,
    Logprob,
    Reasoning,
    Text,
    Transcript,
)


class _CallWriter:
    """One call of a chat reply: its start, then the pieces of its arguments."""

    def __init__(self, call_id: str, offer: OfferedTool | None, name: str) -> None:
        self._id, self._name = call_id, name
        self._is_custom = bool(offer and offer.kind == "custom")
        self._read = arguments_reader(offer)

    def start(self, arguments: str = "") -> reply_types.ToolCall:
        text = self._read(arguments)
        if self._is_custom:
            return {"id": self._id, "type": "custom", "custom": {"name": self._name, "input": text}}
        function: reply_types.CalledFunction = {"name": self._name, "arguments": text}
        return {"id": self._id, "type": "function", "function": function}

    def more(self, arguments: str) -> reply_types.ToolCall:
        text = self._read(arguments)
        return {"custom": {"input": text}} if self._is_custom else {"function": {"arguments": text}}


class ChatWriter(CompletionWriter):
    prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, request: ChatRequest, transcript: Transcript) -> None:
        super().__init__(request, transcript)
        self._shows_reasoning = request.include_reasoning
        self._offers = {offer.name: offer for offer in request.offers}
        self._calls: defaultdict[int, list[_CallWriter]] = defaultdict(list)  # by choice

    def _summary(self) -> reply_types.Completion:
        completion = super()._summary()
        if self._request.return_token_ids:
            completion["prompt_token_ids"] = self._prompt_ids(0)
        return completion

    def opening(self) -> Iterator[str]:
        ids = {"prompt_token_ids": self._prompt_ids(0)} if self._request.return_token_ids else {}
        for index in range(len(self.transcript.choices)):
            yield self._chunk({**empty_choice(index), "delta": {"role": "assistant"}}, **ids)

    def frames(self, delta: Delta) -> Iterator[str]:
        if self._shows_reasoning or not isinstance(delta, Reasoning):
            yield from super().frames(delta)

    def _whole_choice(self, choice: Choice) -> reply_types.CompletionChoice:
        content = (choice.text or None) if choice.calls else choice.text
        message: reply_types.AssistantMessage = {
            "role": "assistant",
            "content": content,
            "refusal": None,
        }
        if choice.reasoning and self._shows_reasoning:
            message["reasoning"] = message["reasoning_content"] = choice.reasoning
        if choice.calls:
            message["tool_calls"] = [self._call(c).start(c.arguments) for c in choice.calls]
        return {
            **empty_choice(choice.finish.choice, self._logprobs(choice.logprobs)),
            "message": message,
        }

    def _delta_choice(self, delta: ContentDelta) -> reply_types.CompletionChoice:
        written, calls = empty_choice(delta.choice), self._calls[delta.choice]
        match delta:
            case Text():
                written["delta"] = {"content": delta.text} if delta.text else {}
                written["logprobs"] = self._logprobs(delta.logprobs)
                if delta.is_forced:
                    written["forced"] = True
            case Reasoning():
                written["delta"] = {"reasoning": delta.text, "reasoning_content": delta.text}
            case CallStart():
                calls.append(self._call(delta))
                written["delta"] = {"tool_calls": [{**calls[-1].start(), "index": len(calls) - 1}]}
            case Arguments():
                more = calls[-1].more(delta.text)
                written["delta"] = {"tool_calls": [{**more, "index": len(calls) - 1}]}
        return written

    def _call(self, call: Call | CallStart) -> _CallWriter:
        return _CallWriter(call.id, self._offers.get(call.name), call.name)

    def _logprobs(self, entries: Sequence[Logprob]) -> reply_types.ChatLogprobs | None:
        content = [token_logprob(entry, self._spell) for entry in entries]
        return {"content": content, "refusal": None} if content else None
