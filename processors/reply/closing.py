"""Ends a reply whose budget has run out, by going back to a place from which an ending fits.

Until then nothing is narrowed, so a reply that fits is the same as with closing off. Take
`{"a": [10, 20, 30], "total": 6` at the end of its budget. The number may be unfinished, so it goes.
Ending after `30` would leave the total no room, so we go back to `20`, write `], "total":`, and let
the model go on. If it runs out again it gets more room, and in the end the value is filled in.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil

from processors.closing.closer import MAX_RESERVE, USUAL_CHOICES, growth
from processors.closing.places import Outlook, outlook, places_in
from processors.document.endings import Ending, EndingSearch
from processors.document.position import IN_RAW_TEXT, IN_STRING, Position
from processors.matcher import Constraint
from processors.reply.matcher import ReplyMatcher
from processors.reply.steps import Revision
from processors.tokens.kinds import TokenKinds
from processors.tokens.vocabulary import Vocabulary

SHARES = (0.5, 1, 2)  # of the reserve that the model gets for the values still owed, try by try
WINDOW = 64  # tokens that may be given up to drop an unfinished item
_FAR = WINDOW + MAX_RESERVE * SHARES[-1]  # spare tokens, with which a place is never given up


@dataclass
class _Plan:
    text: bytes  # the whole ending
    size: int  # of the reply with it, in tokens
    outlook: Outlook
    harm: int


@dataclass
class _Place:
    """With no `constraint` it is between documents, and the reply can simply stop."""

    tokens: int  # before it
    partial: bytes = b""  # of the next token, also before it
    constraint: Constraint | None = None
    position: Position | None = None
    document: int = -1  # the number of tokens before that
    follows_a_call: bool = False


class Closing:
    def __init__(self, vocabulary: Vocabulary, budget: int) -> None:
        self._vocabulary, self._budget = vocabulary, budget
        self._places: list[_Place] = []  # the reply may yet go back to any of these
        self._plans: dict[int, _Plan | None] = {}  # by the id of a place
        self._known: dict[Constraint, dict[Position, Ending]] = {}  # along the last ending
        self._sure_spare = 0  # the latest place has at least so many tokens to spare
        self._shares = iter(SHARES)
        self._before: list[tuple[Constraint, Position, int]] = []

    @property
    def settled(self) -> int:
        """So many tokens will not be taken back."""
        return self._places[0].tokens if self._places else 0

    def follow(self, matcher: ReplyMatcher, tokens: list[int]) -> None:
        """At the start, and after each token."""
        for place in self._new_places(matcher, tokens):
            self._add(place)
        self.resume(matcher)

    def resume(self, matcher: ReplyMatcher) -> None:
        runs = matcher.documents_in_progress
        self._before = [(run.matcher.constraint, run.matcher.position, run.start) for run in runs]

    def forget_after(self, tokens: int, kept: int) -> None:
        self._keep([p for p in self._places if (p.tokens, len(p.partial)) <= (tokens, kept)])
        self._sure_spare = 0

    def revision(self, tokens: list[int]) -> Revision | None:
        """For a reply that has used up its budget. None if no ending fits."""
        for share in self._shares:
            place = self._best(share)
            if not place or not (plan := self._plan(place)):
                break
            if not plan.outlook.reserve:
                return self._revision(place, plan, plan.text)
            written = self._vocabulary.join(tokens[place.tokens :])
            if not written.startswith(
                place.partial + plan.outlook.lead
            ):  # or it would say it again
                return self._revision(place, plan, plan.outlook.lead)
        place = self._best(share=0)
        if not place or not (plan := self._plan(place)):
            return None
        return self._revision(place, plan, plan.text)

    @staticmethod
    def _revision(place: _Place, plan: _Plan, text: bytes) -> Revision:
        kept = len(place.partial)
        edits = [kept + end for end in plan.outlook.edits if end <= len(text)]
        return Revision(place.tokens, place.partial + text, edits, kept, text == plan.text)

    def _new_places(self, matcher: ReplyMatcher, tokens: list[int]) -> Iterator[_Place]:
        count, runs = len(tokens), matcher.documents_in_progress
        follows_a_call = bool(matcher.documents)
        going_on = {run.matcher.constraint for run in runs if run.start < count}
        for constraint, before, start in self._before:
            if constraint not in going_on:
                continue
            text = self._vocabulary.tokens[tokens[-1]]
            choices = max(self._kinds.choices[tokens[-1]], USUAL_CHOICES)
            self._sure_spare -= 1 + growth(constraint.grammar, choices)
            for size, position in places_in(constraint.walker, before, text):
                at = (count, b"") if size == len(text) else (count - 1, text[:size])
                yield _Place(*at, constraint, position, start, follows_a_call)
        if matcher.may_stop:
            yield _Place(count, follows_a_call=follows_a_call)
        for run in runs:
            if run.start == count:
                self._sure_spare, document = 0, run.matcher
                yield _Place(
                    count, b"", document.constraint, document.position, count, follows_a_call
                )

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
        constraint, position = place.constraint, place.position
        if constraint is None or position is None:
            return _Plan(b"", place.tokens, Outlook(b"", 0, 0, []), 0)
        walker, is_start = constraint.walker, place.tokens == place.document and not place.partial
        search = EndingSearch(walker, known=self._known.get(constraint, {}))
        ending = constraint.shortest_ending if is_start else search.ending(position)
        if ending is None:
            return None
        if position.mode in (IN_STRING, IN_RAW_TEXT) and not is_start and len(ending.move) > 1:
            return None  # it would need characters that the model never wrote
        self._known[constraint] = {step.start: step for step in ending.steps()}
        text, prospect = ending.text, outlook(walker, ending)
        size = place.tokens + len(self._vocabulary.tokenize_briefly(place.partial + text))
        return _Plan(text, size, prospect, prospect.harm + place.follows_a_call)

    @cached_property
    def _kinds(self) -> TokenKinds:
        return self._vocabulary.table(TokenKinds)
