"""Narrows the masks so that the document can be finished with the tokens that are left.

There is always a plan: tokens that finish the document and fit. A token stays allowed if there is
such a plan after it too. A token that only adds something optional must also leave a reserve for
the values still owed, so that documents end at a value's boundary and numbers are not cut short.
"""

from codecs import utf_8_decode
from typing import NamedTuple

from processors import bitmask
from processors.bitmask import Mask
from processors.completion import Completer
from processors.errors import BudgetError, MatchError
from processors.grammar import Grammar
from processors.regex.search import reach
from processors.regex.terms import MANY
from processors.schema.strings import has_free_content, is_free_string
from processors.token_kinds import TokenKinds
from processors.vocabulary import Vocabulary
from processors.walker import ATOM, KEY, STRING, Position, in_escape

MAX_RESERVE = 16  # tokens
MAX_TRIED = 256  # tokens a step. Beyond that, the rarer ones are masked untried.
UNFINISHED_CHARACTER = 11  # bytes: the rest of an escaped surrogate pair
STEPS_IN_A_TOKEN = 2  # choices that one token can make, as `},{"` does
_ANY_FREE_TEXT = b'"\\t\\t'  # stands for them all. No earlier key starts so: those have no escapes


class _Owed(NamedTuple):
    tokens: list[int]
    reserve: int


def room(grammar: Grammar) -> int:
    """With this many tokens left beyond the shortest ending, closing changes nothing."""
    return MAX_RESERVE + STEPS_IN_A_TOKEN * grammar.widest_step + UNFINISHED_CHARACTER + 1


class Closer:
    def __init__(self, grammar: Grammar, vocabulary: Vocabulary, budget: int) -> None:
        self.narrowed = False
        self._grammar, self._vocabulary = grammar, vocabulary
        self._kinds = vocabulary.table(TokenKinds)
        self._completer = Completer(grammar)
        self._left, self._room = budget, room(grammar)
        self._position = self._completer.walker.start
        owed = self._owed(self._position)
        if owed is None or len(owed.tokens) > budget:
            raise BudgetError(len(owed.tokens) if owed else budget + 1)
        self._plan = owed
        self._tried_at: object = None
        self._tried: dict[bytes, tuple[_Owed | None, bool]] = {}

    @property
    def is_pressed(self) -> bool:
        return self._left - len(self._plan.tokens) < self._room

    def advance(self, position: Position, token: int) -> None:
        self._left -= 1
        self._position = position
        fresh = self._owed(position)
        plans = [fresh] if fresh else []
        if self._plan.tokens[:1] == [token]:
            plans.append(_Owed(self._plan.tokens[1:], fresh.reserve if fresh else 0))
        self._plan = min(plans, key=lambda plan: len(plan.tokens), default=_Owed([], 0))
        if len(self._plan.tokens) > self._left:
            raise MatchError(f"after token {token} the document cannot end within the budget")

    def apply(self, mask: Mask) -> None:
        kinds, plan = self._kinds, self._plan
        kept = mask & kinds.ends
        untried = mask & ~kept
        is_free = _is_in_free_text(self._position, self._grammar)
        if self._position.in_string:
            # Tokens that stay inside the string are too many to try, so they share a verdict.
            slack = self._left - 1 - len(plan.tokens) - min(plan.reserve, MAX_RESERVE)
            risk = self._string_risk()
            if slack >= risk + UNFINISHED_CHARACTER:
                kept |= mask & ~kinds.quoting
            elif slack >= risk and _is_between_characters(self._position.text):
                kept |= mask & kinds.plain
            untried &= ~kept
            if is_free:
                untried &= kinds.quoting
        if bitmask.count(untried) > MAX_TRIED:
            likely = untried & (kinds.single_bytes | kinds.quoting)
            tried = bitmask.tokens_in(likely) + bitmask.tokens_in(untried & ~likely)[:MAX_TRIED]
        else:
            tried = bitmask.tokens_in(untried)
        bitmask.allow(kept, [t for t in tried if self._affords(t, is_free)] + plan.tokens[:1])
        self.narrowed |= bool((mask & ~kept).any())
        mask[:] = kept

    def _string_risk(self) -> int:
        """The most that more characters of the current string can add to what is owed."""
        level, mode, _ = self._position
        graph = self._grammar.graph
        if len(level.threads) > 1 or len(level.slots) > 1:
            return self._grammar.widest_step
        if mode is STRING:
            terms = [graph.nodes[level.slots[0][0]].scalars]
        else:
            options = graph.options(level.threads[0][1])
            terms = [edge.key for edge, _ in options.open if edge.key]
            if options.named or len(terms) > 1:
                return self._grammar.widest_step
        repeats = 2 if level.open_keys or level.members else 0  # a repeat needs a character more
        return repeats + (0 if has_free_content(terms[0]) else reach(terms[0]))

    def _affords(self, token: int, is_free: bool) -> bool:
        position, text = self._position, self._vocabulary.tokens[token]
        # What a token leaves owed does not depend on the free text before it, or in it.
        place = position.level if is_free else position
        if place is not self._tried_at:
            self._tried_at, self._tried = place, {}
        ending = text[text.index(b'"') :] if is_free and b"\\" not in text else text
        if ending not in self._tried:
            after = self._completer.walker.walk(position, text)
            if after and _is_in_free_text(after, self._grammar) and not _may_repeat(after):
                after = after._replace(text=_ANY_FREE_TEXT)
            self._tried[ending] = (
                after and self._owed(after),
                bool(after and self._is_choice(after)),
            )
        owed, is_choice = self._tried[ending]
        if not owed:
            return False
        is_optional = len(owed.tokens) >= len(self._plan.tokens) and not is_choice
        return len(owed.tokens) + is_optional * min(owed.reserve, MAX_RESERVE) < self._left

    def _is_choice(self, position: Position) -> bool:
        """Whether it is in a number, a literal or an enum, which a reserve must not cut or sway."""
        nodes = self._grammar.graph.nodes
        return position.mode is ATOM or (
            position.mode is STRING
            and all(nodes[node].scalars.volume < MANY for node, _ in position.level.slots)
        )

    def _owed(self, position: Position) -> _Owed | None:
        plan = self._completer.finish(position)
        return _Owed(self._vocabulary.spell(plan.text), plan.reserve) if plan else None


def _may_repeat(position: Position) -> bool:
    """Whether ending this free text at once might repeat an item or a key."""
    level, mode, text = position
    return bool(level.members) or (mode is KEY and b'\\"' not in text)


def _is_between_characters(text: bytes) -> bool:
    tail = text[-4:].lstrip(bytes(range(0x80, 0xC0)))
    return not in_escape(text) and utf_8_decode(tail, "strict", False)[1] == len(tail)


def _is_in_free_text(position: Position, grammar: Grammar) -> bool:
    """Whether it is in a string whose content has no bearing on what may follow."""
    level, mode, text = position
    if mode is STRING and len(level.slots) == 1:
        term = grammar.graph.nodes[level.slots[0][0]].scalars
        is_taken = any(isinstance(v, bytes) and v.startswith(text) for v in level.taken())
        return is_free_string(term) and not is_taken and _is_between_characters(text)
    if mode is not KEY or len(level.threads) > 1 or level.rivals:
        return False
    _, state, rounds = level.threads[0]
    named, unnamed, last = grammar.graph.options(state)
    return (
        len(unnamed) == 1
        and is_free_string(unnamed[0][0].key)
        and last.final
        and last.low <= rounds + 1
        and not any(name.startswith(text) for name in named)
        and not any(b"\\" in key for key in level.open_keys | last.reserved)
        and _is_between_characters(text)
    )
