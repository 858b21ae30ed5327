"""Lowers a graph to llguidance's Lark dialect."""

import re
from abc import ABC, abstractmethod

from processors.regex.terms import (
    EMPTY,
    NOTHING,
    Either,
    RegexTerm,
    both,
    either,
    other_than,
    word,
)
from processors.schema.graph.lark_builder import (
    Embedded,
    LarkBuilder,
    alternatives,
    quantifier,
)
from processors.schema.graph.nodes import AGAIN, Edge, Graph, Node, State
from processors.schema.layout import MAX_WHITESPACE_CHARS, Whitespace, separators
from processors.schema.scalars.strings import escaped


def lower(graph: Graph, whitespace: Whitespace, tail: str = "") -> str:
    """Returns the grammar. `tail` is fixed text after the document, which a token may run into."""
    return _JsonLowering(graph, whitespace).grammar(tail)


def lower_text(term: RegexTerm) -> str:
    """Returns the grammar of plain text that `term` matches."""
    nonempty = both(term, other_than(EMPTY)) if term.nullable else term
    # llguidance has no empty lexemes, so the empty text becomes an option of the start rule.
    if nonempty is NOTHING:
        return 'start: ""'
    grammar = lower(Graph([Node(nonempty, ())], [], [], []), "compact")
    return grammar.replace("start:", 'start: "" |', 1) if term.nullable else grammar


class Lowering(ABC):
    """Writes the rules for the insides of containers. A subclass spells the keys and the values."""

    def __init__(
        self, graph: Graph, builder: LarkBuilder, comma: str, object_close: str, prefix: str = ""
    ) -> None:
        self._graph, self._builder, self._prefix = graph, builder, prefix
        self._comma, self._object_close = comma, object_close
        self._rules: set[str] = set()
        self._pending: list[tuple[str, int]] = []

    def define_rules(self) -> None:
        """Defines the rules that have been named so far, and all that those name."""
        options_by_kind = {"v": self._node, "m": self._members, "u": self._unordered}
        for kind, index in self._pending:
            self._builder.define(self._rule(kind, index), options_by_kind[kind](index))

    @abstractmethod
    def _value(self, index: int) -> str:
        """Returns the symbol for a node."""

    @abstractmethod
    def _node(self, index: int) -> list[str]:
        """Returns the options of a node's rule."""

    @abstractmethod
    def _with_key(self, key: RegexTerm | None, value: str) -> str:
        """Returns the symbols of a member, or of an item if `key` is None."""

    def _rule(self, kind: str, index: int) -> str:
        """Returns a rule's name, and leaves it for `define_rules` to define.

        `kind` is "v" for a node's value, "m" for the members from a state of a chain, and "u" for
        an unordered state.
        """
        name = f"{self._prefix}{kind}{index}"
        if name not in self._rules:
            self._rules.add(name)
            self._pending.append((kind, index))
        return name

    def _can_end_and_continue(self, index: int) -> tuple[bool, bool]:
        """Returns whether the container can end in this state, and whether it can continue."""
        states = self._graph.states
        state = states[index]
        while not state.edges and state.skip is not None:
            state = states[state.skip]
        return self._graph.state_costs[index] == 1, bool(state.edges)

    def _members(self, index: int) -> list[str]:
        """Returns the options for one or more members, from this state to the container's end."""
        state = self._graph.states[index]
        if state.edges and state.edges[0].next == AGAIN:
            member = f"({' | '.join(map(self._member, state.edges))})"
            more = quantifier(max(state.low - 1, 0), state.high - 1)
            return [f"{member} ({self._comma} {member}){more}" if state.high > 1 else member]
        options = []
        for edge in state.edges:
            can_end, can_continue = self._can_end_and_continue(edge.next)
            if can_end:
                options.append(self._member(edge))
            if can_continue:
                options.append(f"{self._member(edge)} {self._comma} {self._rule('m', edge.next)}")
        if state.skip is not None and self._can_end_and_continue(state.skip)[1]:
            options.append(self._rule("m", state.skip))
        return options

    def _unordered(self, index: int) -> list[str]:
        """Returns the options for one or more members in any order, and the closing brace.

        The rule's parameter remembers the keys so far. Members that it has no room for, and those
        with unlisted keys, go round a plain loop, and the guards keep them from repeating.
        """
        state = self._graph.states[index]
        remembered = state.remembered
        name = f"{self._prefix}u{index}"
        once = [edge for edge in state.edges if edge.bit & remembered]
        looping = self._loop_member(
            [edge for edge in state.edges if not edge.bit & remembered], f"{name}_other"
        )
        if not once:
            return [f"{looping} ({self._comma} {looping})* {self._object_close}"]
        pick, rest = f"{name}_pick", f"{name}_rest"
        after = f"{name}_loop {rest}" if looping else rest
        picks = []
        for edge in once:
            effect, condition = _parameter_update(state, edge.bit)
            picks.append(f"{self._member(edge)} {after}::{effect} %if {condition}")
        self._builder.define(f"{pick}::_", picks)
        all_taken = _all_written(state, sum({edge.bit for edge in once}))
        may_close = _all_written(state, state.required & remembered)
        endings = [
            f"{self._object_close} %if {may_close}",
            f"{self._comma} {pick}::_ %if not({all_taken})",
        ]
        self._builder.define(f"{rest}::_", endings)
        if not looping:
            return [f"{pick}::0x0"]
        self._builder.define(f"{name}_loop", [f"({self._comma} {looping})*"])
        return [f"{pick}::0x0", f"{looping} {after}::0x0"]

    def _loop_member(self, edges: list[Edge], name: str) -> str:
        """Defines `name` as any one of `edges` and returns it, or "" if there are no edges.

        Keys that have the same value share a lexeme.
        """
        keys: dict[str, list[RegexTerm]] = {}
        for edge in edges:
            keys.setdefault(self._value(edge.value), []).append(edge.key or NOTHING)
        if not keys:
            return ""
        options = [
            self._with_key(part, value)
            for value, terms in keys.items()
            for part in alternatives(either(*terms))
        ]
        self._builder.define(name, options)
        return name

    def _member(self, edge: Edge) -> str:
        return self._with_key(edge.key, self._value(edge.value))


class _JsonLowering(Lowering):
    def __init__(self, graph: Graph, whitespace: Whitespace) -> None:
        super().__init__(graph, LarkBuilder(), "COMMA", "OBJECT_CLOSE")
        self._whitespace = whitespace

    def grammar(self, tail: str) -> str:
        builder = self._builder
        comma, colon = (text.decode() for text in separators(self._whitespace))
        gap = rf"[ \t\n\r]{{0,{MAX_WHITESPACE_CHARS}}}" if self._whitespace == "flexible" else ""
        builder.define(
            "start", [f"{self._value(0)} {builder.terminal(word(tail)) if tail else ''}"]
        )
        builder.define("COMMA", [f"/{gap}{comma}{gap}/"])
        builder.define("COLON", [f"/{gap}{colon}{gap}/"])
        for name, opener, closer in (("OBJECT", "{", "}"), ("ARRAY", "[", "]")):
            builder.define(f"{name}_OPEN", [rf"/\{opener}{gap}/"])
            builder.define(f"{name}_CLOSE", [rf"/{gap}\{closer}/"])
            builder.define(f"{name}_EMPTY", [rf"/\{opener}{gap}\{closer}/"])
        self.define_rules()
        return builder.text

    def _value(self, index: int) -> str:
        scalars, containers = self._graph.nodes[index]
        if containers or isinstance(scalars, Either | Embedded):
            return self._rule("v", index)
        return self._builder.terminal(scalars)

    def _node(self, index: int) -> list[str]:
        scalars, containers = self._graph.nodes[index]
        if isinstance(scalars, Embedded):
            return [scalars.write(self._builder, word('"'), escaped, word('"'))]
        options = [self._builder.terminal(part) for part in alternatives(scalars)]
        for start in containers:
            name = "OBJECT" if self._graph.states[start].is_object else "ARRAY"
            can_end, can_continue = self._can_end_and_continue(start)
            if can_end:
                options.append(f"{name}_EMPTY")
            if can_continue and self._graph.states[start].bits:
                options.append(f"OBJECT_OPEN {self._rule('u', start)}")
            elif can_continue:
                options.append(f"{name}_OPEN {self._rule('m', start)} {name}_CLOSE")
        return options

    def _with_key(self, key: RegexTerm | None, value: str) -> str:
        return f"{self._builder.terminal(key)} COLON {value}" if key else value


def _parameter_update(state: State, bit: int) -> tuple[str, str]:
    """Returns how the member with this bit changes the parameter, and when it is allowed."""
    place = bit.bit_length() - 1
    if bit & state.ordered:
        counter = f"[0:{state.counter_width}]"
        return f"incr({counter})", f"eq({counter}, {place})"
    flag = place - state.ordered.bit_count() + state.counter_width
    return f"set_bit({flag})", f"bit_clear({flag})"


def _all_written(state: State, bits: int) -> str:
    """Returns the condition that all ordered members, and those with these bits, have come."""
    width, ordered = state.counter_width, state.ordered.bit_count()
    conditions = [f"eq([0:{width}], {ordered})"] if ordered else []
    flags = f"{bits >> ordered << width:b}"[::-1]  # the parameter's bits, the lowest first
    conditions += [f"is_ones([{run.start()}:{run.end()}])" for run in re.finditer("1+", flags)]
    while len(conditions) > 1:  # Join them in a balanced tree, as llguidance limits nesting.
        conditions = [*conditions[2:], f"and({conditions[0]}, {conditions[1]})"]
    return conditions[0] if conditions else "true"
