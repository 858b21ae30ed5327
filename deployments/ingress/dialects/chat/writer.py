"""The replies of `/v1/chat/completions` and `/v1/completions`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from starlette.responses import Response

from deployments.ingress.dialects.chat.request import ChatRequest
from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.request import CompletionFields
from deployments.ingress.dialects.common.tools import Offer, arguments_reader
from deployments.ingress.dialects.common.writer import (
    Writer,
    encoded,
    frame,
    token_id_text,
    token_logprob,
    token_text,
    usage,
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
    TokenIds,
    Transcript,
)

Said = Text | Reasoning | CallStart | Arguments


class _CompletionWriter(Writer):
    whole_kind: str
    chunk_kind: str

    def __init__(self, request: CompletionFields, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._request = request
        self._streams_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._spell = token_id_text if request.return_tokens_as_token_ids else token_text
        self._usage_at = -1  # the count of events at which `_usage` was computed
        self._usage: reply_types.Usage
        if request.request_id:
            self.id = self.prefix + request.request_id

    def response(self) -> Response:
        """Choices are encoded one by one, because the encoder holds up every thread as it runs."""
        choices = b",".join(map(self._encoded_choice, self.transcript.choices))
        # A quote inside a string is escaped, so only the member itself can match.
        body = encoded(self._summary()).replace(b'"choices":[]', b'"choices":[%b]' % choices)
        return Response(body, media_type="application/json")

    def frames(self, delta: Delta) -> Iterator[str]:
        if not isinstance(delta, TokenIds):
            yield self._chunk(self._delta_choice(delta))
        elif self._request.return_token_ids:
            yield self._chunk(
                {**self._delta_choice(Text(delta.choice, "")), "token_ids": delta.ids}
            )

    def closing(self) -> Iterator[str]:
        for choice in self.transcript.choices:
            yield self._chunk(
                self._finished(self._delta_choice(Text(choice.finish.choice, "")), choice)
            )
        if self._streams_usage:
            yield frame({**self._envelope(self.chunk_kind, []), "usage": usage(self.transcript)})
        yield "data: [DONE]\n\n"

    def _summary(self) -> reply_types.Completion:
        """A whole reply, but for its choices."""
        return {**self._envelope(self.whole_kind, []), "usage": usage(self.transcript)}

    def _encoded_choice(self, choice: Choice) -> bytes:
        written = self._finished(self._whole_choice(choice), choice)
        if self._request.return_token_ids:
            written["token_ids"] = choice.token_ids
        return encoded(written)

    def _running_usage(self) -> reply_types.Usage:
        """It adds up all choices, so it is computed once for a batch of events, not each chunk."""
        if self._usage_at != self.transcript.events:
            self._usage_at, self._usage = self.transcript.events, usage(self.transcript)
        return self._usage

    def _whole_choice(self, choice: Choice) -> reply_types.CompletionChoice:
        raise NotImplementedError

    def _delta_choice(self, delta: Said) -> reply_types.CompletionChoice:
        raise NotImplementedError

    def _envelope(
        self, kind: str, choices: list[reply_types.CompletionChoice]
    ) -> reply_types.Completion:
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self._request.model,
            "choices": choices,
        }

    def _chunk(self, choice: reply_types.CompletionChoice, **more: list[int]) -> str:
        chunk = self._envelope(self.chunk_kind, [choice])
        if self._request.streams_running_usage:
            chunk["usage"] = self._running_usage()
        return frame({**chunk, **more})

    def _prompt_ids(self, choice: int) -> list[int]:
        return self.transcript.started.prompt_token_ids[choice // self._request.n]

    def _finished(
        self, written: reply_types.CompletionChoice, choice: Choice
    ) -> reply_types.CompletionChoice:
        written["finish_reason"] = (
            "length" if choice.was_cut else "tool_calls" if choice.calls else "stop"
        )
        if choice.finish.stop is not None:
            written["stop_reason"] = choice.finish.stop
        if choice.checked_after is not None:
            written["json_report"] = self.report(choice)
        return written


def _blank(
    index: int, logprobs: reply_types.ChatLogprobs | reply_types.TextLogprobs | None = None
) -> reply_types.CompletionChoice:
    return {"index": index, "logprobs": logprobs, "finish_reason": None}


class _CallWriter:
    """One call of a chat reply: its start, then the pieces of its arguments."""

    def __init__(self, call_id: str, offer: Offer | None, name: str) -> None:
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


class ChatWriter(_CompletionWriter):
    prefix, whole_kind, chunk_kind = "chatcmpl-", "chat.completion", "chat.completion.chunk"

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
            yield self._chunk({**_blank(index), "delta": {"role": "assistant"}}, **ids)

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
        return {**_blank(choice.finish.choice, self._logprobs(choice.logprobs)), "message": message}

    def _delta_choice(self, delta: Said) -> reply_types.CompletionChoice:
        written, calls = _blank(delta.choice), self._calls[delta.choice]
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


class TextWriter(_CompletionWriter):
    prefix, whole_kind, chunk_kind = "cmpl-", "text_completion", "text_completion"

    def __init__(self, request: CompletionFields, transcript: Transcript) -> None:
        super().__init__(request, transcript)
        self._offsets: Counter[int] = Counter()
        self._begun: set[int] = set()

    def _whole_choice(self, choice: Choice) -> reply_types.CompletionChoice:
        return self._delta_choice(Text(choice.finish.choice, choice.text, tuple(choice.logprobs)))

    def _delta_choice(self, delta: Said) -> reply_types.CompletionChoice:
        assert isinstance(delta, Text)  # a raw prompt has neither tools nor thinking
        written = _blank(delta.choice, self._logprobs(delta))
        if self._request.return_token_ids and delta.choice not in self._begun:
            self._begun.add(delta.choice)
            written["prompt_token_ids"] = self._prompt_ids(delta.choice)
        return {**written, "text": delta.text}

    def _logprobs(self, delta: Text) -> reply_types.TextLogprobs | None:
        if not delta.logprobs:
            return None
        offsets = []
        for entry in delta.logprobs:
            offsets.append(self._offsets[delta.choice])
            self._offsets[delta.choice] += sum(byte & 0xC0 != 0x80 for byte in entry.token)
        return {
            "tokens": list(map(self._spell, delta.logprobs)),
            "token_logprobs": [entry.logprob for entry in delta.logprobs],
            "top_logprobs": [
                {self._spell(t): t.logprob for t in (*e.top, e)} for e in delta.logprobs
            ],
            "text_offset": offsets,
        }
