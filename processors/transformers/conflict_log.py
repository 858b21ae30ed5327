"""Records where a rule masked a row's first choice, so that `parse` can refuse a bent value."""

from collections import deque
from math import prod
from typing import Any, NamedTuple

from processors.alteration.conflicts import ConflictKind, conflict_kind, state_rules
from processors.alteration.prompt_lookup import ObservedConflict, PromptLookup
from processors.base_constraint import BaseConstraint
from processors.transformers.rows import Row, common_prefix_length

# From the calls before the latest, so many documents with a conflict are remembered.
MAX_EARLIER_DOCUMENTS = 4096


class _Step(NamedTuple):
    """What the model wanted at one position, before the mask was applied."""

    first_choice: int
    probability: float
    is_in_scalar: bool
    conflict: ConflictKind | None


class _History(NamedTuple):
    """A row's output, with a step for each of its tokens and one for the next."""

    prompt: tuple[int, ...]
    tokens: list[int]
    steps: list[_Step]
    document_start: int


class _Document(NamedTuple):
    """The text that a row has written, and the conflicts in it."""

    text: bytes  # It may lack the last token, which `generate` shows to no processor.
    prompt: tuple[int, ...]
    conflicts: list[ObservedConflict]

    def conflicts_in(self, text: bytes) -> list[ObservedConflict]:
        """The conflicts that came before the first difference from `text`."""
        return [each for each in self.conflicts if text.startswith(self.text[: each.offset])]


class ConflictLog:
    """The conflicts of all the rows of one processor, which `parse` looks up by their text."""

    def __init__(self, schema: Any, constraint: BaseConstraint) -> None:
        self._schema, self._constraint = schema, constraint
        self._histories: list[_History] = []
        self._finished: dict[tuple[tuple[int, ...], bytes], _Document] = {}
        self._earlier: deque[_Document] = deque(maxlen=MAX_EARLIER_DOCUMENTS)

    def start_call(self, prompts: list[list[int]]) -> None:
        self._earlier.extend(each for each in self._latest_documents() if each.conflicts)
        self._histories = [_History(tuple(prompt), [], [], 0) for prompt in prompts]
        self._finished = {}

    def record(self, rows: list[Row], first_choices: list[int], probabilities: list[float]) -> None:
        """Adds a step to each row. Beams swap rows, so a row may continue another's history."""
        previous = list(self._histories)
        for index, row in enumerate(rows):
            prompt, before_last_token = previous[index].prompt, row.tokens[:-1]
            parents = (
                each
                for each in (previous[index], *previous)
                if each.tokens[: len(before_last_token)] == before_last_token
                and each.prompt == prompt
            )
            if (parent := next(parents, None)) is None:
                continue
            step = _observe_step(row, first_choices[index], probabilities[index])
            steps = [*parent.steps[: len(row.tokens)], step]
            history = _History(prompt, list(row.tokens), steps, row.document_start)
            self._histories[index] = history
            if row.matcher.is_whole:
                document = self._document_of(history)
                self._finished[prompt, document.text] = document

    def check(self, text: str) -> None:
        """Raises AlteredValueError if a rule bent a value of the document that has this text."""
        data = text.encode()
        documents = self._latest_documents()
        if not any(each.conflicts_in(data) for each in (*documents, *self._earlier)):
            return
        if not any(each.text == data for each in documents):
            documents += self._earlier
        # A recorded text may lack its last token, so the documents that agree the longest count.
        shared = [common_prefix_length(each.text, data) for each in documents]
        longest = max(shared)
        for document, length in zip(documents, shared, strict=True):
            if length == longest and (conflicts := document.conflicts_in(data)):
                prompt = self._text_of(document.prompt).decode(errors="replace")
                PromptLookup(self._schema, self._constraint.parser, prompt).check(data, conflicts)

    def _latest_documents(self) -> list[_Document]:
        return [*self._finished.values(), *map(self._document_of, self._histories)]

    def _document_of(self, history: _History) -> _Document:
        tokens = history.tokens[history.document_start :]
        conflicts = []
        scalar_probabilities: list[float] = []  # the probabilities of the current scalar's tokens
        for index, step in enumerate(history.steps[history.document_start :]):
            if not step.is_in_scalar:
                scalar_probabilities = []
            if step.conflict:
                offset = len(self._text_of(tokens[:index]))
                wanted = self._text_of([step.first_choice])
                probability = step.probability
                if step.conflict == "value":
                    probability *= prod(scalar_probabilities)
                conflicts.append(ObservedConflict(step.conflict, offset, wanted, probability))
            # Only the first choice's probability is recorded. Any other token had at most the rest.
            was_first_choice = tokens[index : index + 1] == [step.first_choice]
            scalar_probabilities.append(
                step.probability if was_first_choice else 1 - step.probability
            )
        return _Document(self._text_of(tokens), history.prompt, conflicts)

    def _text_of(self, tokens: list[int] | tuple[int, ...]) -> bytes:
        texts = self._constraint.vocabulary.tokens
        return b"".join(texts[token] for token in tokens if token < len(texts))


def _observe_step(row: Row, first_choice: int, probability: float) -> _Step:
    matcher = row.matcher
    is_known = first_choice < matcher.constraint.vocabulary.size  # The logits may be padded.
    is_masked = is_known and not matcher.is_over and not matcher.mask().allows(first_choice)
    conflict = conflict_kind(matcher, first_choice) if is_masked else None
    return _Step(first_choice, probability, state_rules(matcher).is_in_scalar, conflict)
