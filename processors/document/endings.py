"""Finds a short way to finish a document from a position.

The search is depth first and takes the cheapest move first. The graph's costs are exact, so it
only ever backs up where the walker refuses a repeat. docs/follower.md says why an ending exists.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from processors.document.incremental_parser import IncrementalParser
from processors.document.moves import Move, Moves
from processors.document.parse_state import AFTER_VALUE, ParseState
from processors.document.text_sets import NO_TEXTS

MAX_EFFORT = 100_000  # of a search for a whole document
BYTES_IN_A_UNIT = 24  # of effort, for text that is walked
MAX_DEAD_ENDS = 2000  # that one search may back out of


class Ending(NamedTuple):
    """A move from `start`, and the ending that follows it. The last one's move is the tail."""

    start: ParseState
    move: bytes
    reserve: int = 0  # the sum of its moves' reserves
    rest: "Ending | None" = None

    def steps(self) -> Iterator["Ending"]:
        ending: Ending | None = self
        while ending:
            yield ending
            ending = ending.rest

    @property
    def own_reserve(self) -> int:
        return self.reserve - self.rest.reserve if self.rest else 0

    @property
    def text(self) -> bytes:
        return b"".join([step.move for step in self.steps()])


Goal = Callable[[ParseState], Ending | None]


class EndingSearch:
    """One or more searches that share their findings and a limit on their effort.

    Nothing else is remembered, so the outcome is the same in every process.
    """

    def __init__(
        self,
        walker: IncrementalParser,
        limit: float = MAX_EFFORT,
        known: Mapping[ParseState, Ending] = {},
    ) -> None:
        self._limit = limit
        self.gave_up = False  # whether a search has failed that might have gone on
        self._walker, self._moves = walker, Moves(walker, is_limited=limit < MAX_EFFORT)
        self._known = dict(known)

    @property
    def effort(self) -> float:
        return self._moves.effort

    def spend(self, effort: float) -> None:
        self._moves.effort += effort

    def ending(self, position: ParseState) -> Ending | None:
        ending = self._search(position, self._known_ending)
        for step in ending.steps() if ending else ():
            size = len(self._known)
            self._known.setdefault(step.start, step)
            if len(self._known) == size:  # and so are all that follow
                break
        return ending

    def rivals(self, ending: Ending) -> Iterator[Ending]:
        """Endings from the same position, with another first move."""
        for move in self._moves.choices_at(ending.start):
            following = self._after(ending.start, move) if move.text != ending.move else None
            if following and (rest := self.ending(following)):
                yield Ending(ending.start, move.text, move.reserve + rest.reserve, rest)

    def way_to(self, position: ParseState, is_goal: Callable[[ParseState], bool]) -> bytes | None:
        """Text that leads to a goal. The end of the document must be one."""
        way = self._search(position, lambda each: Ending(each, b"") if is_goal(each) else None)
        return None if way is None else way.text

    def _known_ending(self, position: ParseState) -> Ending | None:
        if position.mode is AFTER_VALUE and position.frame.parent is None:
            return Ending(position, self._walker.grammar.tail[len(position.text) :])
        return self._known.get(position)

    def _search(self, start: ParseState, goal: Goal) -> Ending | None:
        if ending := goal(start):
            return ending
        stack = [(start, self._moves.at(start))]
        taken: list[Move] = []  # from each position on the stack to the next
        dead: set[ParseState] = set()
        dead_ends = 0
        while stack and self.effort <= self._limit and dead_ends <= MAX_DEAD_ENDS:
            position, moves = stack[-1]
            if (move := next(moves, None)) is None:
                dead.add(stack.pop()[0])
                del taken[-1:]
                continue
            following = self._after(position, move)
            if following is None or (dead and following in dead):
                dead_ends += 1
                continue
            taken.append(move)
            if ending := goal(following):
                for (position, _), move in zip(reversed(stack), reversed(taken), strict=True):
                    ending = Ending(position, move.text, move.reserve + ending.reserve, ending)
                return ending
            stack.append((following, self._moves.at(following)))
        self.gave_up |= bool(stack) or self._moves.left_some_out
        return None

    def _after(self, position: ParseState, move: Move) -> ParseState | None:
        self.spend(max(len(position.frame.readings), 1) + len(move.text) / BYTES_IN_A_UNIT)
        following = self._walker.walk(position, move.text)
        following = following and self._walker.settle(following)
        return following and self._without_idle_keys(following)

    def _without_idle_keys(self, position: ParseState) -> ParseState:
        """If an object's ending needs only required keys, its other keys have no bearing on it.

        Forgetting them lets the tokens that write different keys share one search.
        """
        frame = position.frame
        if position.mode is not AFTER_VALUE or not frame.is_object or frame.histories:
            return position
        readings = []
        for reading in frame.readings:
            state = self._walker.grammar.graph.states[reading.state]
            is_idle = state.bits or (frame.keys.size and state.skip is not None)
            if not is_idle or not self._walker.automata.needs_only_listed(reading.state):
                return position
            readings.append(reading._replace(written=reading.written & state.required))
        return position._replace(frame=frame._replace(readings=tuple(readings), keys=NO_TEXTS))
