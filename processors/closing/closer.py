"""Narrows the masks so that the document can be finished with the tokens that are left.

There is always a plan: tokens that finish the document and fit. A token stays allowed if there is
such a plan after it too. A token that only adds something optional must also leave a reserve for
the values still owed, so that documents end at a value's boundary and numbers are not cut short.
"""

from codecs import utf_8_decode
from typing import NamedTuple

import numpy as np

from processors.checkpoint import Restore, checkpoint
from processors.closing.likeness import Kind, Likeness
from processors.document.completion import BYTES_IN_A_UNIT, NUMBER_RESERVE, Completer
from processors.document.walker import ATOM, KEY, STRING, Position, in_escape
from processors.errors import BudgetError, MatchError
from processors.regex.search import reach
from processors.regex.terms import MANY
from processors.schema.grammar import Grammar
from processors.schema.strings import has_free_content
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

MAX_RESERVE = 16  # tokens
MAX_TRIED = 256  # tokens a step. Beyond that, the rarer ones are masked untried.
UNFINISHED_CHARACTER = 11  # bytes: the rest of an escaped surrogate pair
STEPS_IN_A_TOKEN = 2  # choices that one token can make, as `},{"` does
REPEAT = 2  # tokens: a key or an item that would repeat another needs a character more
MAX_WORK = 1000  # a step, in the completer's units. Tokens that are untried by then are masked.


class _Owed(NamedTuple):
    tokens: list[int]
    reserve: int


class _Outcome(NamedTuple):
    tokens: list[int]  # that are alike
    owed: int  # after any of them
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
        self._answered: tuple[object, list[_Outcome]] = (None, [])

    @property
    def is_pressed(self) -> bool:
        return self._left - len(self._plan.tokens) < self._room

    def checkpoint(self) -> Restore:
        return checkpoint(self, self._completer.checkpoint())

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
        likeness = Likeness(self._completer.walker, self._grammar.graph, self._position)
        kept, leads = mask & kinds.ends, np.zeros_like(mask)
        if self._position.in_string:
            # Tokens that stay inside the string are too many to try, so they share a verdict.
            slack = self._left - 1 - len(plan.tokens) - min(plan.reserve, MAX_RESERVE)
            inside = mask & ~(kinds.quoting if in_escape(self._position.text) else kinds.closing)
            for rest in likeness.known:
                bitmask.allow(leads, self._vocabulary.prefixes(rest))
            if slack >= self._grammar.widest_step + UNFINISHED_CHARACTER:
                kept |= inside
            elif slack >= (risk := self._string_risk(bool(likeness.known))) + UNFINISHED_CHARACTER:
                kept |= inside & ~leads
            elif slack >= risk and _is_between_characters(self._position.text):
                kept |= mask & kinds.plain & ~leads
        for tokens, owed, reserve in self._outcomes(likeness, mask & ~kept, leads):
            adds_optional = owed >= len(plan.tokens)
            if owed + adds_optional * reserve < self._left:
                bitmask.allow(kept, tokens)
        # The syntax may insist on a longer spelling than the plan's. It gives way only if it must.
        if plan.tokens and (bitmask.has(mask, plan.tokens[0]) or not kept.any()):
            bitmask.allow(kept, plan.tokens[:1])
        self.narrowed |= bool((mask & ~kept).any())
        mask[:] = kept

    def _string_risk(self, may_be_known: bool) -> int:
        """The most that more characters can add to what is owed, but for those of a listed key."""
        level, mode, text = self._position
        graph = self._grammar.graph
        if len(level.threads) > 1 or len(level.slots) > 1:
            return self._grammar.widest_step
        terms = self._completer.walker.terms(self._position)
        risk = max((reach(term) for term in terms if not has_free_content(term)), default=0)
        if mode is KEY and (may_be_known or len(terms) > 1):  # it may become another member
            values = (edge.value for edge, _ in graph.options(level.threads[0][1]).open)
            costliest = max((graph.node_costs[value] for value in values), default=0)
            risk += len(text) + len(b'": , ') + int(costliest) + NUMBER_RESERVE
        return risk + REPEAT * bool(level.open_keys or level.members)

    def _outcomes(self, likeness: Likeness, untried: Mask, leads: Mask) -> list[_Outcome]:
        """Tries one token of each kind, the commonest first, until the step's work is spent."""
        position, texts, completer = self._position, self._vocabulary.tokens, self._completer
        question = (likeness.facts, untried.tobytes())
        if question == self._answered[0]:  # as all through free text
            return self._answered[1]
        groups: dict[Kind | int, list[int]] = {}
        for token in self._worth_trying(untried, leads):
            groups.setdefault(likeness.of(texts[token]) or token, []).append(token)
        outcomes: list[_Outcome] = []
        sizes: dict[bytes, int] = {}
        with completer.trying():
            for kind, (first, *others) in groups.items():
                if completer.work > MAX_WORK:
                    return outcomes
                after = completer.walker.walk(position, texts[first])
                if not after or not (plan := completer.finish(after)):
                    continue
                if (ending := plan.text) not in sizes:
                    sizes[ending] = len(self._vocabulary.spell(ending))
                    completer.work += len(ending) // BYTES_IN_A_UNIT
                owed = sizes[ending]
                reserve = 0 if self._is_choice(after) else min(plan.reserve, MAX_RESERVE)
                outcomes.append(_Outcome([first], owed, reserve))
                if isinstance(kind, Kind):
                    outcomes.append(_Outcome(others, owed + REPEAT * kind.may_repeat, reserve))
        self._answered = (question, outcomes)
        return outcomes

    def _worth_trying(self, untried: Mask, leads: Mask) -> list[int]:
        if bitmask.count(untried) <= MAX_TRIED:
            return bitmask.tokens_in(untried)
        likely = untried & (self._kinds.single_bytes | self._kinds.quoting | leads)
        return sorted(
            bitmask.tokens_in(likely) + bitmask.first_tokens(untried & ~likely, MAX_TRIED)
        )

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


def _is_between_characters(text: bytes) -> bool:
    tail = text[-4:].lstrip(bytes(range(0x80, 0xC0)))
    return not in_escape(text) and utf_8_decode(tail, "strict", False)[1] == len(tail)
