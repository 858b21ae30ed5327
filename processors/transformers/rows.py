"""Follows the rows of a `generate` call, which shows a processor nothing but their tokens.

A row need not grow by one token a step: beams swap places, and an assistant's drafts are taken
back. So each row keeps a checkpoint for every token, and goes back to where it parts from the last.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from processors.checkpoint import Restore
from processors.document_matcher import Matcher
from processors.errors import MatchError


class Row:
    """After a token that the document cannot take, a new document starts.

    Such a token is padding, a draft that will be rejected or a hopeless beam's, and then what
    follows it is never used. Or it is the last of a new prompt, one token longer than what we saw.
    """

    def __init__(self, new_matcher: Callable[[], Matcher]) -> None:
        self.tokens: list[int] = []  # after the prompt
        self._new_matcher = new_matcher
        self._start_document()

    @property
    def document_start(self) -> int:
        """The number of output tokens before the current document."""
        return len(self.tokens) - len(self._checkpoints)

    def follow(self, tokens: list[int]) -> None:
        """`tokens` is the whole output so far."""
        if tokens[: len(self.tokens)] != self.tokens:
            self._go_back(shared_length(self.tokens, tokens))
        for token in tokens[len(self.tokens) :]:
            self.tokens.append(token)
            self._checkpoints.append(self.matcher.checkpoint())
            try:
                self.matcher.advance(token)
            except MatchError:
                self._start_document()

    def allowed(self) -> NDArray[np.bool_]:
        """Never nothing, on which sampling fails. A row with no way on may only end."""
        allowed = self.matcher.allowed()
        if not allowed.any():
            allowed[list(self.matcher.constraint.vocabulary.end_tokens)] = True
        return allowed

    def _start_document(self) -> None:
        self.matcher = self._new_matcher()
        self._checkpoints: list[Restore] = []  # from before each of the document's tokens

    def _go_back(self, length: int) -> None:
        dropped = len(self.tokens) - length
        if dropped <= len(self._checkpoints):
            self._checkpoints[-dropped]()
            del self.tokens[-dropped:], self._checkpoints[-dropped:]
        else:  # into an earlier document, whose matcher has raised and is of no more use
            self.tokens = []
            self._start_document()


class Rows:
    def __init__(self, new_matcher: Callable[[], Matcher], count: int) -> None:
        self.rows = [Row(new_matcher) for _ in range(count)]

    def follow(self, outputs: list[list[int]]) -> bool:
        """False if these are no step of this call: a step adds one token to what we have seen."""
        rows = self.rows
        for row, output in zip(rows, outputs, strict=True):
            parent = output[:-1]
            if not any(each.tokens[: len(parent)] == parent for each in (row, *rows)):
                return False
        for row, output in zip(rows, outputs, strict=True):
            row.follow(output)
        return True

    def allowed(self, width: int) -> NDArray[np.bool_]:
        """[rows, width]. Logits may be padded, or lack the tokenizer's last few tokens."""
        allowed = np.zeros((len(self.rows), width), np.bool_)
        for line, row in zip(allowed, self.rows, strict=True):
            own = row.allowed()[:width]
            line[: len(own)] = own
        return allowed


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
