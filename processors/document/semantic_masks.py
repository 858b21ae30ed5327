"""The *guards*, which mask what no grammar can say: repeats, any `multipleOf`, too much depth.

A token stays allowed only if the document is shown to have an ending after it. That takes a search
only for the few tokens that `dead_end_candidates.py` selects. docs/follower.md says why this is
sound.
"""

from functools import partial

import numpy as np

from processors.document.dead_end_candidates import DeadEndCandidates
from processors.document.endings import EndingSearch
from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import min_cardinality
from processors.document.parse_state import IN_ATOM, ParseState
from processors.document.plain_tokens import PlainTokens
from processors.document.safety import is_safe
from processors.document.token_groups import TokenGrouper
from processors.regex.terms import CARDINALITY_CAP, NOTHING
from processors.schema.layout import MAX_DEPTH
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

# A candidate that is still untried when a step reaches either of these limits is masked.
MAX_STEP_FUEL = 2000
MAX_STEP_CANDIDATES = 6000
MAX_CACHED_REFUSALS = 1024  # All the rows of a constraint share the cache.


class SemanticMasks:
    def __init__(self, parser: IncrementalParser, vocabulary: Vocabulary) -> None:
        self._parser, self._vocabulary = parser, vocabulary
        self._kinds = vocabulary.cached(TokenKinds)
        self._candidates = DeadEndCandidates(parser, vocabulary)
        self._is_safe = partial(is_safe, parser)
        self._refusals: dict[tuple[ParseState, int], Mask] = {}
        if not self._candidates.are_only_repeats:
            vocabulary.cached(PlainTokens)  # Build it now, so that no step has to wait for it.

    @staticmethod
    def is_too_deep(position: ParseState) -> bool:
        return position.frame.depth > MAX_DEPTH

    def apply(self, position: ParseState, mask: Mask) -> None:
        frame = position.frame
        if frame.depth > MAX_DEPTH:
            mask[:] = 0
            self._allow_ending(position, mask)
        elif self._candidates.are_only_repeats and not frame.diverged:
            if candidates := self._candidates.completing_repeats(position, mask):
                bitmask.forbid(mask, self._dead_ends(position, candidates))
        else:
            mask &= ~self._cached_refusals(position, mask)
            if not mask.any():  # The fuel ran out before any token was shown to have an ending.
                self._allow_ending(position, mask)

    def _allow_ending(self, position: ParseState, mask: Mask) -> None:
        """Allows the tokens that start one whole ending from this position."""
        if ending := EndingSearch(self._parser).ending(position):
            bitmask.allow(mask, self._vocabulary.prefixes(ending.text))

    def _cached_refusals(self, position: ParseState, mask: Mask) -> Mask:
        if position.frame.histories:  # A position inside a unique array seldom recurs.
            return self._compute_refusals(position, mask)
        key = position, hash(mask.tobytes())
        if (refused := self._refusals.get(key)) is None:
            if len(self._refusals) >= MAX_CACHED_REFUSALS:
                self._refusals.clear()
            refused = self._refusals[key] = self._compute_refusals(position, mask)
        return refused

    def _compute_refusals(self, position: ParseState, mask: Mask) -> Mask:
        kinds, frame = self._kinds, position.frame
        refused = np.zeros_like(mask)
        if not position.in_string:
            candidates = self._candidates.outside_string(position, mask)
            is_top_level_atom = position.mode is IN_ATOM and frame.parent is None
            if is_top_level_atom and not self._parser.finish_scalar(position):
                refused = kinds.ends.copy()
        elif self._candidates.content_is_harmless(position):
            candidates = bitmask.tokens_in(mask & kinds.with_quote)
        elif not frame.diverged and not frame.has_coupled_slots:
            candidates = bitmask.tokens_in(mask & kinds.with_quote)
            towards_known = self._candidates.towards_known_strings(position, mask)
            candidates = sorted({*candidates, *towards_known})
        else:
            refused, candidates = self._refuse_by_class(position, mask)
        bitmask.allow(refused, self._dead_ends(position, candidates))
        return refused

    def _refuse_by_class(self, position: ParseState, mask: Mask) -> tuple[Mask, list[int]]:
        """Tries one plain token of each class, in a string where any token may be a dead end.

        Returns the tokens that this refuses, and the candidates that must still be tried one by
        one.
        """
        size, with_quote = self._vocabulary.size, self._kinds.with_quote
        in_bulk = bitmask.unpack(mask & self._kinds.plain, size) & (not position.pending)
        in_bulk[self._candidates.towards_known_strings(position, mask)] = False
        is_refused = in_bulk.copy()
        search = EndingSearch(self._parser, MAX_STEP_FUEL)
        plain_tokens = self._vocabulary.cached(PlainTokens)
        classes = plain_tokens.group_by_derivatives(position.derivatives, in_bulk.nonzero()[0])
        for derivatives, tokens in classes.items():
            needs_own_trial = position.frame.has_coupled_slots and any(
                each is not NOTHING and min_cardinality(each) < CARDINALITY_CAP
                for each in derivatives
            )
            in_bulk[tokens] = not needs_own_trial
            is_kept = needs_own_trial or self._has_ending(search, position, tokens[0])
            is_refused[tokens] = not is_kept
        others = mask & ~bitmask.pack(in_bulk)
        candidates = bitmask.tokens_in(others & with_quote)  # These are tried first.
        candidates += bitmask.tokens_in(others & ~with_quote)
        return bitmask.pack(is_refused), candidates

    def _dead_ends(self, position: ParseState, candidates: list[int]) -> list[int]:
        texts, search = self._vocabulary.tokens, EndingSearch(self._parser, MAX_STEP_FUEL)
        dead = candidates[MAX_STEP_CANDIDATES:]
        grouper = TokenGrouper(self._parser, position)
        for tokens, _ in grouper.groups(candidates[:MAX_STEP_CANDIDATES], texts):
            if not self._has_ending(search, position, tokens[0]):
                dead += tokens
        return dead

    def _has_ending(self, search: EndingSearch, position: ParseState, token: int) -> bool:
        after = self._parser.parse(position, self._vocabulary.tokens[token])
        return after is not None and search.path_to(after, self._is_safe) is not None
