"""The matcher that `Constraint.start(budget)` returns. Only the library uses it."""

from processors.base_constraint import BaseConstraint
from processors.budget.masker import BudgetMasker
from processors.checkpoint import Restore
from processors.document.json_state_source import JsonStateSource
from processors.document.parse_state import ParseState
from processors.masking.table import StateTable
from processors.masking.token_mask import MaskPool, TokenMask
from processors.matcher import JsonMatcher


class BudgetMatcher(JsonMatcher):
    """Narrows the shared masks, so that the document ends within a budget of tokens."""

    def __init__(
        self,
        constraint: BaseConstraint,
        table: StateTable[ParseState],
        source: JsonStateSource,
        budget: int,
    ) -> None:
        super().__init__(constraint, table, source)
        self._masker = BudgetMasker(
            constraint.parser, constraint.vocabulary, budget, constraint.shortest_ending
        )

    @property
    def closed_early(self) -> bool:
        """Whether the budget, as it ran low, has masked a token that the schema allows."""
        return self._masker.has_narrowed

    def mask(self) -> TokenMask:
        if self.state.is_over:
            return super().mask()
        pool = self._vocabulary.cached(MaskPool)
        bits = pool.bits_of(super().mask())
        self._masker.apply(bits)
        return pool.intern(bits)

    def forced(self) -> tuple[int, ...]:
        """Returns at most one token, because the budget may narrow any later mask."""
        if not (self._masker.is_near_budget or self.state.forced):
            return ()
        token = self.mask().only_token
        return () if token is None or token in self._vocabulary.end_tokens else (token,)

    def advance(self, token: int) -> None:
        if self._masker.is_near_budget and not self._masker.has_narrowed:
            self.mask()  # This sets `closed_early` even for a caller that never asks for masks.
        super().advance(token)
        if self.last_json:
            self._masker.advance(self.state.position, token)

    def checkpoint(self) -> Restore:
        restore_cursor, restore_masker = super().checkpoint(), self._masker.checkpoint()

        def restore() -> None:
            restore_cursor()
            restore_masker()

        return restore
