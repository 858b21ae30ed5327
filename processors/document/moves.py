"""The ways to go on from a position by one bracket, comma, key or scalar, the cheapest first."""

from collections.abc import Iterator
from itertools import chain, count, islice
from math import inf
from typing import NamedTuple

from processors.document.automata import Alternative, Slot
from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import can_be_number, in_one_spelling, member, weight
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
from processors.document.text_sets import NONE_TAKEN, SeenValues
from processors.regex import search
from processors.regex.terms import ANYTHING, NOTHING, Either, RegexTerm, Words, both, chars, seq
from processors.schema.graph.nodes import AGAIN, Edge, member_cost
from processors.schema.layout import separators

# Effort is counted and not timed, so that every process gives up at the same point. One unit is
# about one simple move, whatever happens to be cached.
OPTIONS_IN_A_UNIT = 8  # keys or values that are only looked over
DERIVATIVES_IN_A_UNIT = 10

MAX_ENTANGLED_TRIES = 12  # new values for one place, where a later place may need the first ones
MAX_OTHER_SPELLINGS = 32  # of a number that cannot be finished in its canonical one

# Tokens to keep in hand for each value that has yet to start, so that it need not be cut short.
NUMBER_RESERVE = 8
OTHER_RESERVE = 4


class Move(NamedTuple):
    text: bytes
    reserve: int = 0


class Moves:
    def __init__(self, walker: IncrementalParser, is_limited: bool) -> None:
        """Searches within a scalar count as effort only if it `is_limited`, as counting costs."""
        self._is_limited = is_limited
        self.effort = 0.0
        self.left_some_out = False
        self._walker, self._automata, self._graph = walker, walker.automata, walker.grammar.graph
        self._fillers = walker.grammar.fillers
        self._comma, self._colon = separators(walker.grammar.whitespace)
        self._last_new: dict[RegexTerm, int] = {}  # where among a term's members one was last found

    def at(self, position: ParseState) -> Iterator[Move]:
        frame, mode = position.frame, position.mode
        if mode is BEFORE_VALUE:
            return self._values(frame, lead=self._colon[len(position.text) :])
        if mode is BEFORE_MEMBER:
            return self._members(frame, lead=self._comma[len(position.text) :])
        if mode is IN_KEY:
            return self._keys(position, lead=b"")
        if mode is not OPENED and mode is not AFTER_VALUE:
            return self._scalar_endings(position)
        close = [Move(b"}" if frame.is_object else b"]")]
        go_on = self._members(frame, lead=b"") if mode is OPENED else [Move(self._comma)]
        return chain(close, go_on) if self._should_close(frame) else chain(go_on, close)

    def choices_at(self, position: ParseState) -> Iterator[Move]:
        """The likeliest moves, and every listed word that may come here."""
        frame, mode, nodes = position.frame, position.mode, self._graph.nodes
        yield from islice(self.at(position), len(frame.readings) + len(frame.slots) + 1)
        if mode is IN_RAW_TEXT:
            terms, lead, reserve = list(position.rests), b"", 0
        elif mode is BEFORE_VALUE or (mode is not AFTER_VALUE and not frame.is_object):
            terms, reserve = [nodes[slot.node].scalars for slot in frame.slots], OTHER_RESERVE
            separator = self._colon if mode is BEFORE_VALUE else self._comma
            lead = b"" if mode is OPENED else separator[len(position.text) :]
        else:
            return
        for term in terms:
            for part in term.parts if isinstance(term, Either) else [term]:
                texts = sorted(part.texts) if isinstance(part, Words) else []
                yield from (Move(lead + text.encode(), reserve) for text in sorted(texts, key=len))

    def _should_close(self, frame: Frame) -> bool:
        if len(frame.readings) == 1:
            return self._automata.can_close(frame.readings[0])
        costs = self._reading_costs(frame, frame.readings)
        least = min(costs.values())
        return any(self._automata.can_close(each) for each in costs if costs[each] == least)

    def _reading_costs(
        self, frame: Frame, readings: tuple[Alternative, ...]
    ) -> dict[Alternative, float]:
        """What each costs to the end of the document, up to a constant that they share."""
        if len(readings) == 1:
            return {readings[0]: 0}
        above: dict[int, float] = {}
        if frame.parent and len({reading.node for reading in readings}) > 1:
            for slot, cost in zip(frame.parent.slots, self._slot_costs(frame.parent), strict=True):
                above[slot.node] = min(above.get(slot.node, inf), cost)
        return {
            each: self._graph.rest_cost(each.state, each.rounds, each.written)
            + above.get(each.node, 0)
            for each in readings
        }

    def _slot_costs(self, frame: Frame) -> list[float]:
        """Likewise, for what remains after the value of each slot."""
        costs = self._reading_costs(frame, tuple(slot.then for slot in frame.slots))
        return [costs[slot.then] for slot in frame.slots]

    def _members(self, frame: Frame, lead: bytes) -> Iterator[Move]:
        if not frame.is_object:
            yield from self._values(frame, lead)
        elif in_key := self._walker.walk(ParseState(frame, OPENED), b'"'):
            yield from self._keys(in_key, lead + b'"')

    def _keys(self, position: ParseState, lead: bytes) -> Iterator[Move]:
        frame, start = position.frame, position.text + position.pending
        costs = self._reading_costs(frame, frame.readings)
        first = self._next_required(min(costs, key=costs.__getitem__))
        if first and first.startswith(start) and not position.is_respelled:
            yield Move(lead + first[len(start) :])  # as a rule, nothing below is needed
        options: list[tuple[float, bytes | Slot]] = []
        for reading, cost in costs.items():
            choices = self._automata.choices(reading.state)
            self.effort += (len(choices.listed) + len(choices.others)) / OPTIONS_IN_A_UNIT
            for edge in (
                () if position.is_respelled else self._automata.listed_edges(reading, start)
            ):
                options.append((cost + self._detour(reading, edge), edge.name or b""))
            for edge, owner in choices.others:
                if edge.key and (then := self._automata.after(reading, edge, owner)):
                    slot = Slot(edge.value, then, edge.key)
                    options.append((cost + self._detour(reading, edge), slot))
        rests = dict(zip(frame.slots, position.rests, strict=True))
        for _, option in sorted(options, key=lambda each: each[0]):
            if isinstance(option, bytes):
                yield Move(lead + option[len(start) :])
                continue
            barred = SeenValues([(frame.keys, b"")]) | self._walker.reserved(frame, option)
            for text in self._finishes(position, rests[option], frame.earlier_keys(), barred):
                yield Move(lead + text)

    def _next_required(self, reading: Alternative) -> bytes | None:
        state = self._graph.states[reading.state]
        if missing := state.required & ~reading.written:
            return state.edges[(missing & -missing).bit_length() - 1].name  # they lead its edges
        return state.edges[0].name if state.skip is None and len(state.edges) == 1 else None

    def _detour(self, reading: Alternative, edge: Edge) -> float:
        """How much more the container costs with this member next than at its cheapest."""
        graph = self._graph
        state, cost = graph.states[reading.state], member_cost(edge, graph.node_costs)
        if edge.next != AGAIN:
            return cost + graph.state_costs[edge.next] - graph.state_costs[reading.state]
        return 0 if edge.bit & state.required else cost

    def _values(self, frame: Frame, lead: bytes) -> Iterator[Move]:
        graph, position = self._graph, ParseState(frame, BEFORE_VALUE)
        firsts: list[tuple[float, Move]] = []
        others: list[tuple[Iterator[bytes], int]] = []
        for slot, cost in zip(frame.slots, self._slot_costs(frame), strict=True):
            scalars, containers = graph.nodes[slot.node]
            reserve = NUMBER_RESERVE if can_be_number(scalars) else OTHER_RESERVE
            reserve = 0 if graph.is_constant(slot.node) else reserve
            texts = self._scalars(position, slot, self._fillers.get(slot.node, scalars))
            if (text := next(texts, None)) is not None:
                firsts.append((cost + len(text), Move(lead + text, reserve)))
                others.append((texts, reserve))
            for start in containers:
                opener = b"{" if graph.states[start].is_object else b"["
                firsts.append((cost + 1 + graph.state_costs[start], Move(lead + opener)))
        yield from dict.fromkeys(move for _, move in sorted(firsts))
        yield from (Move(lead + text, reserve) for texts, reserve in others for text in texts)

    def _scalar_endings(self, position: ParseState) -> Iterator[Move]:
        frame = position.frame
        ways = zip(frame.slots, position.rests, self._slot_costs(frame), strict=True)
        firsts, others = [], []
        for slot, rest, cost in ways:
            texts = self._scalars(position, slot, rest)
            if (text := next(texts, None)) is not None:
                firsts.append((cost + len(text), text))
                others.append(texts)
        yield from map(Move, dict.fromkeys(text for _, text in sorted(firsts)))
        yield from map(Move, chain(*others))

    def _scalars(self, position: ParseState, slot: Slot, rest: RegexTerm) -> Iterator[bytes]:
        frame, barred = position.frame, NONE_TAKEN
        if frame.histories and self._graph.states[slot.then.state].unique:
            own = frame.histories[-1]
            barred = SeenValues([(own.facts, own.value_label)])
        return self._finishes(position, rest, frame.earlier_values(), barred)

    def _finishes(
        self, position: ParseState, rest: RegexTerm, earlier: SeenValues, barred: SeenValues
    ) -> Iterator[bytes]:
        """Text that ends a key or a scalar within `rest`.

        First comes one that is not among the `earlier`. Then come those that are, in the hope of
        differing further on. None is among the `barred`.
        """
        text, pending = position.text, position.pending
        rest, written = _past(rest, pending)
        shortest = self._shortest(rest, is_partial=position.mode is not BEFORE_VALUE)
        if shortest is None:
            return
        if position.mode is not IN_KEY and not position.frame.histories:
            yield shortest.encode()[written:]
            return
        tries = MAX_ENTANGLED_TRIES if position.frame.entangled else 1
        repeats: dict[bytes, bytes] = {}
        found: set[bytes] = set()
        for candidate in self._candidates(rest, text, shortest, earlier.count(text)):
            self.effort += 1 / OPTIONS_IN_A_UNIT
            finish = candidate.encode()[written:]
            value = canonical(text + pending + finish)
            if value in barred or value in found:
                continue
            if value in earlier:
                repeats.setdefault(value, finish)
                continue
            if len(found) == tries:
                self.left_some_out |= position.frame.entangled
                break
            found.add(value)
            yield finish
        yield from repeats.values()

    def _candidates(self, rest: RegexTerm, text: bytes, shortest: str, taken: int) -> Iterator[str]:
        """Members of `rest`. Within a run of items, each search goes on where the last stopped."""
        yield shortest
        distinct = in_one_spelling(rest, text)
        self._shortest(distinct, is_partial=bool(text))
        resume = self._last_new.get(distinct, 0)
        resume = resume if resume <= taken else 0
        for index in count(resume):
            if (candidate := member(distinct, index)) is None:
                break
            self._last_new[distinct] = index
            yield candidate
        yield from (member(distinct, index) or "" for index in range(resume))
        if distinct is not rest:
            others = (member(rest, index) for index in count())
            yield from (each for each in islice(others, MAX_OTHER_SPELLINGS) if each is not None)

    def _shortest(self, rest: RegexTerm, is_partial: bool) -> str | None:
        if rest is NOTHING:
            return None
        # A whole scalar's was searched for when the schema was compiled. A plain term needs none.
        if is_partial and not rest.plain and self._is_limited:
            self.effort += search.effort(rest) * weight(rest) / DERIVATIVES_IN_A_UNIT
        return search.shortest(rest)


def _past(rest: RegexTerm, pending: bytes) -> tuple[RegexTerm, int]:
    """What may follow an unfinished character, and how many of its bytes are `pending` itself."""
    if not pending:
        return rest, 0
    if pending.startswith(b"\\"):
        return rest.after(pending.decode()), 0
    first, end, _ = code_points_from(pending)
    return both(rest, seq(chars([(first, end)]), ANYTHING)), len(pending)
