"""The state of the constrained requests in an engine worker."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from processors.matcher import Constraint
from processors.reply.matcher import ReplyMatcher
from processors.reply.script import Phase, Script
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

ARGUMENT = "strictserve"  # the key in vLLM's `extra_args`


class Order(NamedTuple):
    """What a request tells the processor. It travels as nested lists."""

    name: str  # the same for all segments of one reply
    script: Script
    budget: int | None  # to close within
    start: int  # where the reply starts in the token sequence
    given: list[int]  # the reply's first tokens, which have become part of the prompt

    @classmethod
    def read(cls, extra_args: dict[str, Any] | None) -> "Order | None":
        if not extra_args or ARGUMENT not in extra_args:
            return None
        name, (phases, first), budget, start, given = extra_args[ARGUMENT]
        return cls(
            name, Script(tuple(Phase(*p) for p in phases), tuple(first)), budget, start, given
        )


class Row:
    """Never raises: an exception in a processor would kill the engine. A failed row just ends."""

    def __init__(
        self, order: Order, lookup: Callable[[str], Constraint], vocabulary: Vocabulary
    ) -> None:
        self.order = order
        self.tokens: list[int] = []
        self._vocabulary = vocabulary
        self._matcher: ReplyMatcher | None = None
        try:
            constraints = {key: lookup(key) for key in order.script.keys}
            self._matcher = ReplyMatcher(order.script, constraints, vocabulary, order.budget)
        except Exception as error:
            self._fail(error)

    def extend(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        if self._matcher:
            try:
                for token in tokens:
                    self._matcher.advance(token)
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

    def _fail(self, error: Exception) -> None:
        logger.warning("Ending the reply %s: %s", self.order.name, type(error).__name__)
        self._matcher = None


class Rows:
    """Makes rows. A reply that comes back after a jump gets its old row, and replays nothing."""

    def __init__(
        self, lookup: Callable[[str], Constraint], vocabulary: Vocabulary, size: int
    ) -> None:
        self._lookup, self._vocabulary, self._size = lookup, vocabulary, size
        self._recent: OrderedDict[str, Row] = OrderedDict()

    def admit(self, order: Order) -> Row:
        row = self._recent.pop(order.name, None)
        if row is None or row.tokens != order.given[: len(row.tokens)]:
            row = Row(order, self._lookup, self._vocabulary)
        row.order = order
        row.extend(order.given[len(row.tokens) :])
        if order.given:
            self._recent[order.name] = row
            if len(self._recent) > self._size:
                self._recent.popitem(last=False)
        return row
