"""Enforces what no grammar can say: unique items, unique keys, any `multipleOf`, bounded depth.

A token stays allowed only if the document is shown to have an ending after it. Only the few
`suspects` need showing. docs/follower.md says why this is sound.
"""

from functools import partial

import numpy as np

from processors.document.dead_end_candidates import DeadEndCandidates
from processors.document.endings import EndingSearch
from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import variety
from processors.document.parse_state import IN_ATOM, ParseState
from processors.document.plain_tokens import PlainTokens
from processors.document.safety import is_safe
from processors.document.token_groups import TokenGrouper
from processors.regex.terms import MANY, NOTHING
from processors.schema.layout import MAX_DEPTH
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

MAX_EFFORT = 2000  # a step. Suspects that are untried by then are masked.
MAX_SUSPECTS = 6000  # a step, likewise
MAX_REMEMBERED = 1024  # steps' verdicts, shared by all the rows of a constraint


class SemanticMasks:
    def __init__(self, walker: IncrementalParser, vocabulary: Vocabulary) -> None:
        self._walker, self._vocabulary = walker, vocabulary
        self._kinds = vocabulary.table(TokenKinds)
        self._suspects = DeadEndCandidates(walker, vocabulary)
        self._is_safe = partial(is_safe, walker)
        self._refusals: dict[tuple[ParseState, int], Mask] = {}
        if not self._suspects.are_only_repeats:
            vocabulary.table(PlainTokens)  # now, and not while a batch waits

    @staticmethod
    def is_too_deep(position: ParseState) -> bool:
        return position.frame.depth > MAX_DEPTH

    def apply(self, position: ParseState, mask: Mask) -> None:
        frame = position.frame
        if frame.depth > MAX_DEPTH:
            mask[:] = 0
            self._allow_ending(position, mask)
        elif self._suspects.are_only_repeats and not frame.diverged:
            if suspects := self._suspects.repeats(position, mask):
                bitmask.forbid(mask, self._dead_ends(position, suspects))
        else:
            mask &= ~self._remembered_refusals(position, mask)
            if not mask.any():  # the effort ran out before any token was cleared
                self._allow_ending(position, mask)

    def _allow_ending(self, position: ParseState, mask: Mask) -> None:
        if ending := EndingSearch(self._walker).ending(position):
            bitmask.allow(mask, self._vocabulary.prefixes(ending.text))

    def _remembered_refusals(self, position: ParseState, mask: Mask) -> Mask:
        if position.frame.histories:  # such a position is seldom met again
            return self._refused(position, mask)
        key = position, hash(mask.tobytes())
        if (refused := self._refusals.get(key)) is None:
            if len(self._refusals) >= MAX_REMEMBERED:
                self._refusals.clear()
            refused = self._refusals[key] = self._refused(position, mask)
        return refused

    def _refused(self, position: ParseState, mask: Mask) -> Mask:
        kinds, frame = self._kinds, position.frame
        refused = np.zeros_like(mask)
        if not position.in_string:
            suspects = self._suspects.between_strings(position, mask)
            if position.mode is IN_ATOM and frame.parent is None:
                refused = refused if self._walker.settle(position) else kinds.ends.copy()
        elif self._suspects.content_is_harmless(position):
            suspects = bitmask.tokens_in(mask & kinds.quoting)
        elif not frame.diverged and not frame.entangled:
            suspects = bitmask.tokens_in(mask & kinds.quoting)
            suspects = sorted({*suspects, *self._suspects.leads(position, mask)})
        else:
            refused, suspects = self._judged_in_bulk(position, mask)
        bitmask.allow(refused, self._dead_ends(position, suspects))
        return refused

    def _judged_in_bulk(self, position: ParseState, mask: Mask) -> tuple[Mask, list[int]]:
        """Where any token in a string may be a dead end, plain ones are judged a class at a time.

        Returns those that are refused, and the suspects that remain.
        """
        size, quoting = self._vocabulary.size, self._kinds.quoting
        in_bulk = bitmask.unpack(mask & self._kinds.plain, size) & (not position.pending)
        in_bulk[self._suspects.leads(position, mask)] = False
        is_refused = in_bulk.copy()
        search = EndingSearch(self._walker, MAX_EFFORT)
        classes = self._vocabulary.table(PlainTokens).by_rests(position.rests, in_bulk.nonzero()[0])
        for rests, tokens in classes.items():
            is_scarce = position.frame.entangled and any(
                rest is not NOTHING and variety(rest) < MANY for rest in rests
            )
            in_bulk[tokens] = not is_scarce
            is_refused[tokens] = not (is_scarce or self._has_ending(search, position, tokens[0]))
        others = mask & ~bitmask.pack(in_bulk)
        suspects = bitmask.tokens_in(others & quoting) + bitmask.tokens_in(others & ~quoting)
        return bitmask.pack(is_refused), suspects

    def _dead_ends(self, position: ParseState, suspects: list[int]) -> list[int]:
        texts, search = self._vocabulary.tokens, EndingSearch(self._walker, MAX_EFFORT)
        dead = suspects[MAX_SUSPECTS:]
        grouper = TokenGrouper(self._walker, position)
        for tokens, _ in grouper.groups(suspects[:MAX_SUSPECTS], texts):
            if not self._has_ending(search, position, tokens[0]):
                dead += tokens
        return dead

    def _has_ending(self, search: EndingSearch, position: ParseState, token: int) -> bool:
        after = self._walker.walk(position, self._vocabulary.tokens[token])
        return after is not None and search.way_to(after, self._is_safe) is not None
