"""Ends a reply whose budget has run out, by going back to a place from which an ending fits.

Until then nothing is narrowed, so a reply that fits is the same as with closing off. Take
`{"a": [10, 20, 30], "total": 6` at the end of its budget. The number may be unfinished, so it goes.
Ending after `30` would leave the total no room, so we go back to `20`, write `], "total":`, and let
the model go on. If it runs out again it gets more room, and in the end the value is filled in.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from math import ceil

from processors.budget.cut_points import CutPoint, RepairEstimate, outlook
from processors.budget.masker import MAX_RESERVE, USUAL_CHOICES, growth
from processors.document.endings import BYTES_IN_A_UNIT, Ending, EndingSearch
from processors.document.parse_state import IN_RAW_TEXT, IN_STRING, ParseState
from processors.matcher import Constraint
from processors.notation.lexicon import token_bytes
from processors.reply.backtrack import Backtrack
from processors.reply.matcher import ReplyMatcher
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

SHARES = (0.5, 1, 2)  # of the reserve that the model gets for the values still owed, try by try
WINDOW = 64  # tokens that may be given up to drop an unfinished item
_FAR = WINDOW + MAX_RESERVE * SHARES[-1]  # spare tokens, with which a place is never given up
# A plan costs as much as its ending is long, so one for each token could cost the square of the
# reply's length. A reply earns effort with each token, and passes over places while it has none.
FIRST_EFFORT = 10_000
EFFORT_PER_TOKEN = 50
KNOWN_STEPS_IN_A_UNIT = 4  # of effort, for the moves of an ending that needed no search


@dataclass
class _Plan:
    json: bytes  # the whole ending
    size: int  # of the reply with it, in tokens
    outlook: RepairEstimate
    harm: int


@dataclass
class _Place:
    """With no `constraint` it is between documents, and the reply can simply stop."""

    tokens: int  # before it
    partial: bytes = b""  # of the next token, also before it
    constraint: Constraint | None = None
    within: CutPoint | None = None
    document: int = -1  # the number of tokens before that
    follows_a_call: bool = False

    @property
    def is_start(self) -> bool:
        """Whether it is before the first byte of its document."""
        return self.tokens == self.document and not self.partial


class TruncationRepair:
    def __init__(self, vocabulary: Vocabulary, budget: int) -> None:
        self._vocabulary, self._budget = vocabulary, budget
        self._places: list[_Place] = []  # the reply may yet go back to any of these
        self._plans: dict[int, _Plan | None] = {}  # by the id of a place
        self._known: dict[Constraint, dict[ParseState, Ending]] = {}  # along the last ending
        self._sure_spare = 0  # the latest place has at least so many tokens to spare
        self._shares = list(SHARES)  # that are yet to be tried
        self._effort_left: float = FIRST_EFFORT
        self._before: list[tuple[Constraint, CutPoint, int]] = []

    @property
    def settled(self) -> int:
        """So many tokens will not be taken back."""
        return self._places[0].tokens if self._places else 0

    def fork(self) -> "TruncationRepair":
        twin = copy(self)
        twin._places, twin._plans = self._places.copy(), self._plans.copy()
        twin._known, twin._shares = self._known.copy(), self._shares.copy()
        return twin

    def follow(self, matcher: ReplyMatcher, tokens: list[int]) -> None:
        """At the start, and after each token."""
        self._effort_left += EFFORT_PER_TOKEN
        for place in self._new_places(matcher, tokens):
            is_free = place.constraint is None or self._sure_spare > _FAR
            if is_free or place.is_start or self._effort_left > 0:
                self._add(place)
        self.resume(matcher)

    def resume(self, matcher: ReplyMatcher) -> None:
        runs = matcher.documents_in_progress
        self._before = [(run.matcher.constraint, run.matcher.place, run.start) for run in runs]

    def forget_after(self, tokens: int, kept: int) -> None:
        self._keep([p for p in self._places if (p.tokens, len(p.partial)) <= (tokens, kept)])
        self._sure_spare = 0

    def revision(self, tokens: list[int]) -> Backtrack | None:
        """For a reply that has used up its budget. None if no ending fits."""
        while self._shares:
            place = self._best(self._shares.pop(0))
            if not place or not (plan := self._plan(place)):
                break
            if not plan.outlook.reserve:
                return self._revision(place, plan, plan.json)
            revision = self._revision(place, plan, plan.outlook.lead)
            written = b"".join(token_bytes(self._vocabulary, t) for t in tokens[place.tokens :])
            if not written.startswith(revision.text):  # or it would say it again
                return revision
        place = self._best(share=0)
        if not place or not (plan := self._plan(place)):
            return None
        return self._revision(place, plan, plan.json)

    @staticmethod
    def _revision(place: _Place, plan: _Plan, json: bytes) -> Backtrack:
        constraint, within, is_final = place.constraint, place.within, json == plan.json
        if constraint is None or within is None:
            return Backtrack(place.tokens, b"", 0, [], place.tokens, is_final=True)
        text = place.partial + constraint.written(within, json, is_final)
        edits = [within.size + end for end in plan.outlook.edits if end <= len(json)]
        return Backtrack(
            place.tokens, text, within.size, edits, place.document, len(place.partial), is_final
        )

    def _new_places(self, matcher: ReplyMatcher, tokens: list[int]) -> Iterator[_Place]:
        count, runs = len(tokens), matcher.documents_in_progress
        follows_a_call = bool(matcher.documents)
        going_on = {run.matcher.constraint for run in runs if run.start < count}
        for constraint, before, start in self._before:
            if constraint not in going_on:
                continue
            text = token_bytes(self._vocabulary, tokens[-1])
            choices = max(self._kinds.choices[tokens[-1]], USUAL_CHOICES)
            self._sure_spare -= 1 + growth(constraint.grammar, choices)
            for size, within in constraint.places_in(before, tokens[-1]):
                at = (count, b"") if size == len(text) else (count - 1, text[:size])
                yield _Place(*at, constraint, within, start, follows_a_call)
        # Where prose needs a marker of its own, the reply can stop before an optional call as well.
        starts_here = any(run.start == count for run in runs)
        if matcher.may_stop or (starts_here and matcher.progress.completeness == "open"):
            yield _Place(count, follows_a_call=follows_a_call)
        for run in runs:
            if run.start == count:
                self._sure_spare, document = 0, run.matcher
                yield _Place(count, b"", document.constraint, document.place, count, follows_a_call)

    def _add(self, place: _Place) -> None:
        """Then gives up the places that can no longer be the best."""
        if place.constraint is None or self._sure_spare > _FAR:
            self._keep([place])
        elif plan := self._plan(place):
            self._sure_spare = self._budget - plan.size
            if self._sure_spare > _FAR:
                self._keep([place])
            elif self._sure_spare >= 0:
                self._places.append(place)
                if self._fits(plan, SHARES[-1]) and self._best(SHARES[-1]) is place:
                    self._keep([place])
            else:
                del self._plans[id(place)]
        else:
            del self._plans[id(place)]

    def _keep(self, places: list[_Place]) -> None:
        self._places = places
        self._plans = {id(p): self._plans[id(p)] for p in places if id(p) in self._plans}

    def _best(self, share: float) -> _Place | None:
        """The last place that fits, unless an earlier one drops what it would have to invent."""
        best: tuple[_Place, _Plan] | None = None
        for place in self._places:
            plan = self._plan(place)
            if not plan or not self._fits(plan, share):
                continue
            if best and best[1].harm < plan.harm:
                rival = best[0]
                if rival.document == place.document or (
                    rival.follows_a_call and rival.document < 0
                ):
                    continue
            best = place, plan
        return best[0] if best else None

    def _fits(self, plan: _Plan, share: float) -> bool:
        return plan.size + ceil(min(plan.outlook.reserve, MAX_RESERVE) * share) <= self._budget

    def _plan(self, place: _Place) -> _Plan | None:
        if id(place) not in self._plans:
            self._plans[id(place)] = self._new_plan(place)
        return self._plans[id(place)]

    def _new_plan(self, place: _Place) -> _Plan | None:
        constraint, within = place.constraint, place.within
        if constraint is None or within is None:
            return _Plan(b"", place.tokens, RepairEstimate(b"", 0, 0, []), 0)
        walker, is_start = constraint.walker, place.is_start
        position = within.position
        search = EndingSearch(walker, known=self._known.get(constraint, {}))
        ending = constraint.shortest_ending if is_start else search.ending(position)
        self._effort_left -= search.effort
        if ending is None:
            return None
        if position.mode in (IN_STRING, IN_RAW_TEXT) and not is_start and len(ending.move) > 1:
            return None  # it would need characters that the model never wrote
        self._known[constraint] = {step.start: step for step in ending.steps()}
        json, prospect = ending.text, outlook(walker, ending)
        steps = len(self._known[constraint])
        self._effort_left -= steps / KNOWN_STEPS_IN_A_UNIT + len(json) / BYTES_IN_A_UNIT
        text = place.partial + constraint.written(within, json)
        size = place.tokens + len(constraint.tokens_of(text))
        return _Plan(json, size, prospect, prospect.harm + place.follows_a_call)

    @cached_property
    def _kinds(self) -> TokenKinds:
        return self._vocabulary.table(TokenKinds)
