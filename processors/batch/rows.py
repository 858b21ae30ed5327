"""One constrained request, as an engine's scheduler or worker follows it."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from processors.batch.params import ReplyParams
from processors.matcher import Constraint
from processors.reply.matcher import ReplyMatcher
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


class DraftRow(NamedTuple):
    """A row of logits under speculation, whose mask is already made."""

    mask: Mask
    end_tokens: tuple[int, ...]

    def fill(self, mask: Mask) -> None:
        mask[:] = self.mask

    def end(self, mask: Mask) -> None:
        bitmask.allow(mask, self.end_tokens)


class Row:
    """Never raises, for that would kill the engine. A failed row may only end."""

    def __init__(
        self, params: ReplyParams, lookup: Callable[[str], Constraint], vocabulary: Vocabulary
    ) -> None:
        self.params, self._lookup, self._vocabulary = params, lookup, vocabulary
        self.tokens: list[int] = []
        self._matcher: ReplyMatcher | None = None
        self._replay(params.output)

    @property
    def is_over(self) -> bool:
        """Whether the reply is complete, and only an end token could follow."""
        return self._matcher is not None and self._matcher.is_over

    def extend(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        if self._matcher:
            try:
                for token in tokens:
                    self._matcher.advance(token)
            except Exception as error:
                self._fail(error)

    def catch_up(self, output: Sequence[int]) -> None:
        """Follows `output`, the whole reply so far. Usually the row has seen most of it."""
        if list(output[: len(self.tokens)]) == self.tokens:
            self.extend(output[len(self.tokens) :])
        else:
            self._replay(output)

    def run_ahead(self, limit: int) -> None:
        """Follows the tokens that the masks would force one by one, up to `limit` tokens in all."""
        try:
            while self._matcher and len(self.tokens) < limit and (run := self._matcher.forced()):
                self.extend(run[: limit - len(self.tokens)])
        except Exception as error:
            self._fail(error)

    def fill(self, mask: Mask) -> None:
        if self._matcher:
            try:
                self._matcher.fill(mask)
                return
            except Exception as error:
                self._fail(error)
        self.end(mask)

    def end(self, mask: Mask) -> None:
        self._matcher = None
        mask[:] = 0
        bitmask.allow(mask, self._vocabulary.end_tokens)

    def with_drafts(self, drafts: Sequence[int]) -> list[DraftRow]:
        """The next mask, then the one after each draft token. The row itself stays where it is.

        They stop at a draft that is masked: it will be rejected, and the later rows go unused.
        """
        vocabulary = self._vocabulary
        masks = np.zeros((len(drafts) + 1, vocabulary.words), np.uint32)
        self.fill(masks[0])
        followed = 0
        if matcher := self._matcher:
            try:
                restore = matcher.checkpoint()
                for token in drafts:
                    if not (0 <= token < vocabulary.size and bitmask.has(masks[followed], token)):
                        break
                    followed += 1
                    matcher.advance(token)
                    matcher.fill(masks[followed])
                restore()
            except Exception:  # the reply ends only if that draft is accepted
                masks[followed] = 0
                self._replay(self.tokens)
        return [DraftRow(mask, vocabulary.end_tokens) for mask in masks[: followed + 1]]

    def _replay(self, tokens: Sequence[int]) -> None:
        structure = self.params.structure
        try:
            constraints = {key: self._lookup(key) for key in structure.keys}
            self._matcher = ReplyMatcher(structure, constraints, self._vocabulary)
        except Exception as error:
            self._fail(error)
        self.tokens = []
        self.extend(tokens)

    def _fail(self, error: Exception) -> None:
        logger.warning("Ending the reply %s: %s", self.params.name, type(error).__name__)
        self._matcher = None
