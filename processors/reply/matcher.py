"""Follows a whole reply through its script.

Its state depends on the script, the budget and the tokens alone. So an engine worker can rebuild it
after a preemption, and the replica learns what the masks did by running one of its own.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from processors.checkpoint import Restore, checkpoint
from processors.closing.closer import MAX_RESERVE
from processors.errors import BudgetError, MatchError
from processors.matcher import Constraint
from processors.reply.phases import DocumentRun, FixedRun, FreeRun, Run, marker_of
from processors.reply.script import END, Label, Phase, Script
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

Piece = tuple[Label, bytes]


class _Reading(NamedTuple):
    """One way to read the tokens so far. Its text is held back while there are others."""

    phase: int
    run: Run
    pieces: list[Piece]


def smallest_budgets(
    script: Script, constraints: Mapping[str, Constraint], vocabulary: Vocabulary
) -> dict[int, float]:
    def cost(phase: Phase) -> int:
        if phase.kind == "document":
            return constraints[phase.text].smallest_budget
        return len(marker_of(vocabulary, phase.text).tokens)

    return script.distances(cost)


class ReplyMatcher:
    def __init__(
        self,
        script: Script,
        constraints: Mapping[str, Constraint],
        vocabulary: Vocabulary,
        budget: int | None = None,
    ) -> None:
        """With a `budget`, documents are closed within it, or BudgetError is raised."""
        self._script, self._constraints, self._vocabulary = script, constraints, vocabulary
        self._left = budget
        self._closed_early = False
        self._documents = 0
        self._readings: list[_Reading] = []
        if budget is not None:
            self._needs = smallest_budgets(script, constraints, vocabulary)
            if (needed := min(self._needs[index] for index in script.first)) > budget:
                raise BudgetError(int(needed))
        self._enter(script.first)

    @property
    def is_over(self) -> bool:
        return all(reading.phase == END for reading in self._readings)

    @property
    def labels(self) -> list[Label]:
        """What the next token may be part of."""
        return [self._label(index) for index, _, _ in self._readings if index != END]

    @property
    def is_whole(self) -> bool:
        """Whether nothing but closing markers is missing."""
        return any(map(self._is_whole, self._readings))

    @property
    def owes_document(self) -> bool:
        """Whether ending here would break a document off, or leave a needed one out."""
        free = (i for i, run, _ in self._readings if isinstance(run, FreeRun | FixedRun))
        return not self.is_whole and all(self._documents_ahead[index] for index in free)

    @property
    def closed_early(self) -> bool:
        return self._closed_early or any(run.closed_early for _, run, _ in self._readings)

    def fill(self, mask: Mask) -> None:
        self._readings[0].run.fill(mask)
        for reading in self._readings[1:]:
            other = np.empty_like(mask)
            reading.run.fill(other)
            mask |= other

    def forced(self) -> list[int]:
        """The next tokens, as far as the masks are known to leave no choice."""
        return self._readings[0].run.forced() if len(self._readings) == 1 else []

    def advance(self, token: int) -> list[Piece]:
        """Returns the text that the token settles. Raises MatchError if no reading is left."""
        if self._left is not None:
            self._left -= 1
        if len(self._readings) == 1:  # nearly always, and then no text is held back
            index, run, _ = self._readings[0]
            text = run.advance(token)
            settled = [(self._script.phases[index].label, text)] if text else []
            return self._leave(index, run, settled) if run.is_over else settled
        survivors: list[_Reading] = []
        for reading in self._readings:
            index, run, pieces = reading
            try:
                text = run.advance(token)
            except MatchError:
                if survivors or reading is not self._readings[-1]:
                    continue
                raise
            if text:
                pieces.append((self._label(index), text))
            if run.is_over:  # the first reading to finish a phase is the true one
                return self._leave(index, run, pieces)
            survivors.append(reading)
        self._readings = survivors
        if len(survivors) > 1:
            return []
        self._readings = [survivors[0]._replace(pieces=[])]
        return survivors[0].pieces

    def flush(self) -> list[Piece]:
        """What was held back, now that no more tokens will come."""
        whole = [r for r in self._readings if self._is_whole(r) or isinstance(r.run, FreeRun)]
        index, run, pieces = (whole or self._readings)[0]
        return [*pieces, (self._label(index), held)] if (held := run.flush()) else pieces

    def checkpoint(self) -> Restore:
        restore = checkpoint(self, *(reading.run.checkpoint() for reading in self._readings))
        self._readings = [each._replace(pieces=list(each.pieces)) for each in self._readings]
        return restore

    def _leave(self, index: int, run: Run, settled: list[Piece]) -> list[Piece]:
        self._closed_early |= run.closed_early
        self._documents += isinstance(run, DocumentRun)
        self._enter(self._script.phases[index].next)
        return settled

    def _enter(self, indices: tuple[int, ...]) -> None:
        if self._left is not None and len(indices) > 1:
            spare = MAX_RESERVE if self._documents else 0  # another call is worth it only whole
            cheapest = min(indices, key=self._needs.__getitem__)
            fitting = tuple(
                i for i in indices if i == cheapest or self._needs[i] + spare <= self._left
            )
            self._closed_early |= fitting != indices
            indices = fitting
        self._readings = [_Reading(index, self._start(index), []) for index in indices]

    def _start(self, index: int) -> Run:
        vocabulary = self._vocabulary
        if index == END:
            return Run(vocabulary)
        phase = self._script.phases[index]
        budget = None
        if self._left is not None and phase.next:
            budget = self._left - int(min(self._needs[following] for following in phase.next))
        if phase.kind == "document":
            matcher = self._constraints[phase.text].start(budget)
            return DocumentRun(vocabulary, matcher)
        if phase.kind == "fixed":
            return FixedRun(vocabulary, phase)
        return FreeRun(vocabulary, phase, budget if phase.next else 0)

    def _label(self, index: int) -> Label:
        return self._script.phases[index].label

    def _is_whole(self, reading: _Reading) -> bool:
        index, run, _ = reading
        if index == END:
            return True
        if isinstance(run, DocumentRun):
            return run.matcher.is_whole
        return (
            isinstance(run, FixedRun) and bool(self._documents) and not self._documents_ahead[index]
        )

    @cached_property
    def _documents_ahead(self) -> dict[int, float]:
        return self._script.distances(lambda phase: phase.kind == "document")
