"""Narrows the masks so that the document can be finished with the tokens that are left.

This is the library's way to close, because the library cannot take tokens back. The server can,
and uses `truncation_repair.py`.

The masker always has a *plan*: tokens that finish the document and fit the budget. The plan's
length is what the document *owes*. A token stays allowed if there is such a plan after it too. A
token that only adds something optional must also leave a *reserve* of tokens for the values that
are still required, so that documents end at a value's boundary and numbers are not cut short.

Take `{"text": "A tall`, where an integer `floors` is required. The plan is `", "floors": 0}`. More
words are allowed for as long as that plan fits, with a reserve for the number. After that, only
tokens that end the string are allowed, and the model can spend the reserve on `1300`.

While the end of the budget is far away, no plan is computed. An upper bound on its length will do.
"""

from typing import NamedTuple

import numpy as np

from processors.checkpoint import Restore
from processors.document.endings import Ending, EndingSearch
from processors.document.incremental_parser import IncrementalParser
from processors.document.moves import NUMBER_RESERVE_TOKENS
from processors.document.parse_state import IN_ATOM, IN_KEY, IN_STRING, ParseState
from processors.document.token_groups import TokenGrouper
from processors.errors import BudgetError, MatchError
from processors.regex.search import max_completion_length
from processors.regex.terms import CARDINALITY_CAP
from processors.schema.grammar import Grammar
from processors.schema.scalars.strings import has_free_content
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

MAX_RESERVE_TOKENS = 16
# These two limit the work of one step. A token that has not been tried within them is masked.
MAX_TRIED_TOKENS = 256
MAX_FUEL_PER_STEP = 1000
TOKENIZED_BYTES_PER_FUEL = 200
UNFINISHED_CHARACTER_BYTES = 11  # The longest case is the rest of an escaped surrogate pair.
# A token makes a *choice* for each member, item or value that it begins, so `,"` makes two. Tokens
# that make more than this are checked even while the end of the budget is far away.
TYPICAL_CHOICES_PER_TOKEN = 2
# A key or an item that would repeat an earlier one needs another character, which may take this.
REPEAT_ALLOWANCE_TOKENS = 2


class _TokenPlan(NamedTuple):
    """The tokens of an ending, and the reserve for the values that it fills in."""

    tokens: list[int]
    reserve_tokens: int


class _GroupCost(NamedTuple):
    """What the document would owe after any one of a group of similar tokens."""

    tokens: list[int]
    owed_tokens: int
    reserve_tokens: int


def safety_margin_tokens(grammar: Grammar) -> int:
    """The budget rules out no text while this many tokens are left beyond the shortest ending."""
    return MAX_RESERVE_TOKENS + max_ending_growth(grammar, TYPICAL_CHOICES_PER_TOKEN) + 1


def max_ending_growth(grammar: Grammar, choices: int) -> int:
    """The most that a token which makes so many choices can add to the shortest ending.

    The result counts bytes. It is a bound on tokens as well, since a token has at least one byte.
    """
    return choices * grammar.max_step_bytes + UNFINISHED_CHARACTER_BYTES


class BudgetMasker:
    """Keeps one document's plan, and removes from each mask the tokens that would overspend."""

    def __init__(
        self, parser: IncrementalParser, vocabulary: Vocabulary, budget: int, shortest: Ending
    ) -> None:
        """Raises BudgetError if the `shortest` document does not fit the budget."""
        self._parser, self._grammar, self._vocabulary = parser, parser.grammar, vocabulary
        self._kinds = vocabulary.cached(TokenKinds)
        self._margin_tokens = safety_margin_tokens(parser.grammar)
        plan = _TokenPlan(vocabulary.tokenize_shortest(shortest.text), shortest.reserve)
        if len(plan.tokens) > budget:
            raise BudgetError(len(plan.tokens))
        # The attributes below change with the document, so `checkpoint` must save each of them.
        self.has_narrowed = False
        self._tokens_left = budget
        self._position = parser.start
        self._plan = plan  # It is up to date only while `is_near_budget`.
        self._max_owed_tokens = len(plan.tokens)
        # The ending from each position along the latest plan. Searches stop when they reach one.
        self._known_endings = {step.start: step for step in shortest.steps()}
        # The inputs and the result of the latest call of `_group_costs`.
        self._cached_costs: tuple[object, list[_GroupCost]] = (None, [])

    @property
    def is_near_budget(self) -> bool:
        """Whether so few tokens are left that the next one must be checked against the plan."""
        return self._tokens_left - self._max_owed_tokens < self._margin_tokens

    def checkpoint(self) -> Restore:
        has_narrowed, tokens_left, position = self.has_narrowed, self._tokens_left, self._position
        plan, max_owed_tokens = self._plan, self._max_owed_tokens
        known_endings, cached_costs = self._known_endings, self._cached_costs

        def restore() -> None:
            self.has_narrowed = has_narrowed
            self._tokens_left, self._position = tokens_left, position
            self._plan, self._max_owed_tokens = plan, max_owed_tokens
            self._known_endings, self._cached_costs = known_endings, cached_costs

        return restore

    def advance(self, position: ParseState, token: int) -> None:
        """Counts a token that has led to `position`. Raises MatchError if no ending fits now."""
        self._tokens_left -= 1
        self._position = position
        choices = max(self._kinds.choice_counts[token], TYPICAL_CHOICES_PER_TOKEN)
        self._max_owed_tokens += max_ending_growth(self._grammar, choices)
        if not self.is_near_budget:
            self._plan = _TokenPlan([], 0)
            return
        fresh = self._search_for_plan()
        plans = [fresh] if fresh else []
        if self._plan.tokens[:1] == [token]:  # The rest of the old plan may be shorter.
            plans.append(_TokenPlan(self._plan.tokens[1:], fresh.reserve_tokens if fresh else 0))
        self._plan = min(plans, key=lambda plan: len(plan.tokens), default=_TokenPlan([], 0))
        self._max_owed_tokens = len(self._plan.tokens)
        if self._max_owed_tokens > self._tokens_left:
            raise MatchError(f"after token {token} the document cannot end within the budget")

    def apply(self, mask: Mask) -> None:
        """Removes from `mask`, in place, the tokens that the budget cannot afford."""
        if self.is_near_budget:
            self._narrow_near_budget(mask)
        else:
            self._check_multi_choice_tokens(mask)

    def _check_multi_choice_tokens(self, mask: Mask) -> None:
        """Checks only tokens such as `[[[[`, which can use up the whole safety margin at once."""
        kinds, spare_tokens = self._kinds, self._tokens_left - self._max_owed_tokens - 1
        bytes_per_choice = max(self._grammar.max_step_bytes, 1)
        affordable_choices = (spare_tokens - UNFINISHED_CHARACTER_BYTES) // bytes_per_choice
        if affordable_choices >= len(kinds.with_more_choices_than):
            return
        risky = mask & kinds.with_more_choices_than[affordable_choices]
        if self._position.in_string:
            risky &= kinds.with_quote
        if risky.any():
            costs = self._group_costs(risky, np.zeros_like(mask))
            mask &= ~risky
            for cost in costs:
                if cost.owed_tokens < self._tokens_left:
                    bitmask.allow(mask, cost.tokens)

    def _narrow_near_budget(self, mask: Mask) -> None:
        plan, toward_known = self._plan, self._tokens_toward_known_text()
        kept = mask & self._kinds.ends
        if self._position.in_string:
            kept |= mask & self._affordable_string_content(toward_known)
        for cost in self._group_costs(mask & ~kept, toward_known):
            needed_tokens = cost.owed_tokens
            if cost.owed_tokens >= len(plan.tokens):  # These tokens add only something optional.
                needed_tokens += cost.reserve_tokens
            if needed_tokens < self._tokens_left:
                bitmask.allow(kept, cost.tokens)
        # The grammar's mask may lack the plan's next token, because it insists on another
        # tokenization. We overrule that mask only if no other token is left.
        if plan.tokens and (bitmask.has(mask, plan.tokens[0]) or not kept.any()):
            bitmask.allow(kept, plan.tokens[:1])
        if (mask & ~kept).any():
            self.has_narrowed = True
        mask[:] = kept

    def _tokens_toward_known_text(self) -> Mask:
        """The tokens that keep a string on its way to a key of the schema, or to an earlier text.

        Completing such a text changes the ending, so these tokens are tried one by one.
        """
        position, vocabulary = self._position, self._vocabulary
        tokens = np.zeros(vocabulary.mask_words, np.uint32)
        if position.in_string and position.text:
            prefix = position.text + position.pending
            known_texts = self._parser.known_strings(position)
            bitmask.allow(tokens, known_texts.tokens_along(prefix, vocabulary.tokens_equal_to))
        return tokens

    def _affordable_string_content(self, toward_known: Mask) -> Mask:
        """The tokens that stay inside the string, and that fit even in the worst case.

        There are too many such tokens to try, so they are allowed a whole class at a time.
        """
        kinds, plan, position = self._kinds, self._plan, self._position
        reserve_tokens = min(plan.reserve_tokens, MAX_RESERVE_TOKENS)
        spare_tokens = self._tokens_left - 1 - len(plan.tokens) - reserve_tokens
        staying_inside = ~(kinds.with_quote if position.in_escape else kinds.closing_string)
        if spare_tokens >= max_ending_growth(self._grammar, choices=1):
            return staying_inside
        growth = self._max_growth_from_string_content()
        if spare_tokens >= growth + UNFINISHED_CHARACTER_BYTES:
            return staying_inside & ~toward_known
        if spare_tokens >= growth and not position.pending:
            return kinds.plain & ~toward_known
        return np.zeros_like(toward_known)

    def _max_growth_from_string_content(self) -> int:
        """The most that more characters can add to the ending, unless they spell a known text."""
        position, graph = self._position, self._grammar.graph
        frame, is_key = position.frame, position.mode is IN_KEY
        if len(frame.alternatives) > 1 or (len(frame.slots) > 1 and not is_key):
            return self._grammar.max_step_bytes
        terms = [slot.key if is_key else graph.nodes[slot.node].scalars for slot in frame.slots]
        growth = max(
            (max_completion_length(term) for term in terms if not has_free_content(term)), default=0
        )
        if is_key and (len(terms) > 1 or self._parser.known_strings(position).count(position.text)):
            # The key may become another than the planned one, which adds a whole member.
            costliest_value = max((graph.node_costs[slot.node] for slot in frame.slots), default=0)
            growth += (
                len(position.text) + len(b'": , ') + int(costliest_value) + NUMBER_RESERVE_TOKENS
            )
        if frame.unlisted_keys.size or frame.histories:
            growth += REPEAT_ALLOWANCE_TOKENS
        return growth

    def _group_costs(self, candidates: Mask, toward_known: Mask) -> list[_GroupCost]:
        """Groups similar candidates, and searches for an ending after one token of each group.

        The commonest tokens come first. A group is left out if it has no ending, or if the step's
        fuel is spent before its turn.
        """
        position, texts = self._position, self._vocabulary.tokens
        inputs = (position, candidates.tobytes(), self._known_endings.keys())
        cached_inputs, cached_costs = self._cached_costs
        if inputs == cached_inputs:  # Inside a free string, they are the same step after step.
            return cached_costs
        grouper = TokenGrouper(self._parser, position)
        search = EndingSearch(self._parser, MAX_FUEL_PER_STEP, self._known_endings)
        costs: list[_GroupCost] = []
        token_counts: dict[bytes, int] = {}  # by the text of an ending
        tokens_to_try = self._tokens_to_try(candidates, toward_known)
        for (first, *others), must_differ in grouper.groups(tokens_to_try, texts):
            if search.fuel_used > MAX_FUEL_PER_STEP:
                break
            after = self._parser.parse(position, texts[first])
            if not after or not (ending := search.ending(after)):
                continue
            if (text := ending.text) not in token_counts:
                token_counts[text] = len(self._vocabulary.tokenize_greedy(text))
                search.spend(len(text) / TOKENIZED_BYTES_PER_FUEL)
            owed = token_counts[text]
            others_owed = owed + REPEAT_ALLOWANCE_TOKENS if must_differ else owed
            # Keeping a reserve must not cut a number short, or sway the choice of an enum value.
            is_exempt = self._is_in_atom_or_enum(after)
            reserve = 0 if is_exempt else min(ending.reserve, MAX_RESERVE_TOKENS)
            costs.append(_GroupCost([first], owed, reserve))
            costs.append(_GroupCost(others, others_owed, reserve))
        self._cached_costs = (inputs, costs)
        return costs

    def _tokens_to_try(self, candidates: Mask, toward_known: Mask) -> list[int]:
        """All the candidates if they are few, and otherwise the essential and the commonest."""
        if bitmask.count(candidates) <= MAX_TRIED_TOKENS:
            return bitmask.tokens_in(candidates)
        essential = candidates & (self._kinds.single_bytes | self._kinds.with_quote | toward_known)
        commonest = bitmask.first_tokens(candidates & ~essential, MAX_TRIED_TOKENS)
        return sorted(bitmask.tokens_in(essential) + commonest)

    def _is_in_atom_or_enum(self, position: ParseState) -> bool:
        """Whether the position is inside a number, a literal or a string with few values."""
        nodes = self._grammar.graph.nodes
        return position.mode is IN_ATOM or (
            position.mode is IN_STRING
            and all(
                nodes[slot.node].scalars.cardinality < CARDINALITY_CAP
                for slot in position.frame.slots
            )
        )

    def _search_for_plan(self) -> _TokenPlan | None:
        ending = EndingSearch(self._parser, known=self._known_endings).ending(self._position)
        if ending is None:
            return None
        self._known_endings = {step.start: step for step in ending.steps()}
        return _TokenPlan(self._vocabulary.tokenize_greedy(ending.text), ending.reserve)
