"""Searches for an *ending*: short text that takes a position to the end of a valid document.

The search is depth first and takes the cheapest move first. The graph's costs are exact, so it
backtracks only where the parser refuses a repeat. docs/follower.md says why an ending exists.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from processors.document.incremental_parser import IncrementalParser
from processors.document.moves import Move, MoveGenerator
from processors.document.parse_state import AFTER_VALUE, ParseState
from processors.document.text_sets import NO_TEXTS

MAX_DOCUMENT_FUEL = 100_000  # the limit on a search that ends a whole document
BYTES_PER_FUEL = 24  # Parsing this much text costs one unit of fuel.
MAX_DEAD_ENDS = 2000  # One search may backtrack this many times.


class Ending(NamedTuple):
    """A linked list of moves from `start`. The last move is the text after the document."""

    start: ParseState
    move: bytes
    reserve: int = 0  # the sum of `Move.reserve` over all the moves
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


_Goal = Callable[[ParseState], Ending | None]


class EndingSearch:
    """One or more searches that share a limit on their fuel, and the endings that they find.

    Nothing else is cached, so the outcome is the same in every process.
    """

    def __init__(
        self,
        parser: IncrementalParser,
        fuel_limit: float = MAX_DOCUMENT_FUEL,
        known: Mapping[ParseState, Ending] = {},
    ) -> None:
        self._fuel_limit = fuel_limit
        self.gave_up = False  # whether a search has failed without trying every move
        self._parser = parser
        self._moves = MoveGenerator(parser, meters_regex_searches=fuel_limit < MAX_DOCUMENT_FUEL)
        self._known = dict(known)

    @property
    def fuel_used(self) -> float:
        return self._moves.fuel_used

    def spend(self, fuel: float) -> None:
        self._moves.fuel_used += fuel

    def ending(self, position: ParseState) -> Ending | None:
        ending = self._search(position, self._known_ending)
        for step in ending.steps() if ending else ():
            size = len(self._known)
            self._known.setdefault(step.start, step)
            if len(self._known) == size:  # This step was known, so all later ones are too.
                break
        return ending

    def with_other_first_moves(self, ending: Ending) -> Iterator[Ending]:
        """Other endings from the same position, which differ in their first move."""
        for move in self._moves.likely_moves(ending.start):
            following = self._after(ending.start, move) if move.text != ending.move else None
            if following and (rest := self.ending(following)):
                yield Ending(ending.start, move.text, move.reserve + rest.reserve, rest)

    def path_to(self, position: ParseState, is_goal: Callable[[ParseState], bool]) -> bytes | None:
        """Text that leads to a goal position. The end of the document must count as a goal."""
        found = self._search(position, lambda each: Ending(each, b"") if is_goal(each) else None)
        return None if found is None else found.text

    def _known_ending(self, position: ParseState) -> Ending | None:
        if position.mode is AFTER_VALUE and position.frame.parent is None:
            return Ending(position, self._parser.grammar.tail[len(position.text) :])
        return self._known.get(position)

    def _search(self, start: ParseState, goal: _Goal) -> Ending | None:
        if ending := goal(start):
            return ending
        stack = [(start, self._moves.at(start))]
        path: list[Move] = []  # the move from each position on the stack to the next
        dead: set[ParseState] = set()
        dead_ends = 0
        while stack and self.fuel_used <= self._fuel_limit and dead_ends <= MAX_DEAD_ENDS:
            position, moves = stack[-1]
            if (move := next(moves, None)) is None:
                dead.add(stack.pop()[0])
                del path[-1:]
                continue
            following = self._after(position, move)
            if following is None or (dead and following in dead):
                dead_ends += 1
                continue
            path.append(move)
            if ending := goal(following):
                for (position, _), move in zip(reversed(stack), reversed(path), strict=True):
                    ending = Ending(position, move.text, move.reserve + ending.reserve, ending)
                return ending
            stack.append((following, self._moves.at(following)))
        self.gave_up |= bool(stack) or self._moves.skipped_moves
        return None

    def _after(self, position: ParseState, move: Move) -> ParseState | None:
        self.spend(max(len(position.frame.alternatives), 1) + len(move.text) / BYTES_PER_FUEL)
        following = self._parser.parse(position, move.text)
        following = following and self._parser.finish_scalar(following)
        return following and self._without_optional_keys(following)

    def _without_optional_keys(self, position: ParseState) -> ParseState:
        """Forgets an object's optional keys, if its ending needs only the required ones.

        Then the tokens that write different optional keys can share one search.
        """
        frame = position.frame
        if position.mode is not AFTER_VALUE or not frame.is_object or frame.histories:
            return position
        alternatives = []
        for alternative in frame.alternatives:
            state = self._parser.grammar.graph.states[alternative.state]
            may_have_optional_keys = state.bits or (
                frame.unlisted_keys.size and state.skip is not None
            )
            if not may_have_optional_keys:
                return position
            if not self._parser.automata.needs_only_listed(alternative.state):
                return position
            required_bits = alternative.written_bits & state.required
            alternatives.append(alternative._replace(written_bits=required_bits))
        frame = frame._replace(alternatives=tuple(alternatives), unlisted_keys=NO_TEXTS)
        return position._replace(frame=frame)
