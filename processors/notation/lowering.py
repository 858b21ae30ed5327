"""Lowers the graph of a reply's calls to the Lark grammar of their text in one notation."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, takewhile

from processors.notation.content import content_of, python_escaped, python_string, split_scalars
from processors.notation.markers import NAME_AGAIN, KeyBackreference, Lexicon, MarkerPart, Wildcard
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
from processors.schema.graph.lark_builder import Embedded, LarkBuilder, alternatives
from processors.schema.graph.lark_lowering import Lowering
from processors.schema.graph.nodes import Graph
from processors.schema.scalars.strings import escaped

# llguidance 1.7 fails an assertion if a control token is forced while it cannot tell that the
# previous lexeme has ended, as after the `4` of a month. In such places the grammar offers this
# byte as an alternative, so that the token is not forced. `NotationStateSource` masks the byte out.
LEXER_WORKAROUND_BYTE = b"\x00"
_EMPTY_SYMBOL = '""'
# For each value of `Quote.escapes`: the quotation mark, and the function that escapes the content.
_QUOTING: dict[str, tuple[str, Callable[[RegexTerm], RegexTerm]]] = {
    "none": ("", lambda term: term),
    "json": ('"', escaped),
    "python": ("'", python_escaped),
}


def lower(graph: Graph, notation: Notation, lexicon: Lexicon) -> str:
    """Returns the Lark text. `graph` describes an array of `{"name": ..., "arguments": {...}}`."""
    builder = LarkBuilder()
    nested = _StyleLowering(graph, builder, lexicon, notation.nested, prefix="n")
    top = _StyleLowering(graph, builder, lexicon, notation.arguments, prefix="a", nested=nested)
    array_state = graph.states[graph.nodes[0].containers[0]]
    call_state = graph.states[graph.nodes[array_state.edges[0].value].containers[0]]
    call_ends = " | ".join(map(top.symbols, (notation.call_end, *notation.other_call_ends)))
    calls = []
    for name_edge in call_state.edges:  # There is one for each tool.
        name = content_of(graph.nodes[name_edge.value].scalars)
        (arguments_edge,) = graph.states[name_edge.next].edges
        names = " | ".join(top.symbols(*_around_name(wrap, name)) for wrap in notation.names)
        starts = graph.nodes[arguments_edge.value].containers
        arguments = " | ".join(each for start in starts for each in top.container_options(start))
        calls.append(f"({names}) ({arguments}) ({call_ends})")
    builder.define("call", calls)
    more_calls = f"({top.symbols(notation.between or '')} call)*" if array_state.high > 1 else ""
    opening, closing = map(top.symbols, notation.calls)
    builder.define("start", [f"{opening} call {more_calls} {closing}"])
    top.define_rules()
    nested.define_rules()
    return builder.text


def _around_name(wrap: Wrap, name: RegexTerm) -> Iterator[str | RegexTerm]:
    """Yields the name between its markers. Where the second repeats it, that is the same name."""
    yield wrap.before
    for marker in wrap.after.split(NAME_AGAIN):
        yield from (name, marker)


def unlisted_key_character(style: Style, quote: Quote, lexicon: Lexicon) -> RegexTerm:
    """Returns the characters that an unquoted key may have, if the schema does not list the key.

    The first character of the marker after the key is left out, because it ends the key.
    """
    following = lexicon.split(quote.after)[0]
    allowed = exactly(style.key_character)
    return both(allowed, other_than(word(following[0]))) if isinstance(following, str) else allowed


class _StyleLowering(Lowering):
    """Lowers objects and arrays in one style. `nested` lowers the containers inside them."""

    def __init__(
        self,
        graph: Graph,
        builder: LarkBuilder,
        lexicon: Lexicon,
        style: Style,
        prefix: str,
        nested: "_StyleLowering | None" = None,
    ) -> None:
        self._builder, self._lexicon, self._style = builder, lexicon, style
        self._nested = nested or self
        comma, object_close = self.symbols(style.comma), self.symbols(style.braces.after)
        super().__init__(graph, builder, comma, object_close, prefix)

    def symbols(self, *pieces: str | RegexTerm) -> str:
        """Returns the Lark symbols for a sequence of markers and regex terms."""
        parts: list[MarkerPart | RegexTerm] = []
        for piece in pieces:
            parts += self._lexicon.split(piece) if isinstance(piece, str) else [piece]
        return self._symbols_of_parts(parts)

    def _symbols_of_parts(
        self, parts: Iterable[MarkerPart | RegexTerm], follows_classic_regex: bool = True
    ) -> str:
        """Returns a symbol for each control token, and one lexeme for each run of other parts.

        A control token needs `LEXER_WORKAROUND_BYTE` unless the lexeme before it is a classic
        regex. `follows_classic_regex` says whether the lexeme before the first part is one.
        """
        symbols = []
        for is_control, run in groupby(parts, lambda part: isinstance(part, int)):
            if is_control:
                first, *others = (f"<[{token}]>" for token in run)
                workaround = self._builder.terminal(word(LEXER_WORKAROUND_BYTE.decode()))
                symbols.append(first if follows_classic_regex else f"({first} | {workaround})")
                symbols += others
                continue
            term = seq(*map(_term_of_part, run))
            follows_classic_regex = term.is_classic
            if term.nullable:  # llguidance has no empty lexemes.
                symbols.append(self._builder.terminal(both(term, other_than(EMPTY))) + "?")
            else:
                symbols.append(self._builder.terminal(term))
        return " ".join(symbols) or _EMPTY_SYMBOL

    def container_options(self, start: int) -> Iterator[str]:
        """Yields the symbols for the container that starts in this state: empty, and not empty."""
        state = self._graph.states[start]
        opening, closing = self._style.braces if state.is_object else self._style.brackets
        can_be_empty, can_have_members = self._can_end_and_continue(start)
        if can_be_empty:
            # An empty container gets one gap, not two in a row. Otherwise, whitespace beyond the
            # first gap's limit would commit the model to leaving the container empty.
            has_two_gaps = opening.endswith("«gap»") and closing.startswith("«gap»")
            yield self.symbols(opening.removesuffix("«gap»") if has_two_gaps else opening, closing)
        if can_have_members and state.bits:  # The rule for unordered keys includes the closing.
            yield f"{self.symbols(opening)} {self._rule('u', start)}"
        elif can_have_members:
            yield f"{self.symbols(opening)} {self._rule('m', start)} {self.symbols(closing)}"

    def _value(self, index: int) -> str:
        return self._rule("v", index)

    def _node(self, index: int) -> list[str]:
        style, wraps = self._style, self._style.around
        scalars, containers = self._graph.nodes[index]
        strings, numbers = split_scalars(scalars)
        options = [self._string_symbols(quote, each) for each in strings for quote in style.strings]
        options += [self._bare_text_symbols(wraps.number, each) for each in alternatives(numbers)]
        for spelling, json_text in style.literals:
            if scalars.matches(json_text):
                wrap = wraps.null if json_text == "null" else wraps.boolean
                options.append(self._bare_text_symbols(wrap, word(spelling)))
        for start in containers:
            wrap = wraps.object if self._graph.states[start].is_object else wraps.array
            before, after = map(self.symbols, wrap)
            bodies = self._nested.container_options(start)
            options += [f"{before} {body} {after}" for body in bodies]
        return options

    def _with_key(self, key: RegexTerm | None, value: str) -> str:
        style = self._style
        if key is None:
            return f"{self.symbols(style.item.before)} {value} {self.symbols(style.item.after)}"
        keys = " | ".join(
            self._key_symbols(quote, each) for quote in style.keys for each in alternatives(key)
        )
        return f"({keys}) {value} {self.symbols(style.member_end)}"

    def _key_symbols(self, quote: Quote, key: RegexTerm) -> str:
        if quote.escapes != "none":
            return self._string_symbols(quote, key)
        content = content_of(key)
        if not isinstance(content, Words):
            character = unlisted_key_character(self._style, quote, self._lexicon)
            content = both(content, repeat(character))
        return self.symbols(quote.before, content, quote.after)

    def _string_symbols(self, quote: Quote, strings: RegexTerm) -> str:
        if isinstance(strings, Embedded):
            return self._client_grammar_symbols(quote, strings)
        if quote.escapes == "json":
            return self.symbols(quote.before, strings, quote.after)
        content = content_of(strings)
        if quote.escapes == "python":
            quoted = python_string(content, quote.ended_by)
            return self.symbols(quote.before, quoted, quote.after)
        return self._bare_text_symbols(Wrap(quote.before, quote.after), content)

    def _client_grammar_symbols(self, quote: Quote, strings: Embedded) -> str:
        """Returns the symbols for a string whose content follows a client's own grammar.

        The text that closes the string is lowered as a part of that grammar. Its lexemes are then
        split so that none of them can consume the closing text.
        """
        quotation_mark, escape = _QUOTING[quote.escapes]
        after = self._lexicon.split(quotation_mark + quote.after)
        before_control_token = list(takewhile(lambda part: not isinstance(part, int), after))
        closing = seq(*map(_term_of_part, before_control_token))
        string = strings.write(self._builder, word(quotation_mark), escape, closing)
        remaining_parts = after[len(before_control_token) :]
        remainder = self._symbols_of_parts(remaining_parts, follows_classic_regex=False)
        return f"{self.symbols(quote.before)} {string} {remainder}"

    def _bare_text_symbols(self, wrap: Wrap, term: RegexTerm) -> str:
        """Returns the symbols for an unquoted value between two markers.

        If the closing marker is plain text, the value could consume it. So the two become one lazy
        lexeme, which ends at its first match.
        """
        after = self._lexicon.split(wrap.after)
        if not after or not all(isinstance(part, str) for part in after):
            return self.symbols(wrap.before, term, wrap.after)
        return f"{self.symbols(wrap.before)} {self._builder.lazy(seq(term, word(wrap.after)))}"


def _term_of_part(part: MarkerPart | RegexTerm) -> RegexTerm:
    match part:
        case str():
            return word(part)
        case Wildcard():
            return repeat(words(part.characters), part.min_length, part.max_length)
        case KeyBackreference():  # The grammar takes any key here. `ToolFormatMask` checks it.
            return exactly(r"[^>]*")
        case RegexTerm():
            return part
    return NOTHING
