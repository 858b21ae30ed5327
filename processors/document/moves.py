"""Generates the moves from a position, cheapest first, for the search in `endings.py`.

A *move* is the text of one bracket, comma, key or scalar. Its cost is the length in bytes of the
shortest document that goes on with it.
"""

from collections.abc import Iterator
from itertools import chain, count, islice
from math import inf
from typing import NamedTuple

from processors.document.automata import Alternative, Slot
from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import can_be_number, derivative_cost, in_one_spelling, member
from processors.document.parse_state import (
    AFTER_VALUE,
    BEFORE_MEMBER,
    BEFORE_VALUE,
    IN_KEY,
    IN_RAW_TEXT,
    OPENED,
    Frame,
    ParseState,
)
from processors.document.spelling import canonical, code_points_from
from processors.document.text_sets import NO_SEEN_VALUES, SeenValues
from processors.regex import search
from processors.regex.terms import ANYTHING, NOTHING, Either, RegexTerm, Words, both, chars, seq
from processors.schema.graph.nodes import AGAIN, Edge, member_cost
from processors.schema.layout import separators

# Work is counted in fuel and not timed, so that every process gives up at the same point. One unit
# of fuel is about one simple move, whatever happens to be cached.
OPTIONS_PER_FUEL = 8  # An option is a key or a value that is considered but not parsed.
DERIVATIVES_PER_FUEL = 10

# A slot is tried with this many new values if a later slot may need the first ones.
MAX_COUPLED_TRIES = 12
MAX_OTHER_SPELLINGS = 32  # for a number that cannot be finished in its canonical spelling

# A budget keeps this many tokens for each value that has yet to start, so that it is not cut short.
NUMBER_RESERVE_TOKENS = 8
OTHER_RESERVE_TOKENS = 4


class Move(NamedTuple):
    text: bytes
    reserve: int = 0  # the tokens that a budget should keep for the value that this move writes


class MoveGenerator:
    def __init__(self, parser: IncrementalParser, meters_regex_searches: bool) -> None:
        """Metering the searches within a scalar takes time itself, so it is optional."""
        self._meters_regex_searches = meters_regex_searches
        self.fuel_used = 0.0
        self.skipped_moves = False
        self._parser, self._automata, self._graph = parser, parser.automata, parser.grammar.graph
        self._fillers = parser.grammar.fillers
        self._comma, self._colon = separators(parser.grammar.whitespace)
        # For each regex, the index of the last member that was tried.
        self._resume_index: dict[RegexTerm, int] = {}

    def at(self, position: ParseState) -> Iterator[Move]:
        frame, mode = position.frame, position.mode
        if mode is BEFORE_VALUE:
            return self._values(frame, prefix=self._colon[len(position.text) :])
        if mode is BEFORE_MEMBER:
            return self._members(frame, prefix=self._comma[len(position.text) :])
        if mode is IN_KEY:
            return self._keys(position, prefix=b"")
        if mode is not OPENED and mode is not AFTER_VALUE:
            return self._scalar_endings(position)
        close = [Move(b"}" if frame.is_object else b"]")]
        more = self._members(frame, prefix=b"") if mode is OPENED else [Move(self._comma)]
        return chain(close, more) if self._should_close(frame) else chain(more, close)

    def likely_moves(self, position: ParseState) -> Iterator[Move]:
        """The cheapest few moves, and then every listed value that may come here."""
        frame, mode, nodes = position.frame, position.mode, self._graph.nodes
        yield from islice(self.at(position), len(frame.alternatives) + len(frame.slots) + 1)
        if mode is IN_RAW_TEXT:
            terms, prefix, reserve = list(position.derivatives), b"", 0
        elif mode is BEFORE_VALUE or (mode is not AFTER_VALUE and not frame.is_object):
            terms = [nodes[slot.node].scalars for slot in frame.slots]
            reserve = OTHER_RESERVE_TOKENS
            separator = self._colon if mode is BEFORE_VALUE else self._comma
            prefix = b"" if mode is OPENED else separator[len(position.text) :]
        else:
            return
        for term in terms:
            for part in term.parts if isinstance(term, Either) else [term]:
                texts = sorted(part.texts) if isinstance(part, Words) else []
                yield from (
                    Move(prefix + text.encode(), reserve) for text in sorted(texts, key=len)
                )

    def _should_close(self, frame: Frame) -> bool:
        if len(frame.alternatives) == 1:
            return self._automata.can_close(frame.alternatives[0])
        costs = self._alternative_costs(frame, frame.alternatives)
        lowest = min(costs.values())
        return any(self._automata.can_close(each) for each in costs if costs[each] == lowest)

    def _alternative_costs(
        self, frame: Frame, alternatives: tuple[Alternative, ...]
    ) -> dict[Alternative, float]:
        """Each alternative's cost to the end of the document, less a constant that all share."""
        if len(alternatives) == 1:
            return {alternatives[0]: 0}
        outer_costs: dict[int, float] = {}
        if frame.parent and len({alternative.node for alternative in alternatives}) > 1:
            for slot, cost in zip(frame.parent.slots, self._slot_costs(frame.parent), strict=True):
                outer_costs[slot.node] = min(outer_costs.get(slot.node, inf), cost)
        return {
            each: self._graph.rest_cost(each.state, each.member_count, each.written_bits)
            + outer_costs.get(each.node, 0)
            for each in alternatives
        }

    def _slot_costs(self, frame: Frame) -> list[float]:
        """Like `_alternative_costs`, for what remains after the value of each slot."""
        costs = self._alternative_costs(frame, tuple(slot.following for slot in frame.slots))
        return [costs[slot.following] for slot in frame.slots]

    def _members(self, frame: Frame, prefix: bytes) -> Iterator[Move]:
        if not frame.is_object:
            yield from self._values(frame, prefix)
        elif in_key := self._parser.parse(ParseState(frame, OPENED), b'"'):
            yield from self._keys(in_key, prefix + b'"')

    def _keys(self, position: ParseState, prefix: bytes) -> Iterator[Move]:
        frame, start = position.frame, position.text + position.pending
        costs = self._alternative_costs(frame, frame.alternatives)
        first = self._next_required_key(min(costs, key=costs.__getitem__))
        if first and first.startswith(start) and not position.is_respelled:
            yield Move(prefix + first[len(start) :])  # Most searches take this move and stop.
        options: list[tuple[float, bytes | Slot]] = []
        for alternative, cost in costs.items():
            outgoing = self._automata.outgoing(alternative.state)
            self.fuel_used += (len(outgoing.listed) + len(outgoing.unlisted)) / OPTIONS_PER_FUEL
            if not position.is_respelled:
                for edge in self._automata.listed_edges(alternative, start):
                    options.append((cost + self._extra_cost(alternative, edge), edge.name or b""))
            for edge, owner in outgoing.unlisted:
                if edge.key and (following := self._automata.after(alternative, edge, owner)):
                    slot = Slot(edge.value, following, edge.key)
                    options.append((cost + self._extra_cost(alternative, edge), slot))
        derivatives = dict(zip(frame.slots, position.derivatives, strict=True))
        for _, option in sorted(options, key=lambda each: each[0]):
            if isinstance(option, bytes):
                yield Move(prefix + option[len(start) :])
                continue
            reserved = self._parser.reserved_keys(frame, option)
            forbidden = SeenValues([(frame.unlisted_keys, b"")]) | reserved
            earlier = frame.earlier_keys()
            for text in self._completions(position, derivatives[option], earlier, forbidden):
                yield Move(prefix + text)

    def _next_required_key(self, alternative: Alternative) -> bytes | None:
        """The listed key that the cheapest ending writes next, if no costs must be compared."""
        state = self._graph.states[alternative.state]
        if missing := state.required & ~alternative.written_bits:
            # The required keys are the state's first edges, in the order of their bits.
            return state.edges[(missing & -missing).bit_length() - 1].name
        return state.edges[0].name if state.skip is None and len(state.edges) == 1 else None

    def _extra_cost(self, alternative: Alternative, edge: Edge) -> float:
        """How much more the container costs with this member next than at its cheapest."""
        graph = self._graph
        state, cost = graph.states[alternative.state], member_cost(edge, graph.node_costs)
        if edge.next != AGAIN:
            return cost + graph.state_costs[edge.next] - graph.state_costs[alternative.state]
        return 0 if edge.bit & state.required else cost

    def _values(self, frame: Frame, prefix: bytes) -> Iterator[Move]:
        graph, position = self._graph, ParseState(frame, BEFORE_VALUE)
        cheapest: list[tuple[float, Move]] = []
        others: list[tuple[Iterator[bytes], int]] = []
        for slot, cost in zip(frame.slots, self._slot_costs(frame), strict=True):
            scalars, containers = graph.nodes[slot.node]
            reserve = NUMBER_RESERVE_TOKENS if can_be_number(scalars) else OTHER_RESERVE_TOKENS
            reserve = 0 if graph.is_constant(slot.node) else reserve
            texts = self._scalars(position, slot, self._fillers.get(slot.node, scalars))
            if (text := next(texts, None)) is not None:
                cheapest.append((cost + len(text), Move(prefix + text, reserve)))
                others.append((texts, reserve))
            for start in containers:
                opener = b"{" if graph.states[start].is_object else b"["
                cheapest.append((cost + 1 + graph.state_costs[start], Move(prefix + opener)))
        yield from dict.fromkeys(move for _, move in sorted(cheapest))
        yield from (Move(prefix + text, reserve) for texts, reserve in others for text in texts)

    def _scalar_endings(self, position: ParseState) -> Iterator[Move]:
        frame = position.frame
        ways = zip(frame.slots, position.derivatives, self._slot_costs(frame), strict=True)
        cheapest, others = [], []
        for slot, derivative, cost in ways:
            texts = self._scalars(position, slot, derivative)
            if (text := next(texts, None)) is not None:
                cheapest.append((cost + len(text), text))
                others.append(texts)
        yield from map(Move, dict.fromkeys(text for _, text in sorted(cheapest)))
        yield from map(Move, chain(*others))

    def _scalars(self, position: ParseState, slot: Slot, derivative: RegexTerm) -> Iterator[bytes]:
        frame, forbidden = position.frame, NO_SEEN_VALUES
        if frame.histories and self._graph.states[slot.following.state].unique:
            own = frame.histories[-1]
            forbidden = SeenValues([(own.facts, own.value_label)])
        return self._completions(position, derivative, frame.earlier_values(), forbidden)

    def _completions(
        self,
        position: ParseState,
        derivative: RegexTerm,
        earlier: SeenValues,
        forbidden: SeenValues,
    ) -> Iterator[bytes]:
        """The texts that complete a key or a scalar within `derivative`, but none `forbidden`.

        First come those that are not among the `earlier` values. Then come those that are, because
        the item around them may still differ further on.
        """
        text, pending = position.text, position.pending
        derivative, pending_bytes = _after_pending(derivative, pending)
        shortest = self._shortest(derivative, is_partial=position.mode is not BEFORE_VALUE)
        if shortest is None:
            return
        if position.mode is not IN_KEY and not position.frame.histories:
            yield shortest.encode()[pending_bytes:]
            return
        max_new_values = MAX_COUPLED_TRIES if position.frame.has_coupled_slots else 1
        repeats: dict[bytes, bytes] = {}
        found: set[bytes] = set()
        for candidate in self._candidates(derivative, text, shortest, earlier.count(text)):
            self.fuel_used += 1 / OPTIONS_PER_FUEL
            completion = candidate.encode()[pending_bytes:]
            value = canonical(text + pending + completion)
            if value in forbidden or value in found:
                continue
            if value in earlier:
                repeats.setdefault(value, completion)
                continue
            if len(found) == max_new_values:
                self.skipped_moves |= position.frame.has_coupled_slots
                break
            found.add(value)
            yield completion
        yield from repeats.values()

    def _candidates(
        self, derivative: RegexTerm, text: bytes, shortest: str, seen_count: int
    ) -> Iterator[str]:
        """The members of `derivative`. Each item of an array resumes where the last stopped."""
        yield shortest
        distinct = in_one_spelling(derivative, text)
        self._shortest(distinct, is_partial=bool(text))  # This charges the fuel for `member`.
        resume = self._resume_index.get(distinct, 0)
        resume = resume if resume <= seen_count else 0
        for index in count(resume):
            if (candidate := member(distinct, index)) is None:
                break
            self._resume_index[distinct] = index
            yield candidate
        yield from (member(distinct, index) or "" for index in range(resume))
        if distinct is not derivative:
            others = (member(derivative, index) for index in count())
            yield from (each for each in islice(others, MAX_OTHER_SPELLINGS) if each is not None)

    def _shortest(self, derivative: RegexTerm, is_partial: bool) -> str | None:
        if derivative is NOTHING:
            return None
        # Two cases are free. A whole scalar's shortest member was found when the schema was
        # compiled, and a plain regex needs no search.
        if is_partial and not derivative.is_classic and self._meters_regex_searches:
            cost = search.fuel_needed(derivative) * derivative_cost(derivative)
            self.fuel_used += cost / DERIVATIVES_PER_FUEL
        return search.shortest(derivative)


def _after_pending(derivative: RegexTerm, pending: bytes) -> tuple[RegexTerm, int]:
    """The regex that remains given an unfinished escape or character.

    It also returns how many bytes of each of that regex's members are already in `pending`.
    """
    if not pending:
        return derivative, 0
    if pending.startswith(b"\\"):
        return derivative.after(pending.decode()), 0
    first, end, _ = code_points_from(pending)
    return both(derivative, seq(chars([(first, end)]), ANYTHING)), len(pending)
