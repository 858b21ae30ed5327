"""The replies of `/v1/completions`."""

from collections import Counter

from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.completion_writer import (
    CompletionWriter,
    ContentDelta,
    empty_choice,
)
from deployments.ingress.dialects.common.request import CompletionFields
from deployments.protocol.events import (
    Choice,
    Text,
    Transcript,
)


class TextWriter(CompletionWriter):
    prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def __init__(self, request: CompletionFields, transcript: Transcript) -> None:
        super().__init__(request, transcript)
        self._offsets: Counter[int] = Counter()
        self._begun: set[int] = set()

    def _whole_choice(self, choice: Choice) -> reply_types.CompletionChoice:
        return self._delta_choice(Text(choice.finish.choice, choice.text, tuple(choice.logprobs)))

    def _delta_choice(self, delta: ContentDelta) -> reply_types.CompletionChoice:
        assert isinstance(delta, Text)  # a raw prompt has neither tools nor thinking
        written = empty_choice(delta.choice, self._logprobs(delta))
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
