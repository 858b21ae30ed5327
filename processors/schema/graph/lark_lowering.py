"""Lowers a graph to llguidance's Lark dialect.

A client's text only ever appears as escaped code points inside a regex, so it cannot be syntax.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf

from processors.regex.terms import (
    EMPTY,
    NOTHING,
    Both,
    Chars,
    Either,
    Not,
    RegexTerm,
    Repeat,
    Seq,
    Words,
    both,
    either,
    other_than,
    per_term,
    word,
)
from processors.schema.graph.nodes import AGAIN, Edge, Graph, Node, State
from processors.schema.layout import MAX_GAP, Whitespace, separators
from processors.schema.scalars.strings import escaped


def lower(graph: Graph, whitespace: Whitespace, tail: str = "") -> str:
    """`tail` is fixed text after the document, which its last token may run into."""
    return _InJson(graph, whitespace).grammar(tail)


def lower_text(term: RegexTerm) -> str:
    """llguidance has no empty lexemes, so the empty text becomes an option of the rule."""
    nonempty = both(term, other_than(EMPTY)) if term.nullable else term
    if nonempty is NOTHING:
        return 'start: ""'
    grammar = lower(Graph([Node(nonempty, ())], [], [], []), "compact")
    return grammar.replace("start:", 'start: "" |', 1) if term.nullable else grammar


class LarkBuilder:
    """The text of a grammar, as it is written."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._terminals: dict[RegexTerm, str] = {}
        self._lazy: set[str] = set()

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def define(self, name: str, options: list[str]) -> None:
        self._lines.append(name + ": " + "\n | ".join(options))

    def terminal(self, term: RegexTerm) -> str:
        if term not in self._terminals:
            definition = self._expression(term if term.lowerable else widened(term))
            self._terminals[term] = name = f"T{len(self._terminals)}"
            self._lines.append(f"{name}: {definition}")
        return self._terminals[term]

    def lazy(self, term: RegexTerm) -> str:
        """A symbol for the shortest match, where a terminal takes the longest."""
        terminal = self.terminal(term)
        if (name := f"lazy_{terminal.lower()}") not in self._lazy:
            self._lazy.add(name)
            self.define(f"{name}[lazy]", [terminal])
        return name

    def _expression(self, term: RegexTerm) -> str:
        if term.plain:
            return f"/{_regex(term)}/"
        match term:
            case Not():
                return f"~{self.terminal(term.inner)}"
            case Repeat():
                return self.terminal(term.inner) + _times(term.low, term.high)
            case Seq() | Either() | Both():
                operator = {Seq: " ", Either: " | ", Both: " & "}[type(term)]
                return operator.join(map(self.terminal, term.parts))
        raise TypeError(term)


class Embedded(Seq, ABC):
    """The strings that a client's own grammar accepts. To all but a lowering it is any string."""

    @abstractmethod
    def write(
        self,
        sheet: LarkBuilder,
        before: RegexTerm,
        spell: Callable[[RegexTerm], RegexTerm],
        after: RegexTerm,
    ) -> str:
        """The symbol for such a string, between these quotes or tags. `spell` escapes its text."""


class Lowering(ABC):
    """The rules for the insides of containers. A subclass spells the keys and the values."""

    def __init__(
        self, graph: Graph, sheet: LarkBuilder, comma: str, object_close: str, prefix: str = ""
    ) -> None:
        self._graph, self._sheet, self._prefix = graph, sheet, prefix
        self._comma, self._object_close = comma, object_close
        self._rules: set[str] = set()
        self._pending: list[tuple[str, int]] = []

    def define_rules(self) -> None:
        """Those that have been named so far, and all that they name."""
        for kind, index in self._pending:
            options = {"v": self._node, "m": self._members, "u": self._unordered}[kind](index)
            self._sheet.define(self._rule(kind, index), options)

    @abstractmethod
    def _value(self, index: int) -> str:
        """The symbol for a node."""

    @abstractmethod
    def _node(self, index: int) -> list[str]:
        """The options of a node's rule."""

    @abstractmethod
    def _keyed(self, key: RegexTerm | None, value: str) -> str:
        """A member, or without a key an item."""

    def _rule(self, kind: str, index: int) -> str:
        name = f"{self._prefix}{kind}{index}"
        if name not in self._rules:
            self._rules.add(name)
            self._pending.append((kind, index))
        return name

    def _outlook(self, index: int) -> tuple[bool, bool]:
        """Whether the container can end here, and whether it can have another member."""
        states = self._graph.states
        state = states[index]
        while not state.edges and state.skip is not None:
            state = states[state.skip]
        return self._graph.state_costs[index] == 1, bool(state.edges)

    def _members(self, index: int) -> list[str]:
        """One or more members, from this state to the container's end."""
        state = self._graph.states[index]
        if state.edges and state.edges[0].next == AGAIN:
            member = f"({' | '.join(map(self._member, state.edges))})"
            more = _times(max(state.low - 1, 0), state.high - 1)
            return [f"{member} ({self._comma} {member}){more}" if state.high > 1 else member]
        options = []
        for edge in state.edges:
            can_end, can_go_on = self._outlook(edge.next)
            if can_end:
                options.append(self._member(edge))
            if can_go_on:
                options.append(f"{self._member(edge)} {self._comma} {self._rule('m', edge.next)}")
        if state.skip is not None and self._outlook(state.skip)[1]:
            options.append(self._rule("m", state.skip))
        return options

    def _unordered(self, index: int) -> list[str]:
        """One or more members in any order, and the closing brace.

        A rule's parameter remembers the keys so far. Members that it has no room for, and those
        with unlisted keys, go round a plain loop, and the guards keep them from repeating.
        """
        state = self._graph.states[index]
        remembered = state.remembered
        once = [edge for edge in state.edges if edge.bit & remembered]
        looping = self._looping([edge for edge in state.edges if not edge.bit & remembered], index)
        if not once:
            return [f"{looping} ({self._comma} {looping})* {self._object_close}"]
        pick, rest = f"{self._prefix}u{index}_pick", f"{self._prefix}u{index}_rest"
        after = f"{self._prefix}u{index}_loop {rest}" if looping else rest
        picks = []
        for edge in once:
            effect, condition = _remembering(state, edge.bit)
            picks.append(f"{self._member(edge)} {after}::{effect} %if {condition}")
        self._sheet.define(f"{pick}::_", picks)
        all_taken = _has_all(state, sum({edge.bit for edge in once}))
        may_close = _has_all(state, state.required & remembered)
        endings = [
            f"{self._object_close} %if {may_close}",
            f"{self._comma} {pick}::_ %if not({all_taken})",
        ]
        self._sheet.define(f"{rest}::_", endings)
        if not looping:
            return [f"{pick}::0x0"]
        self._sheet.define(f"{self._prefix}u{index}_loop", [f"({self._comma} {looping})*"])
        return [f"{pick}::0x0", f"{looping} {after}::0x0"]

    def _looping(self, edges: list[Edge], index: int) -> str:
        """A rule for any one of `edges`, if there are any. Keys with one value share a lexeme."""
        keys: dict[str, list[RegexTerm]] = {}
        for edge in edges:
            keys.setdefault(self._value(edge.value), []).append(edge.key or NOTHING)
        if not keys:
            return ""
        options = [
            self._keyed(part, value)
            for value, terms in keys.items()
            for part in alternatives(either(*terms))
        ]
        self._sheet.define(f"{self._prefix}u{index}_other", options)
        return f"{self._prefix}u{index}_other"

    def _member(self, edge: Edge) -> str:
        return self._keyed(edge.key, self._value(edge.value))


class _InJson(Lowering):
    def __init__(self, graph: Graph, whitespace: Whitespace) -> None:
        super().__init__(graph, LarkBuilder(), "COMMA", "OBJECT_CLOSE")
        self._whitespace = whitespace

    def grammar(self, tail: str) -> str:
        sheet = self._sheet
        comma, colon = (text.decode() for text in separators(self._whitespace))
        gap = rf"[ \t\n\r]{{0,{MAX_GAP}}}" if self._whitespace == "flexible" else ""
        sheet.define("start", [f"{self._value(0)} {sheet.terminal(word(tail)) if tail else ''}"])
        sheet.define("COMMA", [f"/{gap}{comma}{gap}/"])
        sheet.define("COLON", [f"/{gap}{colon}{gap}/"])
        for name, opener, closer in (("OBJECT", "{", "}"), ("ARRAY", "[", "]")):
            sheet.define(f"{name}_OPEN", [rf"/\{opener}{gap}/"])
            sheet.define(f"{name}_CLOSE", [rf"/{gap}\{closer}/"])
            sheet.define(f"{name}_EMPTY", [rf"/\{opener}{gap}\{closer}/"])
        self.define_rules()
        return sheet.text

    def _value(self, index: int) -> str:
        scalars, containers = self._graph.nodes[index]
        if containers or isinstance(scalars, Either | Embedded):
            return self._rule("v", index)
        return self._sheet.terminal(scalars)

    def _node(self, index: int) -> list[str]:
        scalars, containers = self._graph.nodes[index]
        if isinstance(scalars, Embedded):
            return [scalars.write(self._sheet, word('"'), escaped, word('"'))]
        options = [self._sheet.terminal(part) for part in alternatives(scalars)]
        for start in containers:
            name = "OBJECT" if self._graph.states[start].is_object else "ARRAY"
            can_end, can_go_on = self._outlook(start)
            if can_end:
                options.append(f"{name}_EMPTY")
            if can_go_on and self._graph.states[start].bits:
                options.append(f"OBJECT_OPEN {self._rule('u', start)}")
            elif can_go_on:
                options.append(f"{name}_OPEN {self._rule('m', start)} {name}_CLOSE")
        return options

    def _keyed(self, key: RegexTerm | None, value: str) -> str:
        return f"{self._sheet.terminal(key)} COLON {value}" if key else value


def alternatives(term: RegexTerm) -> list[RegexTerm]:
    """A string stays a lexeme of its own: llguidance's fast path for plain text needs that."""
    parts = term.parts if isinstance(term, Either) else [term]
    return [part for part in parts if part is not NOTHING]


def _remembering(state: State, bit: int) -> tuple[str, str]:
    """How a member changes the parameter, and when it may come."""
    place = bit.bit_length() - 1
    if bit & state.ordered:
        counter = f"[0:{state.counter_width}]"
        return f"incr({counter})", f"eq({counter}, {place})"
    flag = place - state.ordered.bit_count() + state.counter_width
    return f"set_bit({flag})", f"bit_clear({flag})"


def _has_all(state: State, bits: int) -> str:
    """The condition that the members with these bits have come, and all the ordered ones."""
    width, ordered = state.counter_width, state.ordered.bit_count()
    conditions = [f"eq([0:{width}], {ordered})"] if ordered else []
    flags = f"{bits >> ordered << width:b}"[::-1]
    conditions += [f"is_ones([{run.start()}:{run.end()}])" for run in re.finditer("1+", flags)]
    while len(conditions) > 1:  # as a balanced tree, for llguidance limits their nesting
        conditions = [*conditions[2:], f"and({conditions[0]}, {conditions[1]})"]
    return conditions[0] if conditions else "true"


def widened(term: RegexTerm) -> RegexTerm:
    """Without the parts that only a guard can enforce. They are always intersected with others."""
    if term.lowerable:
        return term
    match term:
        case Both():
            return both(*(part for part in term.parts if part.lowerable))
        case Either():
            return either(*map(widened, term.parts))
    raise TypeError(term)


def _times(low: int, high: float) -> str:
    if high == inf:
        return f"{{{low},}}" if low else "*"
    return f"{{{low},{int(high)}}}"


@per_term
def _regex(term: RegexTerm) -> str:
    match term:
        case Words():
            texts = "|".join(map(_literal, sorted(term.texts)))
            return f"(?:{texts})" if term is not NOTHING else r"[^\s\S]"
        case Chars():
            return f"[{''.join(rf'{_code(start)}-{_code(end - 1)}' for start, end in term.ranges)}]"
        case Seq():
            return "".join(map(_regex, term.parts))
        case Either():
            return f"(?:{'|'.join(sorted(map(_regex, term.parts)))})"
        case Repeat():
            return f"(?:{_regex(term.inner)}){_times(term.low, term.high)}"
    raise TypeError(term)


def _code(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else rf"\x{{{code:x}}}"


class _Escapes(dict[int, str]):
    def __missing__(self, code: int) -> str:
        return _code(code)


_ESCAPES = _Escapes({code: _code(code) for code in range(128)} | {ord(c): c for c in '"_'})


def _literal(text: str) -> str:
    return text.translate(_ESCAPES)
