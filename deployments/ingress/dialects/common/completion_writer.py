"""The base of the writers of chat and text completions, whose replies have one envelope."""

from collections.abc import Iterator

from starlette.responses import Response

from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.request import CompletionFields
from deployments.ingress.dialects.common.writer import (
    ReplyWriter,
    encoded,
    frame,
    token_id_text,
    token_text,
    usage,
)
from deployments.protocol.events import (
    Arguments,
    CallStart,
    Choice,
    Delta,
    Reasoning,
    Text,
    TokenIds,
    Transcript,
)

ContentDelta = Text | Reasoning | CallStart | Arguments


class CompletionWriter(ReplyWriter):
    whole_object: str
    chunk_object: str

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
        """Choices are encoded one by one, because the JSON encoder holds the GIL while it runs."""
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
            yield frame({**self._envelope(self.chunk_object, []), "usage": usage(self.transcript)})
        yield "data: [DONE]\n\n"

    def _summary(self) -> reply_types.Completion:
        """Returns a whole reply with an empty list of choices."""
        return {**self._envelope(self.whole_object, []), "usage": usage(self.transcript)}

    def _encoded_choice(self, choice: Choice) -> bytes:
        written = self._finished(self._whole_choice(choice), choice)
        if self._request.return_token_ids:
            written["token_ids"] = choice.token_ids
        return encoded(written)

    def _running_usage(self) -> reply_types.Usage:
        """Returns the usage so far. It sums all choices, so it is cached until the next event."""
        if self._usage_at != self.transcript.event_count:
            self._usage_at, self._usage = self.transcript.event_count, usage(self.transcript)
        return self._usage

    def _whole_choice(self, choice: Choice) -> reply_types.CompletionChoice:
        raise NotImplementedError

    def _delta_choice(self, delta: ContentDelta) -> reply_types.CompletionChoice:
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
        chunk = self._envelope(self.chunk_object, [choice])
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


def empty_choice(
    index: int, logprobs: reply_types.ChatLogprobs | reply_types.TextLogprobs | None = None
) -> reply_types.CompletionChoice:
    return {"index": index, "logprobs": logprobs, "finish_reason": None}
