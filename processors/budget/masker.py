"""Narrows the masks so that the document can be finished with the tokens that are left.

This is for a caller who cannot take tokens back. The server can: see `truncation_repair.py`.

There is always a plan: tokens that finish the document and fit. A token stays allowed if there is
such a plan after it too. A token that only adds something optional must also leave a reserve for
the values still owed, so that documents end at a value's boundary and numbers are not cut short.

While the end of the budget is far, the plan is not kept up to date: a bound on its length will do.
"""

from typing import NamedTuple

import numpy as np

from processors.checkpoint import Restore, checkpoint
from processors.document.endings import Ending, EndingSearch
from processors.document.incremental_parser import IncrementalParser
from processors.document.moves import NUMBER_RESERVE
from processors.document.parse_state import IN_ATOM, IN_KEY, IN_STRING, ParseState
from processors.document.token_groups import TokenGrouper
from processors.errors import BudgetError, MatchError
from processors.regex.search import reach
from processors.regex.terms import MANY
from processors.schema.grammar import Grammar
from processors.schema.scalars.strings import has_free_content
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

MAX_RESERVE = 16  # tokens
MAX_TRIED = 256  # tokens a step. Beyond that, the rarer ones are masked untried.
MAX_EFFORT = 1000  # a step. Tokens that are untried by then are masked.
BYTES_IN_A_UNIT = 200  # of effort, for an ending that is spelled in tokens
UNFINISHED_CHARACTER = 11  # bytes: the rest of an escaped surrogate pair
USUAL_CHOICES = 2  # that one token makes, as `,"` does. One that makes more is tried sooner.
REPEAT = 2  # tokens: a key or an item that would repeat another needs a character more


class _Plan(NamedTuple):
    tokens: list[int]
    reserve: int


class _Outcome(NamedTuple):
    tokens: list[int]  # that are alike
    owed: int  # after any of them
    reserve: int


def room(grammar: Grammar) -> int:
    """With this many tokens left beyond the shortest ending, closing rules out no text."""
    return MAX_RESERVE + growth(grammar, USUAL_CHOICES) + 1


def growth(grammar: Grammar, choices: int) -> int:
    """The most that a token of so many choices can add to what is owed."""
    return choices * grammar.widest_step + UNFINISHED_CHARACTER


class BudgetMasker:
    def __init__(
        self, walker: IncrementalParser, vocabulary: Vocabulary, budget: int, shortest: Ending
    ) -> None:
        self.narrowed = False
        self._walker, self._grammar, self._vocabulary = walker, walker.grammar, vocabulary
        self._kinds = vocabulary.table(TokenKinds)
        self._left, self._room = budget, room(walker.grammar)
        self._position = walker.start
        self._endings = {step.start: step for step in shortest.steps()}  # along the last plan
        plan = _Plan(vocabulary.tokenize_briefly(shortest.text), shortest.reserve)
        if len(plan.tokens) > budget:
            raise BudgetError(len(plan.tokens))
        self._plan = plan  # up to date whenever the budget presses
        self._most_owed = len(plan.tokens)
        self._answered: tuple[object, list[_Outcome]] = (None, [])

    @property
    def is_pressed(self) -> bool:
        return self._left - self._most_owed < self._room

    def checkpoint(self) -> Restore:
        return checkpoint(self)

    def advance(self, position: ParseState, token: int) -> None:
        self._left -= 1
        self._position = position
        self._most_owed += growth(self._grammar, max(self._kinds.choices[token], USUAL_CHOICES))
        was_planned = self._plan.tokens[:1] == [token]
        if not self.is_pressed:
            self._plan = _Plan([], 0)
            return
        fresh = self._new_plan()
        plans = [fresh] if fresh else []
        if was_planned:
            plans.append(_Plan(self._plan.tokens[1:], fresh.reserve if fresh else 0))
        self._plan = min(plans, key=lambda plan: len(plan.tokens), default=_Plan([], 0))
        self._most_owed = len(self._plan.tokens)
        if self._most_owed > self._left:
            raise MatchError(f"after token {token} the document cannot end within the budget")

    def apply(self, mask: Mask) -> None:
        if self.is_pressed:
            self._narrow(mask)
        else:
            self._forbid_leaps(mask)

    def _forbid_leaps(self, mask: Mask) -> None:
        """A token of many choices, such as `[[[[`, can cross the whole `room` at once."""
        kinds, slack = self._kinds, self._left - self._most_owed - 1
        affordable = (slack - UNFINISHED_CHARACTER) // max(self._grammar.widest_step, 1)
        if affordable >= len(kinds.choosing):
            return
        leaps = mask & kinds.choosing[affordable]
        if self._position.in_string:
            leaps &= kinds.quoting
        if leaps.any():
            outcomes = self._outcomes(leaps, np.zeros_like(mask))
            mask &= ~leaps
            for tokens, owed, _ in outcomes:
                bitmask.allow(mask, tokens if owed < self._left else ())

    def _narrow(self, mask: Mask) -> None:
        plan, leads = self._plan, self._leads()
        kept = mask & self._kinds.ends
        if self._position.in_string:
            kept |= mask & self._affordable_content(leads)
        for tokens, owed, reserve in self._outcomes(mask & ~kept, leads):
            adds_optional = owed >= len(plan.tokens)
            if owed + adds_optional * reserve < self._left:
                bitmask.allow(kept, tokens)
        # The syntax may insist on a longer spelling than the plan's. It gives way only if it must.
        if plan.tokens and (bitmask.has(mask, plan.tokens[0]) or not kept.any()):
            bitmask.allow(kept, plan.tokens[:1])
        self.narrowed |= bool((mask & ~kept).any())
        mask[:] = kept

    def _leads(self) -> Mask:
        """The tokens that keep a string on the way to a listed key, or to an earlier one."""
        position, vocabulary = self._position, self._vocabulary
        leads = np.zeros(vocabulary.words, np.uint32)
        if position.in_string and position.text:
            start = position.text + position.pending
            bitmask.allow(
                leads, self._walker.known(position).tokens_along(start, vocabulary.spelled)
            )
        return leads

    def _affordable_content(self, leads: Mask) -> Mask:
        """Tokens that stay inside a string are too many to try, so they share a verdict."""
        kinds, plan, position = self._kinds, self._plan, self._position
        slack = self._left - 1 - len(plan.tokens) - min(plan.reserve, MAX_RESERVE)
        inside = ~(kinds.quoting if position.in_escape else kinds.closing)
        if slack >= growth(self._grammar, 1):
            return inside
        risk = self._string_risk()
        if slack >= risk + UNFINISHED_CHARACTER:
            return inside & ~leads
        if slack >= risk and not position.pending:
            return kinds.plain & ~leads
        return np.zeros_like(leads)

    def _string_risk(self) -> int:
        """The most that more characters can add to what is owed, but for those of a listed key."""
        position, graph = self._position, self._grammar.graph
        frame, is_key = position.frame, position.mode is IN_KEY
        if len(frame.readings) > 1 or (len(frame.slots) > 1 and not is_key):
            return self._grammar.widest_step
        terms = [slot.key if is_key else graph.nodes[slot.node].scalars for slot in frame.slots]
        risk = max((reach(term) for term in terms if not has_free_content(term)), default=0)
        if is_key and (len(terms) > 1 or self._walker.known(position).count(position.text)):
            # It may become another member.
            costliest = max((graph.node_costs[slot.node] for slot in frame.slots), default=0)
            risk += len(position.text) + len(b'": , ') + int(costliest) + NUMBER_RESERVE
        return risk + REPEAT * bool(frame.keys.size or frame.histories)

    def _outcomes(self, untried: Mask, leads: Mask) -> list[_Outcome]:
        """Tries one token of each group, the commonest first, until the step's effort is spent."""
        position, texts = self._position, self._vocabulary.tokens
        question = (position, untried.tobytes(), self._endings.keys())
        if question == self._answered[0]:  # as all through free text
            return self._answered[1]
        grouper = TokenGrouper(self._walker, position)
        search = EndingSearch(self._walker, MAX_EFFORT, self._endings)
        outcomes: list[_Outcome] = []
        sizes: dict[bytes, int] = {}
        for (first, *others), must_differ in grouper.groups(self._to_try(untried, leads), texts):
            if search.effort > MAX_EFFORT:
                break
            after = self._walker.walk(position, texts[first])
            if not after or not (ending := search.ending(after)):
                continue
            if (text := ending.text) not in sizes:
                sizes[text] = len(self._vocabulary.spell(text))
                search.spend(len(text) / BYTES_IN_A_UNIT)
            reserve = 0 if self._is_choice(after) else min(ending.reserve, MAX_RESERVE)
            outcomes.append(_Outcome([first], sizes[text], reserve))
            outcomes.append(_Outcome(others, sizes[text] + REPEAT * must_differ, reserve))
        self._answered = (question, outcomes)
        return outcomes

    def _to_try(self, untried: Mask, leads: Mask) -> list[int]:
        if bitmask.count(untried) <= MAX_TRIED:
            return bitmask.tokens_in(untried)
        likely = untried & (self._kinds.single_bytes | self._kinds.quoting | leads)
        return sorted(
            bitmask.tokens_in(likely) + bitmask.first_tokens(untried & ~likely, MAX_TRIED)
        )

    def _is_choice(self, position: ParseState) -> bool:
        """Whether it is in a number, a literal or an enum, which a reserve must not cut or sway."""
        nodes = self._grammar.graph.nodes
        return position.mode is IN_ATOM or (
            position.mode is IN_STRING
            and all(nodes[slot.node].scalars.volume < MANY for slot in position.frame.slots)
        )

    def _new_plan(self) -> _Plan | None:
        ending = EndingSearch(self._walker, known=self._endings).ending(self._position)
        if ending is None:
            return None
        self._endings = {step.start: step for step in ending.steps()}
        return _Plan(self._vocabulary.spell(ending.text), ending.reserve)
