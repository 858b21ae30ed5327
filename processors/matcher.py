"""The matchers that follow one document token by token, and give the mask for each step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from processors.base_constraint import BaseConstraint
from processors.checkpoint import Restore
from processors.document.canonical_tokens import CanonicalTokenizationMask
from processors.document.cut_points import CutPoint
from processors.document.json_state_source import JsonStateSource
from processors.document.parse_state import ParseState
from processors.masking.cursor import Cursor, StateSource
from processors.masking.table import PositionT, StateTable
from processors.masking.token_mask import MaskPool, TokenMask
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.verbatim.copier import Copier, Copy


class Matcher(Cursor[Any]):
    """Follows one document token by token. `Constraint.start` makes one."""

    def __init__(
        self,
        constraint: BaseConstraint,
        table: StateTable[PositionT],
        source: StateSource[PositionT],
    ) -> None:
        super().__init__(table, source, constraint.new_backend, constraint.vocabulary)
        self.constraint = constraint

    @property
    def point(self) -> CutPoint:
        """The point in the document that the tokens so far have reached."""
        raise NotImplementedError

    @property
    def position(self) -> ParseState:
        return self.point.position

    @property
    def held(self) -> bytes:
        """JSON that later tokens could still change, and that ending the document here would add.

        Only a tool call in a model's own syntax has any.
        """
        return b""

    @property
    def is_whole(self) -> bool:
        """Whether the document may end here."""
        return self.state.is_whole

    @property
    def is_over(self) -> bool:
        """Whether the document must end here."""
        return self.state.is_over

    def allowed(self) -> NDArray[np.bool_]:
        """For each token id, whether that token may come next."""
        bits = self._vocabulary.cached(MaskPool).bits_of(self.mask())
        return bitmask.unpack(bits, self._vocabulary.size)

    def fill(self, mask: Mask) -> None:
        """Writes the allowed tokens into the caller's `mask`, as one bit for each token."""
        self.mask().write(mask)

    def forced(self) -> tuple[int, ...]:
        """The next tokens, as far as the masks are known to leave no choice."""
        return self.state.forced


class JsonMatcher(Matcher):
    """Follows a document that is written as it is, and not in a model's own call syntax."""

    @property
    def point(self) -> CutPoint:
        return CutPoint(self.state.position, self.size)


class VerbatimMatcher(JsonMatcher):
    """Narrows the shared masks, so that `x-verbatim` strings copy from one request's text.

    Its `table` must not mask non-canonical tokens. This matcher masks those itself, afterwards,
    because which of them can be spared depends on what the request's text has left.
    """

    def __init__(
        self,
        constraint: BaseConstraint,
        table: StateTable[ParseState],
        source: JsonStateSource,
        copier: Copier,
        canonical_mask: CanonicalTokenizationMask,
    ) -> None:
        super().__init__(constraint, table, source)
        self._copier, self._canonical_mask = copier, canonical_mask
        self._copy_in_progress: Copy | None = None

    def mask(self) -> TokenMask:
        shared, position = super().mask(), self.state.position
        if self.state.is_over:
            return shared
        mask = self._copier.narrowed(position, self._copy_in_progress, shared)
        if not self._canonical_mask.applies_at(position):
            return mask
        pool = self._vocabulary.cached(MaskPool)
        bits = pool.bits_of(mask)
        self._canonical_mask.apply(position, bits)
        return pool.intern(bits)

    def advance(self, token: int) -> None:
        before = self.state.position
        super().advance(token)
        self._copy_in_progress = self._copier.after(
            self._copy_in_progress, before, self.last_json, self.state.position
        )

    def checkpoint(self) -> Restore:
        restore_cursor, copy_in_progress = super().checkpoint(), self._copy_in_progress

        def restore() -> None:
            restore_cursor()
            self._copy_in_progress = copy_in_progress

        return restore
