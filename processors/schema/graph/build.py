"""Turns shapes into the graph's nodes and automata."""

from collections.abc import Iterator
from itertools import product
from math import inf, prod
from typing import NamedTuple

from processors.regex import search
from processors.regex.terms import NOTHING, RegexTerm, both, either, other_than, word, words
from processors.schema.algebra.algebra import Algebra
from processors.schema.algebra.shapes import Array, Number, Object, Refs, Scalar, Text
from processors.schema.graph.nodes import AGAIN, Edge, Node, State
from processors.schema.layout import KeyOrder
from processors.schema.scalars import strings
from processors.schema.scalars.strings import STRING, quote
from processors.schema.verbatim_keyword import CopyRule, VerbatimNode

MAX_STATES = 40_000  # llguidance numbers its symbols in 16 bits
MAX_KEY_CLASSES = 32  # the sets of overlapping `patternProperties` that one key may match


class _Listed(NamedTuple):
    name: str
    node: int
    is_required: bool


class _Members(NamedTuple):
    """What an object may hold, in whatever order."""

    listed: list[_Listed]
    unlisted: tuple[Edge, ...]
    witnesses: list[tuple[Edge, ...]]  # one edge of each must be taken
    reserved: frozenset[bytes]
    low: int
    high: float


class Builder:
    def __init__(self, key_order: KeyOrder) -> None:
        self._key_order = key_order
        self.nodes: list[Node] = []
        self.states: list[State] = []
        self.verbatim: dict[int, VerbatimNode] = {}
        self._node_numbers: dict[tuple[Algebra, Refs], int] = {}
        self._state_numbers: dict[State, int] = {}
        self._unbuilt: list[tuple[int, Algebra, Refs]] = []

    def add_node(self, scalars: RegexTerm = NOTHING, containers: tuple[int, ...] = ()) -> int:
        self.nodes.append(Node(scalars, containers))
        return len(self.nodes) - 1

    def add_state(self, state: State) -> int:
        """Equal states are shared, so the branches of a union share their common tails."""
        number = self._state_numbers.setdefault(state, len(self.states))
        if number == len(self.states):
            self.states.append(state)
        return number

    def node(self, algebra: Algebra, refs: Refs) -> int:
        """The node's number at once; `finish` fills it in."""
        refs = tuple(dict.fromkeys(refs))
        if (algebra, refs) not in self._node_numbers:
            self._node_numbers[algebra, refs] = number = self.add_node()
            self._unbuilt.append((number, algebra, refs))
        return self._node_numbers[algebra, refs]

    def finish(self) -> None:
        while self._unbuilt:
            number, algebra, refs = self._unbuilt.pop()
            shapes = algebra.expand(refs)
            starts = [self.object(algebra, s) for s in shapes if isinstance(s, Object)]
            starts += [self._array(algebra, s) for s in shapes if isinstance(s, Array)]
            scalars = either(*(s.text() for s in shapes if isinstance(s, Scalar)))
            self.nodes[number] = Node(scalars, tuple(dict.fromkeys(starts)))
            if copied := [s for s in shapes if isinstance(s, Scalar) and s.verbatim]:
                others = (s.text() for s in shapes if isinstance(s, Scalar) and s not in copied)
                texts = (s for s in copied if isinstance(s, Text))
                rules = tuple(CopyRule(s.term, s.shortest, s.longest) for s in texts)
                numbers = either(*(s.text() for s in copied if isinstance(s, Number)))
                place = algebra.source.tool, copied[0].verbatim or ""
                self.verbatim[number] = VerbatimNode(rules, numbers, either(*others), *place)

    def object(self, algebra: Algebra, shape: Object) -> int:
        members = self._members(algebra, shape)
        said_required = [each.name for each in members.listed if shape.required.get(each.name)]
        has_one_order = len(members.listed) + len(members.witnesses) + bool(members.unlisted) < 2
        if self._key_order == "schema" or has_one_order:
            return self._chain(algebra, members)
        if self._key_order == "any":
            return self._unordered(members, in_order=[])
        # With no optional key, unlisted ones wait for the end, so that the listed ones are forced.
        may_interleave = algebra.extra_keys and members.unlisted
        if len(said_required) == len(members.listed) and not may_interleave:
            return self._chain(algebra, members)
        return self._unordered(members, in_order=said_required)

    def _members(self, algebra: Algebra, shape: Object) -> _Members:
        names = shape.listed()
        listed = [
            _Listed(name, self.node(algebra, refs), name in shape.required)
            for name in names
            if not algebra.is_empty(refs := shape.value(name)) or name in shape.required
        ]
        is_open = not shape.sealed or shape.low > len(listed)
        classes = list(_key_classes(algebra, shape, list(names))) if is_open else []
        unlisted = tuple(Edge(keys, self.node(algebra, refs), AGAIN) for keys, refs in classes)
        witnesses = [
            tuple(
                Edge(narrower, self.node(algebra, refs + witness.value), AGAIN)
                for keys, refs in classes
                if not search.is_empty(narrower := both(keys, witness.keys))
            )
            for witness in shape.witnesses
        ]
        reserved = frozenset(quote(name).encode() for name in names) if unlisted else frozenset()
        low = shape.low if shape.low > len(shape.required) else 0
        high = shape.high if unlisted or shape.high < len(listed) else inf
        if shape.sealed and unlisted:
            high = min(high, shape.low)  # invent no more keys than `minProperties` needs
        return _Members(listed, unlisted, witnesses, reserved, low, high)

    def _unordered(self, members: _Members, in_order: list[str]) -> int:
        """The keys `in_order` keep their order among themselves. Others may come anywhere."""
        first = set(in_order)
        listed = sorted(members.listed, key=lambda m: (m.name not in first, not m.is_required))
        choices = [(_listed_edge(each, AGAIN),) for each in listed]
        required = sum(each.is_required for each in listed)
        groups = [*choices[:required], *members.witnesses, *choices[required:]]
        required += len(members.witnesses)
        if required > members.high:
            return self.add_state(State(True))
        edges = [edge._replace(bit=1 << i) for i, group in enumerate(groups) for edge in group]
        state = State(
            is_object=True,
            edges=(*edges, *members.unlisted) if members.high else (),
            final=True,
            low=members.low,
            high=members.high,
            reserved=members.reserved,
            bits=(1 << len(groups)) - 1,
            required=(1 << required) - 1,
            ordered=(1 << len(in_order)) - 1,
        )
        return self.add_state(state)

    def _chain(self, algebra: Algebra, members: _Members) -> int:
        """Listed keys come together, in the author's order, and then the others."""
        listed, unlisted, witnesses, reserved, low, high = members
        counted = min(int(high if high < inf else low), len(listed))  # counts beyond it are alike
        self._check_size(algebra, len(listed) * (counted + 1))

        def tail(count: int, owed: list[tuple[Edge, ...]]) -> int:
            if count > high:
                return self.add_state(State(True))
            if owed:
                following = tail(count + 1, owed[1:])
                edges = tuple(edge._replace(next=following) for edge in owed[0])
                return self.add_state(State(True, edges, reserved=reserved))
            more = unlisted if count < high else ()
            least, most = max(low - count, 0), high - count
            state = State(True, more, final=True, low=least, high=most, reserved=reserved)
            return self.add_state(state)

        # row[count] is the state before the current member, with `count` members written.
        row = [tail(count, witnesses) for count in range(counted + 1)]
        for member in reversed(listed):
            after, row = row, []
            for count in range(counted + 1):
                edge = _listed_edge(member, after[min(count + 1, counted)])
                skip = None if member.is_required else after[count]
                row.append(self.add_state(State(True, (edge,) if count < high else (), skip)))
        is_uncounted = (low, high) == (0, inf) and not witnesses
        if algebra.extra_keys and listed and unlisted and is_uncounted:
            return self._led_by(unlisted, reserved, row[0])
        return row[0]

    def _led_by(self, unlisted: tuple[Edge, ...], reserved: frozenset[bytes], start: int) -> int:
        """Lets unlisted keys open the object too, as `$schema` and `_comment` do."""
        edges = tuple(edge._replace(next=len(self.states)) for edge in unlisted)
        return self.add_state(State(True, edges, start, reserved=reserved))

    def _array(self, algebra: Algebra, shape: Array) -> int:
        fixed, wishes = shape.fixed, shape.contains
        # Past this index, only the counts of matching items still tell states apart.
        horizon = max(fixed, int(shape.high) if shape.high < inf else shape.low)
        limits = [int(wish.high) if wish.high < inf else wish.low for wish in wishes]
        self._check_size(algebra, (horizon if wishes else fixed) * prod(n + 1 for n in limits))
        numbers: dict[tuple[int, tuple[int, ...]], int] = {}
        pending: list[tuple[int, tuple[int, ...]]] = []

        def number(index: int, counts: tuple[int, ...]) -> int:
            if (index, counts) not in numbers:
                numbers[index, counts] = len(self.states)
                self.states.append(State(False))
                pending.append((index, counts))
            return numbers[index, counts]

        start = number(0, (0,) * len(wishes))
        for index, counts in pending:
            content = all(count >= wish.low for count, wish in zip(counts, wishes, strict=True))
            item, room = shape.item(index), index < shape.high
            if index >= fixed and content and all(wish.high == inf for wish in wishes):
                low = max(shape.low - index, 0)
                again = (Edge(None, self.node(algebra, item), AGAIN),) if room else ()
                state = State(False, again, None, True, low, shape.high - index, shape.unique)
            else:
                edges = tuple(
                    Edge(None, self.node(algebra, item + refs), number(min(index + 1, horizon), to))
                    for refs, to in (_tally(shape, index, counts) if room else ())
                )
                final = content and index >= shape.low
                state = State(False, edges, final=final, unique=shape.unique)
            self.states[numbers[index, counts]] = state
        return start

    def _check_size(self, algebra: Algebra, more: int) -> None:
        if len(self.states) + more > MAX_STATES:
            detail = f"its grammar needs more than {MAX_STATES} states"
            raise algebra.source.error("schema_too_complex", detail)


def _listed_edge(member: _Listed, following: int) -> Edge:
    text = quote(member.name)
    return Edge(word(text), member.node, following, text.encode())


def _tally(
    shape: Array, index: int, counts: tuple[int, ...]
) -> Iterator[tuple[Refs, tuple[int, ...]]]:
    """Each way that one more item can count towards the `contains` keywords."""
    choices: list[list[tuple[Refs, int]]] = []
    for count, wish in zip(counts, shape.contains, strict=True):
        if index < wish.start or (wish.high == inf and count >= wish.low):
            choices.append([((), count)])
        else:
            choices.append(
                [(wish.other, count)] + [(wish.matching, count + 1)] * (count < wish.high)
            )
    for choice in product(*choices):
        yield sum((refs for refs, _ in choice), ()), tuple(count for _, count in choice)


def _key_classes(
    algebra: Algebra, shape: Object, listed: list[str]
) -> Iterator[tuple[RegexTerm, Refs]]:
    """The unlisted keys, split by which patterns they match, each with its values."""
    if any(not rule.patterns and algebra.is_empty(rule.rest or ()) for rule in shape.rules):
        return
    classes: list[tuple[RegexTerm, frozenset[RegexTerm]]] = [(shape.keys, frozenset())]
    for pattern in dict.fromkeys(term for rule in shape.rules for term, _ in rule.patterns):
        split = [
            (narrower, matched | extra)
            for keys, matched in classes
            for term, extra in ((pattern, {pattern}), (strings.outside(pattern), set()))
            if not search.is_empty(narrower := term if keys is STRING else both(keys, term))
        ]
        algebra.narrowed |= len(split) > MAX_KEY_CLASSES
        classes = sorted(split, key=lambda each: len(each[1]))[
            : max(MAX_KEY_CLASSES, len(classes) + 1)
        ]
    for keys, matched in classes:
        refs: Refs = ()
        for rule in shape.rules:
            own = [values for term, values in rule.patterns if term in matched]
            refs += sum(own, ()) if own else rule.rest or ()
        if algebra.is_empty(refs):
            continue
        unlisted = both(keys, other_than(words(map(quote, listed))))
        if keys is STRING or not search.is_empty(unlisted):
            yield unlisted, refs
