"""The replies of `/v1/chat/completions` and `/v1/completions`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from deployments.ingress.api import shapes
from deployments.ingress.api.sampling import CompletionFields
from deployments.ingress.api.writing import Writer, frame, token_logprob, token_text, usage
from deployments.protocol.events import (
    Arguments,
    CallStart,
    Choice,
    Delta,
    Logprob,
    Reasoning,
    Text,
    Transcript,
)


class _CompletionWriter(Writer):
    whole_kind: str
    chunk_kind: str

    def __init__(self, request: CompletionFields, transcript: Transcript) -> None:
        super().__init__(transcript)
        self._model = request.model
        self._streams_usage = bool(request.stream_options and request.stream_options.include_usage)

    def whole(self) -> shapes.Completion:
        choices = [self._finished(self._whole_choice(c), c) for c in self.transcript.choices]
        return {**self._envelope(self.whole_kind, choices), "usage": usage(self.transcript)}

    def frames(self, delta: Delta) -> Iterator[str]:
        yield self._chunk(self._delta_choice(delta))

    def closing(self) -> Iterator[str]:
        for choice in self.transcript.choices:
            yield self._chunk(
                self._finished(self._delta_choice(Text(choice.finish.choice, "")), choice)
            )
        if self._streams_usage:
            yield frame({**self._envelope(self.chunk_kind, []), "usage": usage(self.transcript)})
        yield "data: [DONE]\n\n"

    def _whole_choice(self, choice: Choice) -> shapes.CompletionChoice:
        raise NotImplementedError

    def _delta_choice(self, delta: Delta) -> shapes.CompletionChoice:
        raise NotImplementedError

    def _envelope(self, kind: str, choices: list[shapes.CompletionChoice]) -> shapes.Completion:
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self._model,
            "choices": choices,
        }

    def _chunk(self, choice: shapes.CompletionChoice) -> str:
        return frame(self._envelope(self.chunk_kind, [choice]))

    def _finished(
        self, written: shapes.CompletionChoice, choice: Choice
    ) -> shapes.CompletionChoice:
        written["finish_reason"] = (
            "length" if choice.was_cut else "tool_calls" if choice.calls else "stop"
        )
        if choice.checked_after is not None:
            written["json_report"] = self.report(choice)
        return written


def _blank(
    index: int, logprobs: shapes.ChatLogprobs | shapes.TextLogprobs | None = None
) -> shapes.CompletionChoice:
    return {"index": index, "logprobs": logprobs, "finish_reason": None}


def _chat_logprobs(entries: Sequence[Logprob]) -> shapes.ChatLogprobs | None:
    return {"content": list(map(token_logprob, entries)), "refusal": None} if entries else None


class ChatWriter(_CompletionWriter):
    prefix, whole_kind, chunk_kind = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, request: CompletionFields, transcript: Transcript) -> None:
        super().__init__(request, transcript)
        self._calls: Counter[int] = Counter()

    def opening(self) -> Iterator[str]:
        for index in range(len(self.transcript.choices)):
            yield self._chunk({**_blank(index), "delta": {"role": "assistant"}})

    def _whole_choice(self, choice: Choice) -> shapes.CompletionChoice:
        content = (choice.text or None) if choice.calls else choice.text
        message: shapes.AssistantMessage = {
            "role": "assistant",
            "content": content,
            "refusal": None,
        }
        if choice.reasoning:
            message["reasoning"] = message["reasoning_content"] = choice.reasoning
        if choice.calls:
            message["tool_calls"] = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in choice.calls
            ]
        return {**_blank(choice.finish.choice, _chat_logprobs(choice.logprobs)), "message": message}

    def _delta_choice(self, delta: Delta) -> shapes.CompletionChoice:
        written = _blank(delta.choice)
        call: shapes.ToolCall
        match delta:
            case Text():
                written["delta"] = {"content": delta.text} if delta.text else {}
                written["logprobs"] = _chat_logprobs(delta.logprobs)
                if delta.is_forced:
                    written["forced"] = True
                return written
            case Reasoning():
                return {
                    **written,
                    "delta": {"reasoning": delta.text, "reasoning_content": delta.text},
                }
            case CallStart():
                self._calls[delta.choice] += 1
                call = {
                    "id": delta.id,
                    "type": "function",
                    "function": {"name": delta.name, "arguments": ""},
                }
            case Arguments():
                call = {"function": {"arguments": delta.text}}
        call["index"] = self._calls[delta.choice] - 1
        return {**written, "delta": {"tool_calls": [call]}}


class TextWriter(_CompletionWriter):
    prefix, whole_kind, chunk_kind = "cmpl-", "text_completion", "text_completion"

    def __init__(self, request: CompletionFields, transcript: Transcript) -> None:
        super().__init__(request, transcript)
        self._offsets: Counter[int] = Counter()

    def _whole_choice(self, choice: Choice) -> shapes.CompletionChoice:
        return self._delta_choice(Text(choice.finish.choice, choice.text, tuple(choice.logprobs)))

    def _delta_choice(self, delta: Delta) -> shapes.CompletionChoice:
        assert isinstance(delta, Text)  # a raw prompt has neither tools nor thinking
        return {**_blank(delta.choice, self._logprobs(delta)), "text": delta.text}

    def _logprobs(self, delta: Text) -> shapes.TextLogprobs | None:
        if not delta.logprobs:
            return None
        offsets = []
        for entry in delta.logprobs:
            offsets.append(self._offsets[delta.choice])
            self._offsets[delta.choice] += sum(byte & 0xC0 != 0x80 for byte in entry.token)
        return {
            "tokens": list(map(token_text, delta.logprobs)),
            "token_logprobs": [entry.logprob for entry in delta.logprobs],
            "top_logprobs": [
                {token_text(t): t.logprob for t in (*e.top, e)} for e in delta.logprobs
            ],
            "text_offset": offsets,
        }
