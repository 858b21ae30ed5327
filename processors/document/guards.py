"""Enforces what no grammar can say: unique items, unique keys, any `multipleOf`, bounded depth.

A token is masked if the walker rejects it, or if every way on from it is rejected. Only a few
tokens can be such at any step, so most of this module is about not asking.
"""

from collections.abc import Iterator

from processors.document.completion import Completer
from processors.document.walker import (
    AFTER,
    ATOM,
    COLON,
    KEY,
    STRING,
    Level,
    Position,
    canonical_start,
    in_escape,
)
from processors.regex.terms import MANY
from processors.schema.grammar import Grammar
from processors.schema.layout import MAX_DEPTH
from processors.schema.strings import is_free_string
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

MAX_SWEEP = 4096  # allowed tokens that are all tried, where the grammar is known to be too wide
MAX_WORK = 10_000  # a step, in the completer's units
MAX_REMEMBERED = 4096  # verdicts, shared by all the rows of a constraint


class Guards:
    def __init__(self, grammar: Grammar, vocabulary: Vocabulary) -> None:
        self._graph, self._vocabulary = grammar.graph, vocabulary
        self._kinds = vocabulary.table(TokenKinds)
        self._completer = Completer(grammar)
        self._walker = self._completer.walker
        self._has_multiples = any(not node.scalars.lowerable for node in grammar.graph.nodes)
        self._has_reserved_keys = any(state.reserved for state in grammar.graph.states)
        self._verdicts: dict[Position, dict[int, tuple[bool, int]]] = {}

    @staticmethod
    def is_too_deep(position: Position | None) -> bool:
        return position is not None and position.level.depth > MAX_DEPTH

    def apply(self, position: Position, mask: Mask) -> None:
        level = position.level
        if self.is_too_deep(position) and (plan := self._completer.finish(position)):
            mask[:] = 0
            bitmask.allow(mask, self._vocabulary.prefixes(plan.text))
            return
        if suspects := self._suspects(position, mask):
            bitmask.forbid(mask, self._refused(position, suspects, mask))
        if level.parent is None and position.mode is ATOM and not self._walker.settle(position):
            bitmask.forbid(mask, self._vocabulary.end_tokens)

    def _refused(self, position: Position, suspects: list[int], mask: Mask) -> Iterator[int]:
        """Once the step's work is spent and one way on is known, the rest are refused untried."""
        if len(self._verdicts) > MAX_REMEMBERED:
            self._verdicts.clear()
        verdicts = self._verdicts.setdefault(position, {})
        work, has_way = 0, False
        for token in dict.fromkeys(suspects):
            if not bitmask.has(mask, token):
                continue
            is_fine = False
            if work <= MAX_WORK or not has_way:
                if token not in verdicts:
                    verdicts[token] = self._judge(position, token)
                is_fine, cost = verdicts[token]
                work, has_way = work + cost, has_way or is_fine
            if not is_fine:
                yield token

    def _suspects(self, position: Position, mask: Mask) -> list[int]:
        level, mode, text = position
        kinds = self._kinds
        if level.diverged and bitmask.count(mask) <= MAX_SWEEP:
            return bitmask.tokens_in(mask)
        suspects = kinds.two_keys + (kinds.two_items if level.members is not None else [])
        above: Level | None = level
        while above is not None:  # a token may hold a whole key or item, even of an outer level
            for string in (*above.open_keys, *above.members) if above.members else above.open_keys:
                suspects += kinds.holding.get(string, ())
            above = above.parent
        taken = list(level.open_keys) if mode is KEY else level.taken()
        sweep = None
        if mode is KEY or mode is STRING:
            if 92 in text and (taken or mode is KEY) and in_escape(text):
                sweep = kinds.quoting | kinds.hexadecimal
            elif taken:
                suspects += self._along(position, canonical_start(text), taken)
            if mode is KEY and self._has_reserved_keys:
                suspects += kinds.escaping
                sweep = kinds.quoting if sweep is None and 92 in text else sweep
            if level.cramped or level.diverged or (mode is KEY and level.rivals):
                sweep = kinds.quoting if sweep is None else sweep | kinds.quoting
        elif (
            taken or level.rivals or level.cramped or level.diverged or self._awaits_multiple(level)
        ):
            sweep = kinds.structural
            if mode is not ATOM and mode is not AFTER and not self._awaits_free_string(position):
                sweep = sweep | kinds.quoting
        return suspects if sweep is None else suspects + bitmask.tokens_in(mask & sweep)

    def _along(self, position: Position, start: bytes, taken: list[object]) -> list[int]:
        """The tokens that would carry a string towards one that is taken, or finish it."""
        rests = [s[len(start) :] for s in taken if isinstance(s, bytes) and s.startswith(start)]
        tokens = [token for rest in rests for token in self._vocabulary.extensions(rest)]
        if rests and not self._is_endless(position):
            tokens += [token for rest in rests for token in self._vocabulary.prefixes(rest)]
        return tokens + self._kinds.escaping if rests else tokens

    def _judge(self, position: Position, token: int) -> tuple[bool, int]:
        """Whether the token is permitted, and the work that it took to find out."""
        after = self._walker.walk(position, self._vocabulary.tokens[token])
        with self._completer.trying():
            is_fine = after is not None and self._completer.can_reach(after, self._is_safe)
        return is_fine, self._completer.work

    def _is_safe(self, position: Position) -> bool:
        """Whether the grammar alone is sure to find a way on from here."""
        level, mode, _ = position
        if level.diverged or mode is ATOM:
            return False
        if level.cramped and mode is not AFTER:
            return mode is STRING and self._has_room(position)
        if mode is KEY and not level.rivals:
            return not level.open_keys or self._has_room(position)
        if mode is STRING:
            return not level.taken() or self._has_room(position)
        if level.rivals:
            return mode is COLON and self._awaits_free_string(position)
        return mode is not AFTER or not level.cramped or not self._must_go_on(level)

    def _must_go_on(self, level: Level) -> bool:
        return not any(map(self._walker.can_close, level.threads))

    def _has_room(self, position: Position) -> bool:
        """Whether the string in progress can still become any of very many."""
        text = position.text.decode(errors="ignore")
        if self._is_endless(position):
            return True
        return any(term.after(text).volume >= MANY for term in self._walker.terms(position))

    def _is_endless(self, position: Position) -> bool:
        return any(map(is_free_string, self._walker.terms(position)))

    def _awaits_free_string(self, position: Position) -> bool:
        awaits_value = position.mode is COLON or not position.level.is_object
        return awaits_value and not position.level.cramped and self._is_endless(position)

    def _awaits_multiple(self, level: Level) -> bool:
        nodes = self._graph.nodes
        return self._has_multiples and any(not nodes[n].scalars.lowerable for n, _ in level.slots)
