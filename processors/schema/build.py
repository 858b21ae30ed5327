"""Turns shapes into the graph's nodes and automata."""

from collections.abc import Iterator
from itertools import product
from math import inf, prod

from processors.regex import search
from processors.regex.terms import NOTHING, Term, Words, both, either, other_than, word, words
from processors.schema import strings
from processors.schema.algebra import Algebra
from processors.schema.graph import AGAIN, Edge, Node, State
from processors.schema.shapes import Array, Object, Refs, Scalar
from processors.schema.strings import STRING, quote

MAX_STATES = 40_000  # llguidance numbers its symbols in 16 bits
MAX_KEY_CLASSES = 32  # the sets of overlapping `patternProperties` that one key may match


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.states: list[State] = []
        self._node_numbers: dict[tuple[Algebra, Refs], int] = {}
        self._state_numbers: dict[State, int] = {}
        self._unbuilt: list[tuple[int, Algebra, Refs]] = []

    def add_node(self, scalars: Term = NOTHING, containers: tuple[int, ...] = ()) -> int:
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

    def object(self, algebra: Algebra, shape: Object) -> int:
        """Listed keys come together, in the author's order."""
        listed = shape.listed()
        members = [
            (name, self.node(algebra, refs), name in shape.required)
            for name in listed
            if not algebra.is_empty(refs := shape.value(name))
        ]
        is_open = not shape.sealed or shape.low > len(members)
        classes = list(_key_classes(algebra, shape, list(listed))) if is_open else []
        extras = tuple(Edge(keys, self.node(algebra, refs), AGAIN) for keys, refs in classes)
        reserved = frozenset(quote(name).encode() for name in listed) if extras else frozenset()

        low = shape.low if shape.low > len(shape.required) else 0
        high = shape.high if extras or shape.high < len(members) else inf
        if shape.sealed and extras:
            high = min(high, low)  # invent no more keys than `minProperties` needs
        counted = min(int(high if high < inf else low), len(members))  # counts beyond it are alike
        self._check_size(algebra, len(members) * (counted + 1))

        def tail(count: int) -> int:
            if count + sum(keys.volume for keys, _ in classes) < low or count > high:
                return self.add_state(State(True))
            more = extras if count < high else ()
            state = State(
                True, more, None, True, max(low - count, 0), high - count, False, reserved
            )
            return self.add_state(state)

        def witness(count: int, keys: Term, refs: Refs) -> int:
            edges = tuple(
                Edge(narrower, self.node(algebra, value + refs), tail(count + 1))
                for wider, value in classes
                if not search.is_empty(narrower := both(wider, keys))
            )
            return self.add_state(State(True, edges, reserved=reserved))

        # row[count] is the state before the current member, with `count` members written.
        row = [witness(n, *shape.witness) if shape.witness else tail(n) for n in range(counted + 1)]
        for name, node, required in reversed(members):
            text = quote(name)
            key, after = word(text), row
            row = []
            for count in range(counted + 1):
                edge = Edge(key, node, after[min(count + 1, counted)], text.encode())
                edges = (edge,) if count < high else ()
                row.append(self.add_state(State(True, edges, None if required else after[count])))
        is_uncounted = (low, high) == (0, inf) and not shape.witness
        if algebra.extra_keys and members and extras and is_uncounted:
            return self._led_by(extras, reserved, row[0])
        return row[0]

    def _led_by(self, extras: tuple[Edge, ...], reserved: frozenset[bytes], start: int) -> int:
        """Lets unlisted keys open the object too, as `$schema` and `_comment` do."""
        edges = tuple(edge._replace(next=len(self.states)) for edge in extras)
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
                enough = not shape.unique or _has_distinct(algebra, item, low)
                again = (Edge(None, self.node(algebra, item), AGAIN),) if room else ()
                state = State(False, again, None, enough, low, shape.high - index, shape.unique)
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


def _has_distinct(algebra: Algebra, refs: Refs, count: int) -> bool:
    """False if there are certainly fewer than `count` values."""
    shapes = algebra.expand(refs) if count > 1 else []
    texts = [shape.text() for shape in shapes if isinstance(shape, Scalar)]
    if count < 2 or len(texts) < len(shapes):
        return True
    term = either(*texts)
    if isinstance(term, Words):
        return len(term.texts) >= count
    for _ in range(min(count, 64)):
        if (text := search.shortest(term)) is None:
            return False
        term = both(term, other_than(word(text)))
    return True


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


def _key_classes(algebra: Algebra, shape: Object, listed: list[str]) -> Iterator[tuple[Term, Refs]]:
    """The unlisted keys, split by which patterns they match, each with its values."""
    if any(not rule.patterns and algebra.is_empty(rule.rest or ()) for rule in shape.rules):
        return
    classes: list[tuple[Term, frozenset[Term]]] = [(shape.keys, frozenset())]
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
