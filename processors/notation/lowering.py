"""Lowers the graph of a reply's calls to a Lark grammar of one notation."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, takewhile

from processors.notation.content import (
    content_of,
    in_apostrophes,
    kinds_of,
    python_escaped,
)
from processors.notation.lexicon import KeyBackreference, Lexicon, Part, Wildcard
from processors.notation.styles import Notation, Quote, Style, Wrap
from processors.regex.patterns import exactly
from processors.regex.terms import (
    EMPTY,
    NOTHING,
    RegexTerm,
    Words,
    both,
    other_than,
    repeat,
    seq,
    word,
    words,
)
from processors.schema.graph.lark_lowering import Embedded, LarkBuilder, Lowering, alternatives
from processors.schema.graph.nodes import Graph
from processors.schema.scalars.strings import escaped

# llguidance 1.7 fails an assertion if a control token is forced while it cannot tell that the
# lexeme before it is over, as after the `4` of a month. There the grammar offers this byte too,
# and the matcher masks it.
DECOY = b"\x00"
_EMPTY = '""'
_QUOTINGS: dict[str, tuple[str, Callable[[RegexTerm], RegexTerm]]] = {
    "none": ("", lambda term: term),
    "json": ('"', escaped),
    "python": ("'", python_escaped),
}


def lower(graph: Graph, notation: Notation, lexicon: Lexicon) -> str:
    """`graph` is an array of `{"name": ..., "arguments": {...}}`."""
    sheet = LarkBuilder()
    nested = _InStyle(graph, sheet, lexicon, notation.nested, "n")
    top = _InStyle(graph, sheet, lexicon, notation.arguments, "a", nested)
    calls = graph.states[graph.nodes[0].containers[0]]
    options = []
    for named in graph.states[graph.nodes[calls.edges[0].value].containers[0]].edges:
        name = content_of(graph.nodes[named.value].scalars)
        (arguments,) = graph.states[named.next].edges
        heads = " | ".join(top.phrase(wrap.before, name, wrap.after) for wrap in notation.names)
        starts = graph.nodes[arguments.value].containers
        bodies = " | ".join(body for start in starts for body in top.container(start))
        options.append(f"({heads}) ({bodies}) {top.phrase(notation.call_end)}")
    sheet.define("call", options)
    more = f"({top.phrase(notation.between or '')} call)*" if calls.high > 1 else ""
    opening, closing = map(top.phrase, notation.calls)
    sheet.define("start", [f"{opening} call {more} {closing}"])
    top.define_rules()
    nested.define_rules()
    return sheet.text


def key_character(style: Style, quote: Quote, lexicon: Lexicon) -> RegexTerm:
    """An unlisted key without quotes ends at the first character of what follows it."""
    first = lexicon.parts(quote.after)[0]
    allowed = exactly(style.key_character)
    return both(allowed, other_than(word(first[0]))) if isinstance(first, str) else allowed


class _InStyle(Lowering):
    """The containers of one style. Those among their values are `inner`'s."""

    def __init__(
        self,
        graph: Graph,
        sheet: LarkBuilder,
        lexicon: Lexicon,
        style: Style,
        prefix: str,
        inner: "_InStyle | None" = None,
    ) -> None:
        self._sheet, self._lexicon, self._style, self._inner = sheet, lexicon, style, inner or self
        super().__init__(
            graph, sheet, self.phrase(style.comma), self.phrase(style.braces.after), prefix
        )

    def phrase(self, *pieces: str | RegexTerm) -> str:
        """Markers and terms in a row. All between two control tokens is one lexeme."""
        parts: list[Part | RegexTerm] = []
        for piece in pieces:
            parts += self._lexicon.parts(piece) if isinstance(piece, str) else [piece]
        return self._symbols(parts)

    def _symbols(self, parts: Iterable[Part | RegexTerm], is_plain: bool = True) -> str:
        """`is_plain` says whether the lexeme before them is a classic regex."""
        symbols = []
        for is_control, run in groupby(parts, lambda part: isinstance(part, int)):
            if is_control:
                first, *others = (f"<[{token}]>" for token in run)
                decoy = self._sheet.terminal(word(DECOY.decode()))
                symbols += [first if is_plain else f"({first} | {decoy})", *others]
                continue
            term = seq(*map(self._term, run))
            is_plain = term.plain
            if term.nullable:
                symbols.append(self._sheet.terminal(both(term, other_than(EMPTY))) + "?")
            else:
                symbols.append(self._sheet.terminal(term))
        return " ".join(symbols) or _EMPTY

    def container(self, start: int) -> Iterator[str]:
        state = self._graph.states[start]
        opening, closing = self._style.braces if state.is_object else self._style.brackets
        can_end, can_go_on = self._outlook(start)
        if can_end:
            # With two gaps in a row, whitespace beyond the first would leave only the closing.
            has_two_gaps = opening.endswith("«gap»") and closing.startswith("«gap»")
            yield self.phrase(opening.removesuffix("«gap»") if has_two_gaps else opening, closing)
        if can_go_on and state.bits:
            yield f"{self.phrase(opening)} {self._rule('u', start)}"
        elif can_go_on:
            yield f"{self.phrase(opening)} {self._rule('m', start)} {self.phrase(closing)}"

    def _value(self, index: int) -> str:
        return self._rule("v", index)

    def _node(self, index: int) -> list[str]:
        style, (scalars, containers) = self._style, self._graph.nodes[index]
        strings, numbers = kinds_of(scalars)
        options = [self._string(quote, each) for each in strings for quote in style.strings]
        options += [self._wrapped(style.around.number, each) for each in alternatives(numbers)]
        for spelling, meaning in style.literals:
            if scalars.matches(meaning):
                wrap = style.around.null if meaning == "null" else style.around.boolean
                options.append(self._wrapped(wrap, word(spelling)))
        for start in containers:
            wrap = (
                style.around.object if self._graph.states[start].is_object else style.around.array
            )
            before, after = map(self.phrase, wrap)
            options += [f"{before} {body} {after}" for body in self._inner.container(start)]
        return options

    def _keyed(self, key: RegexTerm | None, value: str) -> str:
        style = self._style
        if key is None:
            return f"{self.phrase(style.item.before)} {value} {self.phrase(style.item.after)}"
        keys = " | ".join(
            self._key(quote, each) for quote in style.keys for each in alternatives(key)
        )
        return f"({keys}) {value} {self.phrase(style.member_end)}"

    def _key(self, quote: Quote, key: RegexTerm) -> str:
        if quote.escapes != "none":
            return self._string(quote, key)
        content = content_of(key)
        if not isinstance(content, Words):
            content = both(content, repeat(key_character(self._style, quote, self._lexicon)))
        return self.phrase(quote.before, content, quote.after)

    def _string(self, quote: Quote, strings: RegexTerm) -> str:
        if isinstance(strings, Embedded):
            return self._embedded(quote, strings)
        if quote.escapes == "json":
            return self.phrase(quote.before, strings, quote.after)
        content = content_of(strings)
        if quote.escapes == "python":
            return self.phrase(quote.before, in_apostrophes(content, quote.ended_by), quote.after)
        return self._wrapped(Wrap(quote.before, quote.after), content)

    def _embedded(self, quote: Quote, strings: Embedded) -> str:
        """The text that follows it goes with its rules, so that none of their lexemes takes it."""
        mark, spell = _QUOTINGS[quote.escapes]
        after = self._lexicon.parts(mark + quote.after)
        text = list(takewhile(lambda part: not isinstance(part, int), after))
        symbol = strings.write(self._sheet, word(mark), spell, seq(*map(self._term, text)))
        rest = self._symbols(after[len(text) :], is_plain=False)
        return f"{self.phrase(quote.before)} {symbol} {rest}"

    def _wrapped(self, wrap: Wrap, term: RegexTerm) -> str:
        """Bare text. If only text follows it, the lexeme ends as soon as it can."""
        after = self._lexicon.parts(wrap.after)
        if not after or not all(isinstance(part, str) for part in after):
            return self.phrase(wrap.before, term, wrap.after)
        return f"{self.phrase(wrap.before)} {self._sheet.lazy(seq(term, word(wrap.after)))}"

    def _term(self, part: Part | RegexTerm) -> RegexTerm:
        match part:
            case str():
                return word(part)
            case Wildcard():
                return repeat(words(part.characters), part.least, part.most)
            case KeyBackreference():  # the sieve holds it to the key
                return exactly(r"[^>]*")
            case RegexTerm():
                return part
        return NOTHING
