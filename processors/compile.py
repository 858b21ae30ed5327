"""The pipeline's front: a grammar from a schema, a set of tools, a regex, choices or rules."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from math import inf
from typing import NamedTuple

from processors.backends import llguidance_loader
from processors.document.endings import EndingSearch
from processors.document.fillable import without_unfillable
from processors.document.incremental_parser import IncrementalParser
from processors.errors import SchemaError
from processors.grammars import lowering
from processors.grammars.rules import Rules
from processors.regex import search
from processors.regex.patterns import containing
from processors.regex.syntax import TEXT, UnsupportedPatternError
from processors.regex.terms import NOTHING, RegexTerm, Words, word, words
from processors.schema.algebra.algebra import Algebra, sealed
from processors.schema.algebra.shapes import Object, Role
from processors.schema.grammar import Grammar
from processors.schema.graph import lark_lowering
from processors.schema.graph.build import Builder
from processors.schema.graph.nodes import Edge, Graph, Node, State
from processors.schema.graph.prune import prune
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.scalars.strings import quote
from processors.schema.source.client_schema import ClientSchema, Schema
from processors.schema.verbatim_keyword import VerbatimNode

INPUT = "input"  # the one argument of a tool that takes text

AddRoot = Callable[[Builder, Algebra], int]


class _Built(NamedTuple):
    algebra: Algebra
    graph: Graph
    verbatim: dict[int, VerbatimNode]

    @property
    def is_empty(self) -> bool:
        return self.graph.node_costs[0] == inf


def schema_grammar(
    source: ClientSchema, whitespace: Whitespace, extra_keys: bool, key_order: KeyOrder = "auto"
) -> Grammar:
    algebra, graph, verbatim = _satisfied(source, extra_keys, key_order, _add_value)
    return _lowered(graph, verbatim, whitespace, checked_after=tuple(algebra.left))


@cache
def object_grammar(whitespace: Whitespace) -> Grammar:
    graph = _satisfied(ClientSchema('{"type": "object"}'), True, "any", _add_value).graph
    return Grammar(graph, None, whitespace)


def calls_grammar(
    tools: list[ClientSchema],
    whitespace: Whitespace,
    extra_keys: bool,
    key_order: KeyOrder = "auto",
    is_parallel: bool = False,
    inputs: Mapping[str, Rules] = {},
) -> Grammar:
    """`{"name": ..., "arguments": {...}}`. `processors.notation` turns it into a model's own.

    A tool that is among the `inputs` takes one string, which those rules describe.
    """

    def member(key: str, value: int, following: int) -> Edge:
        return Edge(word(quote(key)), value, following, quote(key).encode())

    builder = Builder(key_order)
    root = builder.add_node()
    end = builder.add_state(State(True, final=True))
    names: list[Edge] = []
    left: list[str] = []
    for tool in tools:
        algebra = _satisfied(tool, extra_keys, key_order, _add_object).algebra
        if rules := inputs.get(tool.tool or ""):
            text = member(INPUT, builder.add_node(lowering.string_of(rules)), end)
            value = builder.add_node(NOTHING, (builder.add_state(State(True, (text,))),))
        else:
            value = _add_object(builder, algebra)
        arguments = member("arguments", value, end)
        name = builder.add_node(word(quote(tool.tool)))
        names.append(member("name", name, builder.add_state(State(True, (arguments,)))))
        left += [f"{tool.tool}#{pointer}" for pointer in algebra.left]
    start = builder.add_state(State(True, tuple(names)))
    builder.nodes[root] = Node(NOTHING, (start,))
    builder.finish()
    graph, _ = without_unfillable(prune(builder.nodes, builder.states))
    grammar = _lowered(graph, builder.verbatim, whitespace, tuple(left))
    return replace(
        grammar,
        most_calls=inf if is_parallel else 1,
        key_order=key_order,
        is_closable=not any(tool.tool in inputs for tool in tools),
    )


def regex_grammar(pattern: str) -> Grammar:
    """Plain text that `pattern` matches from end to end."""
    try:
        containing(pattern)  # on its own first, so that it cannot close the group below
        term, exact = containing(f"^(?:{pattern})$")
    except UnsupportedPatternError as error:
        raise SchemaError("invalid_schema", f"the regex has {error}") from None
    return _text_grammar(term, () if exact else ("",))


def choice_grammar(choices: list[str]) -> Grammar:
    return _text_grammar(words(choices), ())


def rules_grammar(rules: Rules) -> Grammar:
    """Plain text that llguidance alone follows. A list of words still gets its usual tokens."""
    graph = prune([Node(rules.start if isinstance(rules.start, Words) else TEXT, ())], [])
    return Grammar(graph, lowering.lower(rules), "compact", is_json=False, is_closable=False)


def _text_grammar(term: RegexTerm, checked_after: tuple[str, ...]) -> Grammar:
    if search.is_empty(term):
        raise SchemaError("unsatisfiable_schema", "no text matches")
    graph = prune([Node(term, ())], [])
    return Grammar(graph, lark_lowering.lower_text(term), "compact", b"", False, checked_after)


def validate_grammar(grammar: Grammar) -> bytes:
    """The shortest document we can find, once llguidance has shown that it can load the grammar."""
    if grammar.lark:
        llguidance_loader.validate(grammar.lark)
    return shortest_document(grammar)


def shortest_document(grammar: Grammar) -> bytes:
    walker = IncrementalParser(grammar)
    if ending := EndingSearch(walker).ending(walker.start):
        return ending.text
    raise SchemaError("schema_too_complex", "no document was found within the search limit")


def _lowered(
    graph: Graph,
    verbatim: dict[int, VerbatimNode],
    whitespace: Whitespace,
    checked_after: tuple[str, ...] = (),
) -> Grammar:
    text = lark_lowering.lower(graph, whitespace)
    return Grammar(graph, text, whitespace, b"", True, checked_after, verbatim)


def _add_value(builder: Builder, algebra: Algebra, schema: Schema | None = None) -> int:
    root = algebra.source.root if schema is None else schema
    return builder.node(algebra, algebra.refs(root, Role.DESCRIBES))


def _add_object(builder: Builder, algebra: Algebra) -> int:
    """The schema's objects alone: a tool's arguments are always one."""
    number = builder.add_node()
    shapes = algebra.expand(algebra.refs(algebra.source.root, Role.DESCRIBES))
    if not algebra.extra_keys:  # here, empty `properties` is how a tool says that it takes none
        shapes = [sealed(shape, even_if_empty=True) for shape in shapes]
    starts = [builder.object(algebra, shape) for shape in shapes if isinstance(shape, Object)]
    builder.nodes[number] = Node(NOTHING, tuple(dict.fromkeys(starts)))
    return number


def _build(algebra: Algebra, key_order: KeyOrder, add_root: AddRoot) -> _Built:
    builder = Builder(key_order)
    add_root(builder, algebra)
    builder.finish()
    graph, gave_up = without_unfillable(prune(builder.nodes, builder.states))
    algebra.gave_up |= gave_up
    return _Built(algebra, graph, builder.verbatim)


def _satisfied(
    source: ClientSchema, extra_keys: bool, key_order: KeyOrder, add_root: AddRoot
) -> _Built:
    """The strictest reading of the schema that still has a document."""

    def attempt(extra_keys: bool, lenient: bool = False) -> _Built:
        try:
            try:
                return _build(Algebra(source, extra_keys, lenient), key_order, add_root)
            except SchemaError as error:
                if error.code != "schema_too_complex":
                    raise
            return _build(Algebra(source, extra_keys, lenient, max_shapes=0), key_order, add_root)
        except RecursionError:
            raise source.error("schema_too_complex", "its parts are nested too deeply") from None

    built = attempt(extra_keys)
    if built.is_empty and not extra_keys:
        built = attempt(extra_keys=True)
    doubtful = built.algebra.narrowed if built.is_empty else bool(built.algebra.left)
    if doubtful and source.proven_empty:
        raise _unsatisfiable(built.algebra)
    if built.is_empty and built.algebra.narrowed:
        built = attempt(built.algebra.extra_keys, lenient=True)
    is_unsure = built.algebra.gave_up or built.algebra.narrowed
    if built.is_empty and is_unsure and not source.proven_empty:
        raise source.error("schema_too_complex", "no value was found within the search limit")
    if built.is_empty:
        raise _unsatisfiable(built.algebra)
    return built


def _unsatisfiable(algebra: Algebra) -> SchemaError:
    """Points at the innermost needed subschema that has no value on its own."""
    source = algebra.source

    def is_empty(schema: Schema) -> bool:
        return _build(algebra, "any", partial(_add_value, schema=schema)).is_empty

    schema, pointer, visited = source.root, "", set()
    while id(schema) not in visited:
        visited.add(id(schema))
        culprit = next((each for each in _needed(source, schema) if is_empty(each[0])), None)
        if culprit is None:
            kind = "value" if is_empty(schema) else "object"
            return source.error("unsatisfiable_schema", f"no {kind} satisfies this schema", pointer)
        schema, pointer = culprit
    return source.error("unsatisfiable_schema", "this reference cycle yields no value", pointer)


def _needed(source: ClientSchema, schema: Schema) -> Iterator[tuple[Schema, str]]:
    if isinstance(schema, bool):
        return
    if "$ref" in schema:
        target = source.resolve(schema, "$ref")
        yield target, source.pointer(target) if target else source.pointer(schema, "$ref")
    for name in schema.get("required", ()):
        if name in schema.get("properties", ()):
            yield schema["properties"][name], source.pointer(schema, "properties", name)
    for index, branch in enumerate(schema.get("allOf", ())):
        yield branch, source.pointer(schema, "allOf", index)
    if schema.get("minItems") and isinstance(schema.get("items"), dict | bool):
        yield schema["items"], source.pointer(schema, "items")
