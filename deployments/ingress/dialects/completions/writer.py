"""The replies of `/v1/completions`."""

from collections import Counter
from math import isnan

from deployments.ingress.dialects.common import reply_types
from deployments.ingress.dialects.common.completion_writer import (
    CompletionWriter,
    ContentDelta,
    empty_choice,
)
from deployments.ingress.dialects.common.request import CompletionFields
from deployments.protocol.events import (
    Choice,
    Logprob,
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
            starts_character = [byte & 0xC0 != 0x80 for byte in entry.token]
            # A token that starts inside a character has that character's offset.
            is_inside = starts_character[:1] == [False] and self._offsets[delta.choice] > 0
            offsets.append(self._offsets[delta.choice] - (1 if is_inside else 0))
            self._offsets[delta.choice] += sum(starts_character)
        return {
            "tokens": list(map(self._spell, delta.logprobs)),
            "token_logprobs": [None if isnan(e.logprob) else e.logprob for e in delta.logprobs],
            "top_logprobs": list(map(self._top_logprobs, delta.logprobs)),
            "text_offset": offsets,
        }

    def _top_logprobs(self, entry: Logprob) -> dict[str, float] | None:
        if isnan(entry.logprob):
            return None
        return {self._spell(each): each.logprob for each in (*entry.top, entry)}
