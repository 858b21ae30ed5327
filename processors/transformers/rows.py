"""Follows the rows of a `generate` call, which shows a processor nothing but their tokens.

A row need not grow by one token a step: beams swap places, and an assistant's drafts are taken
back. So each row keeps a checkpoint for every token. When its tokens change, it goes back to the
first difference.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from processors.checkpoint import Restore
from processors.errors import MatchError
from processors.matcher import Matcher


class Row:
    """Follows one row's output. After a token that its matcher refuses, it starts a new document.

    Such a token may be padding, a draft that will be rejected, or part of a beam that will be
    dropped. What follows it is then never used. It may also be the last token of a new call's
    prompt, if that prompt is one token longer than the text that we last saw.
    """

    def __init__(self, new_matcher: Callable[[], Matcher]) -> None:
        self.tokens: list[int] = []  # the tokens after the prompt
        self._new_matcher = new_matcher
        self._start_document()

    @property
    def document_start(self) -> int:
        """The number of output tokens before the current document."""
        return len(self.tokens) - len(self._checkpoints)

    def follow(self, tokens: list[int]) -> None:
        """Brings the matcher to the end of `tokens`, which are the row's whole output so far."""
        if tokens[: len(self.tokens)] != self.tokens:
            self._truncate(common_prefix_length(self.tokens, tokens))
        for token in tokens[len(self.tokens) :]:
            self.tokens.append(token)
            self._checkpoints.append(self.matcher.checkpoint())
            try:
                self.matcher.advance(token)
            except MatchError:
                self._start_document()

    def allowed(self) -> NDArray[np.bool_]:
        """The allowed tokens. If there are none, sampling would fail, so the row may only end."""
        allowed = self.matcher.allowed()
        if not allowed.any():
            allowed[list(self.matcher.constraint.vocabulary.end_tokens)] = True
        return allowed

    def _start_document(self) -> None:
        self.matcher = self._new_matcher()
        self._checkpoints: list[Restore] = []  # one from before each of the document's tokens

    def _truncate(self, length: int) -> None:
        dropped = len(self.tokens) - length
        if dropped <= len(self._checkpoints):
            restore_matcher = self._checkpoints[-dropped]
            restore_matcher()
            del self.tokens[-dropped:], self._checkpoints[-dropped:]
        else:  # An earlier document's matcher has raised, so `follow` must replay all the tokens.
            self.tokens = []
            self._start_document()


class Rows:
    """The rows of one `generate` call."""

    def __init__(self, new_matcher: Callable[[], Matcher], count: int) -> None:
        self.rows = [Row(new_matcher) for _ in range(count)]

    def follow(self, outputs: list[list[int]]) -> bool:
        """Follows the next step. Returns False, and does nothing, if it belongs to another call.

        In a step of this call, each output is a prefix of some row's tokens, plus one token.
        """
        rows = self.rows
        for row, output in zip(rows, outputs, strict=True):
            parent = output[:-1]
            if not any(each.tokens[: len(parent)] == parent for each in (row, *rows)):
                return False
        for row, output in zip(rows, outputs, strict=True):
            row.follow(output)
        return True

    def allowed(self, width: int) -> NDArray[np.bool_]:
        """The masks, as [rows, width]. Logits may be padded, or lack the last few tokens."""
        allowed = np.zeros((len(self.rows), width), np.bool_)
        for index, row in enumerate(self.rows):
            mask = row.allowed()[:width]
            allowed[index, : len(mask)] = mask
        return allowed


def common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
