"""Turns shapes into the graph: a node for each value, and an automaton for each container."""

from collections.abc import Iterator
from itertools import product
from math import inf, prod
from typing import NamedTuple

from processors.regex import search
from processors.regex.terms import NOTHING, RegexTerm, both, either, other_than, word, words
from processors.schema.algebra.algebra import Algebra
from processors.schema.algebra.shapes import Array, Number, Object, Refs, Scalar, String
from processors.schema.graph.nodes import AGAIN, Edge, Node, State
from processors.schema.layout import KeyOrder
from processors.schema.scalars.strings import STRING, other_strings, quote
from processors.schema.verbatim_keyword import CopyRule, VerbatimNode

MAX_STATES = 40_000  # llguidance numbers its symbols in 16 bits.
MAX_KEY_CLASSES = 32  # how many sets of overlapping `patternProperties` an object tells apart

_DEAD_END = State(is_object=True)  # It has no edge and is not final, so pruning removes it.


class _ListedMember(NamedTuple):
    name: str
    node: int
    is_required: bool


class _ObjectContent(NamedTuple):
    """What an object may hold, in whatever order."""

    listed: list[_ListedMember]
    unlisted: tuple[Edge, ...]
    witnesses: list[tuple[Edge, ...]]  # One edge of each must be taken.
    reserved: frozenset[bytes]  # as in `State`
    min_count: int
    max_count: float


class GraphBuilder:
    """Collects the nodes and states of one graph, which may hold several schemas."""

    def __init__(self, key_order: KeyOrder) -> None:
        self._key_order = key_order
        self.nodes: list[Node] = []
        self.states: list[State] = []
        self.verbatim: dict[int, VerbatimNode] = {}  # by the node's number
        self._node_numbers: dict[tuple[Algebra, Refs], int] = {}
        self._state_numbers: dict[State, int] = {}
        self._unbuilt: list[tuple[int, Algebra, Refs]] = []

    def add_node(self, scalars: RegexTerm = NOTHING, containers: tuple[int, ...] = ()) -> int:
        self.nodes.append(Node(scalars, containers))
        return len(self.nodes) - 1

    def add_state(self, state: State) -> int:
        """Equal states get one number, so the branches of a union share their common tails."""
        number = self._state_numbers.setdefault(state, len(self.states))
        if number == len(self.states):
            self.states.append(state)
        return number

    def node(self, algebra: Algebra, refs: Refs) -> int:
        """Returns the number of the node for the values that meet `refs`. `finish` builds it."""
        refs = tuple(dict.fromkeys(refs))
        if (algebra, refs) not in self._node_numbers:
            self._node_numbers[algebra, refs] = number = self.add_node()
            self._unbuilt.append((number, algebra, refs))
        return self._node_numbers[algebra, refs]

    def finish(self) -> None:
        """Builds every node that has been asked for, and those that they lead to."""
        while self._unbuilt:
            number, algebra, refs = self._unbuilt.pop()
            shapes = algebra.expand(refs)
            starts = [self.object(algebra, s) for s in shapes if isinstance(s, Object)]
            starts += [self._array(algebra, s) for s in shapes if isinstance(s, Array)]
            scalars = [shape for shape in shapes if isinstance(shape, Scalar)]
            term = either(*(shape.full_term() for shape in scalars))
            self.nodes[number] = Node(term, tuple(dict.fromkeys(starts)))
            if any(shape.verbatim for shape in scalars):
                self.verbatim[number] = _verbatim_node(scalars, algebra.source.tool)

    def object(self, algebra: Algebra, shape: Object) -> int:
        """Builds an object's automaton for the key order, and returns its first state."""
        content = self._object_content(algebra, shape)
        if self._key_order == "schema" or _has_one_order(content):
            return self._chain(algebra, content)
        if self._key_order == "any":
            return self._unordered(content, in_order=[])
        required = [each.name for each in content.listed if shape.required.get(each.name)]
        # If no listed key is optional, unlisted ones come last, so that the listed ones are forced.
        may_interleave = algebra.extra_keys and content.unlisted
        if len(required) == len(content.listed) and not may_interleave:
            return self._chain(algebra, content)
        return self._unordered(content, in_order=required)

    def _object_content(self, algebra: Algebra, shape: Object) -> _ObjectContent:
        names = shape.listed()
        listed = [
            _ListedMember(name, self.node(algebra, refs), is_required=name in shape.required)
            for name in names
            if not algebra.is_empty(refs := shape.value(name)) or name in shape.required
        ]
        is_open = not shape.is_sealed or shape.min_count > len(listed)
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
        # A count that the listed keys meet in any case is dropped, so that nothing has to track it.
        min_count = shape.min_count if shape.min_count > len(shape.required) else 0
        max_count = shape.max_count if unlisted or shape.max_count < len(listed) else inf
        if shape.is_sealed and unlisted:  # Allow no more keys than `minProperties` needs.
            max_count = min(max_count, shape.min_count)
        return _ObjectContent(listed, unlisted, witnesses, reserved, min_count, max_count)

    def _unordered(self, content: _ObjectContent, in_order: list[str]) -> int:
        """Builds one state in which keys come in any order, but those `in_order` keep theirs."""
        ordered = set(in_order)
        # The lowest bits go to the ordered keys, and the next ones to the other required members.
        listed = sorted(content.listed, key=lambda m: (m.name not in ordered, not m.is_required))
        required = [(_listed_edge(each, AGAIN),) for each in listed if each.is_required]
        optional = [(_listed_edge(each, AGAIN),) for each in listed if not each.is_required]
        groups = [*required, *content.witnesses, *optional]  # The edges of a group share a bit.
        required_count = len(required) + len(content.witnesses)
        if required_count > content.max_count:
            return self.add_state(_DEAD_END)
        edges = [edge._replace(bit=1 << i) for i, group in enumerate(groups) for edge in group]
        state = State(
            is_object=True,
            edges=(*edges, *content.unlisted) if content.max_count else (),
            final=True,
            low=content.min_count,
            high=content.max_count,
            reserved=content.reserved,
            bits=(1 << len(groups)) - 1,
            required=(1 << required_count) - 1,
            ordered=(1 << len(in_order)) - 1,
        )
        return self.add_state(state)

    def _chain(self, algebra: Algebra, content: _ObjectContent) -> int:
        """Builds a chain of states: the listed keys in the author's order, and then the others."""
        listed, unlisted, witnesses, reserved, min_count, max_count = content
        # The number of members so far matters only up to this one.
        counted = min(int(max_count if max_count < inf else min_count), len(listed))
        self._check_size(algebra, len(listed) * (counted + 1))

        def after_listed(count: int, missing_witnesses: list[tuple[Edge, ...]]) -> int:
            if count > max_count:
                return self.add_state(_DEAD_END)
            if missing_witnesses:
                following = after_listed(count + 1, missing_witnesses[1:])
                edges = tuple(edge._replace(next=following) for edge in missing_witnesses[0])
                return self.add_state(State(is_object=True, edges=edges, reserved=reserved))
            state = State(
                is_object=True,
                edges=unlisted if count < max_count else (),
                final=True,
                low=max(min_count - count, 0),
                high=max_count - count,
                reserved=reserved,
            )
            return self.add_state(state)

        # The chain is built backwards. `before[count]` is the state before the current member, if
        # `count` members have been written.
        before = [after_listed(count, witnesses) for count in range(counted + 1)]
        for member in reversed(listed):
            after, before = before, []
            for count in range(counted + 1):
                edge = _listed_edge(member, after[min(count + 1, counted)])
                edges = (edge,) if count < max_count else ()
                skip = None if member.is_required else after[count]
                before.append(self.add_state(State(is_object=True, edges=edges, skip=skip)))
        is_uncounted = (min_count, max_count) == (0, inf) and not witnesses
        if algebra.extra_keys and listed and unlisted and is_uncounted:
            return self._with_unlisted_first(content, before[0])
        return before[0]

    def _with_unlisted_first(self, content: _ObjectContent, start: int) -> int:
        """Lets unlisted keys open the object too, as `$schema` and `_comment` often do."""
        new_state = len(self.states)
        edges = tuple(edge._replace(next=new_state) for edge in content.unlisted)
        return self.add_state(
            State(is_object=True, edges=edges, skip=start, reserved=content.reserved)
        )

    def _array(self, algebra: Algebra, shape: Array) -> int:
        """Builds a state for each index and each count of the items that match a `contains`."""
        prefix_length, rules = shape.prefix_length, shape.contains
        # Past this index, only those counts still tell states apart.
        last_index = max(
            prefix_length, int(shape.max_count) if shape.max_count < inf else shape.min_count
        )
        limits = [int(rule.high) if rule.high < inf else rule.low for rule in rules]
        self._check_size(
            algebra, (last_index if rules else prefix_length) * prod(n + 1 for n in limits)
        )
        numbers: dict[tuple[int, tuple[int, ...]], int] = {}
        pending: list[tuple[int, tuple[int, ...]]] = []

        def state_number(index: int, counts: tuple[int, ...]) -> int:
            if (index, counts) not in numbers:
                numbers[index, counts] = len(self.states)
                self.states.append(State(is_object=False))  # The loop below replaces it.
                pending.append((index, counts))
            return numbers[index, counts]

        start = state_number(0, (0,) * len(rules))
        for index, counts in pending:
            has_enough = all(count >= rule.low for count, rule in zip(counts, rules, strict=True))
            item, has_room = shape.item(index), index < shape.max_count
            if index >= prefix_length and has_enough and all(rule.high == inf for rule in rules):
                state = State(  # All further items are alike, so one state loops over them.
                    is_object=False,
                    edges=(Edge(None, self.node(algebra, item), AGAIN),) if has_room else (),
                    final=True,
                    low=max(shape.min_count - index, 0),
                    high=shape.max_count - index,
                    unique=shape.unique,
                )
            else:
                next_index = min(index + 1, last_index)
                edges = tuple(
                    Edge(None, self.node(algebra, item + refs), state_number(next_index, after))
                    for refs, after in (
                        _contains_outcomes(shape, index, counts) if has_room else ()
                    )
                )
                final = has_enough and index >= shape.min_count
                state = State(is_object=False, edges=edges, final=final, unique=shape.unique)
            self.states[numbers[index, counts]] = state
        return start

    def _check_size(self, algebra: Algebra, new_states: int) -> None:
        if len(self.states) + new_states > MAX_STATES:
            detail = f"its grammar needs more than {MAX_STATES} states"
            raise algebra.source.error("schema_too_complex", detail)


def _verbatim_node(scalars: list[Scalar], tool: str | None) -> VerbatimNode:
    copied = [shape for shape in scalars if shape.verbatim]
    strings = (shape for shape in copied if isinstance(shape, String))
    return VerbatimNode(
        rules=tuple(CopyRule(s.term, s.min_length, s.max_length) for s in strings),
        numbers=either(*(shape.full_term() for shape in copied if isinstance(shape, Number))),
        others=either(*(shape.full_term() for shape in scalars if not shape.verbatim)),
        tool=tool,
        pointer=copied[0].verbatim or "",
    )


def _has_one_order(content: _ObjectContent) -> bool:
    """Returns whether the object has at most one member, or else only unlisted ones."""
    named_count = len(content.listed) + len(content.witnesses)
    return named_count == 0 or (named_count == 1 and not content.unlisted)


def _listed_edge(member: _ListedMember, following: int) -> Edge:
    text = quote(member.name)
    return Edge(word(text), member.node, following, name=text.encode())


def _contains_outcomes(
    shape: Array, index: int, counts: tuple[int, ...]
) -> Iterator[tuple[Refs, tuple[int, ...]]]:
    """Yields each way for the next item to count: what it must then meet, and the new counts."""
    outcomes_by_rule: list[list[tuple[Refs, int]]] = []
    for count, rule in zip(counts, shape.contains, strict=True):
        if index < rule.start or (rule.high == inf and count >= rule.low):
            outcomes_by_rule.append([((), count)])
        elif count < rule.high:
            outcomes_by_rule.append([(rule.other, count), (rule.matching, count + 1)])
        else:
            outcomes_by_rule.append([(rule.other, count)])
    for outcomes in product(*outcomes_by_rule):
        yield sum((refs for refs, _ in outcomes), ()), tuple(count for _, count in outcomes)


def _key_classes(
    algebra: Algebra, shape: Object, listed: list[str]
) -> Iterator[tuple[RegexTerm, Refs]]:
    """Splits the unlisted keys by the patterns that they match, and yields each with its values."""
    if any(not rule.patterns and algebra.is_empty(rule.rest or ()) for rule in shape.rules):
        return
    classes: list[tuple[RegexTerm, frozenset[RegexTerm]]] = [(shape.keys, frozenset())]
    for pattern in dict.fromkeys(term for rule in shape.rules for term, _ in rule.patterns):
        split = [
            (narrower, matched | extra)
            for keys, matched in classes
            for term, extra in ((pattern, {pattern}), (other_strings(pattern), set()))
            if not search.is_empty(narrower := term if keys is STRING else both(keys, term))
        ]
        # Beyond the limit, the classes that match the fewest patterns are kept.
        algebra.narrowed |= len(split) > MAX_KEY_CLASSES
        split.sort(key=lambda each: len(each[1]))
        classes = split[: max(MAX_KEY_CLASSES, len(classes) + 1)]
    for keys, matched in classes:
        refs: Refs = ()
        for rule in shape.rules:
            by_pattern = [values for term, values in rule.patterns if term in matched]
            refs += sum(by_pattern, ()) if by_pattern else rule.rest or ()
        if algebra.is_empty(refs):
            continue
        unlisted = both(keys, other_than(words(map(quote, listed))))
        if keys is STRING or not search.is_empty(unlisted):
            yield unlisted, refs
