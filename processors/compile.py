"""Compiles a schema, a set of tools, a regex, choices or a client's own rules to a `Grammar`.

No vocabulary is needed yet, so the server does this in a sandbox of the ingress.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import inf
from typing import NamedTuple

from processors.backends import llguidance_loader
from processors.document.endings import EndingSearch
from processors.document.fillable import without_unfillable
from processors.document.incremental_parser import IncrementalParser
from processors.errors import SchemaError
from processors.grammars import lowering
from processors.grammars.extended import Extended
from processors.grammars.rules import Rules
from processors.regex import search
from processors.regex.errors import UnsupportedPatternError
from processors.regex.patterns import containing
from processors.regex.terms import NOTHING, TEXT, RegexTerm, Words, word, words
from processors.schema.algebra.algebra import Algebra
from processors.schema.algebra.sealing import sealed
from processors.schema.algebra.shapes import Object, Role
from processors.schema.grammar import Grammar
from processors.schema.graph import lark_lowering
from processors.schema.graph.build import GraphBuilder
from processors.schema.graph.nodes import Edge, Graph, Node, State
from processors.schema.graph.prune import prune
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.scalars.strings import quote
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.subschemas import Schema
from processors.schema.verbatim_keyword import VerbatimNode

INPUT = "input"  # the one argument of a tool that takes text

AddRoot = Callable[[GraphBuilder, Algebra], int]  # It adds the root's node, and returns its index.


class _BuiltGraph(NamedTuple):
    algebra: Algebra
    graph: Graph
    verbatim: dict[int, VerbatimNode]

    @property
    def is_empty(self) -> bool:
        """Whether the graph has no document at all."""
        return self.graph.node_costs[0] == inf


def schema_grammar(
    source: ClientSchema, whitespace: Whitespace, extra_keys: bool, key_order: KeyOrder = "auto"
) -> Grammar:
    algebra, graph, verbatim = _build_satisfiable(source, extra_keys, key_order, _add_value)
    return _json_grammar(graph, verbatim, whitespace, checked_after=tuple(algebra.checked_after))


@cache
def object_grammar(whitespace: Whitespace) -> Grammar:
    """The grammar of any JSON object. It has no Lark text, because the JSON machine masks it."""
    source = ClientSchema('{"type": "object"}')
    built = _build_satisfiable(source, extra_keys=True, key_order="any", add_root=_add_value)
    return Grammar(built.graph, None, whitespace)


def calls_grammar(
    tools: list[ClientSchema],
    whitespace: Whitespace,
    extra_keys: bool,
    key_order: KeyOrder = "auto",
    is_parallel: bool = False,
    inputs: Mapping[str, Rules] = {},
) -> Grammar:
    """The grammar of one call of any of the tools: `{"name": ..., "arguments": {...}}`.

    `processors.notation` turns it into a model's own syntax. A tool that is named in `inputs` takes
    one string, which those rules describe.
    """

    def member(key: str, value: int, following: int) -> Edge:
        return Edge(word(quote(key)), value, following, quote(key).encode())

    builder = GraphBuilder(key_order)
    root = builder.add_node()
    end = builder.add_state(State(True, final=True))
    names: list[Edge] = []
    checked_after: list[str] = []
    for tool in tools:
        algebra = _build_satisfiable(tool, extra_keys, key_order, _add_object).algebra
        if rules := inputs.get(tool.tool or ""):
            text = member(INPUT, builder.add_node(lowering.string_of(rules)), end)
            value = builder.add_node(NOTHING, (builder.add_state(State(True, (text,))),))
        else:
            value = _add_object(builder, algebra)
        arguments = member("arguments", value, end)
        name = builder.add_node(word(quote(tool.tool)))
        names.append(member("name", name, builder.add_state(State(True, (arguments,)))))
        checked_after += [f"{tool.tool}#{pointer}" for pointer in algebra.checked_after]
    start = builder.add_state(State(True, tuple(names)))
    builder.nodes[root] = Node(NOTHING, (start,))
    builder.finish()
    graph, _ = without_unfillable(prune(builder.nodes, builder.states))
    grammar = _json_grammar(graph, builder.verbatim, whitespace, tuple(checked_after))
    return replace(
        grammar,
        max_calls=inf if is_parallel else 1,
        key_order=key_order,
        is_closable=not any(tool.tool in inputs for tool in tools),
    )


def regex_grammar(pattern: str) -> Grammar:
    """The grammar of the plain text that `pattern` matches from end to end."""
    try:
        containing(pattern)  # Parsing it alone shows that it cannot close the group below.
        term, is_exact = containing(f"^(?:{pattern})$")
    except UnsupportedPatternError as error:
        raise SchemaError("invalid_schema", f"the regex has {error}") from None
    return _text_grammar(term, checked_after=() if is_exact else ("",))


def choice_grammar(choices: list[str]) -> Grammar:
    return _text_grammar(words(choices), checked_after=())


def rules_grammar(rules: Rules) -> Grammar:
    """The grammar of plain text under a client's own rules, which llguidance alone follows.

    If the rules are only a list of words, the graph has them too, so that they keep their canonical
    tokenization.
    """
    graph = prune([Node(rules.start if isinstance(rules.start, Words) else TEXT, ())], [])
    return Grammar(graph, lowering.lower(rules), "compact", is_json=False, is_closable=False)


@dataclass(eq=False)
class ExtendedGrammar(Grammar):
    """A client's grammar that llguidance reads for itself. It needs an `ExtendedConstraint`."""

    source: Extended = field(kw_only=True)


def extended_grammar(source: Extended) -> ExtendedGrammar:
    graph = prune([Node(TEXT, ())], [])
    return ExtendedGrammar(graph, "", "compact", is_json=False, is_closable=False, source=source)


def _text_grammar(term: RegexTerm, checked_after: tuple[str, ...]) -> Grammar:
    if search.is_empty(term):
        raise SchemaError("unsatisfiable_schema", "no text matches")
    graph = prune([Node(term, ())], [])
    lark = lark_lowering.lower_text(term)
    return Grammar(graph, lark, "compact", is_json=False, checked_after=checked_after)


def validate_grammar(grammar: Grammar) -> bytes:
    """Checks that llguidance can load the grammar, and returns its shortest document."""
    if grammar.lark:
        llguidance_loader.validate(grammar.lark)
    return shortest_document(grammar)


def shortest_document(grammar: Grammar) -> bytes:
    """The document with the fewest bytes that we can find."""
    parser = IncrementalParser(grammar)
    if ending := EndingSearch(parser).ending(parser.start):
        return ending.text
    raise SchemaError("schema_too_complex", "no document was found within the search limit")


def _json_grammar(
    graph: Graph,
    verbatim: dict[int, VerbatimNode],
    whitespace: Whitespace,
    checked_after: tuple[str, ...] = (),
) -> Grammar:
    lark = lark_lowering.lower(graph, whitespace)
    return Grammar(graph, lark, whitespace, checked_after=checked_after, verbatim=verbatim)


def _add_value(builder: GraphBuilder, algebra: Algebra, schema: Schema | None = None) -> int:
    root = algebra.source.root if schema is None else schema
    return builder.node(algebra, algebra.refs(root, Role.DESCRIBES))


def _add_object(builder: GraphBuilder, algebra: Algebra) -> int:
    """Adds a node for only the schema's objects, because a tool's arguments are always one."""
    node_index = builder.add_node()
    shapes = algebra.expand(algebra.refs(algebra.source.root, Role.DESCRIBES))
    if not algebra.extra_keys:  # With empty `properties`, a tool says that it takes no arguments.
        shapes = [sealed(shape, even_if_empty=True) for shape in shapes]
    starts = [builder.object(algebra, shape) for shape in shapes if isinstance(shape, Object)]
    builder.nodes[node_index] = Node(NOTHING, tuple(dict.fromkeys(starts)))
    return node_index


def _build(algebra: Algebra, key_order: KeyOrder, add_root: AddRoot) -> _BuiltGraph:
    builder = GraphBuilder(key_order)
    add_root(builder, algebra)
    builder.finish()
    graph, gave_up = without_unfillable(prune(builder.nodes, builder.states))
    algebra.gave_up |= gave_up
    return _BuiltGraph(algebra, graph, builder.verbatim)


def _build_satisfiable(
    source: ClientSchema, extra_keys: bool, key_order: KeyOrder, add_root: AddRoot
) -> _BuiltGraph:
    """Builds the strictest reading of the schema that still has a document.

    If there is none without extra keys, they are allowed. If there is still none, and the algebra
    has narrowed the schema, it is built leniently. Raises SchemaError if that has none either.
    """

    def attempt(extra_keys: bool, lenient: bool = False) -> _BuiltGraph:
        try:
            try:
                return _build(Algebra(source, extra_keys, lenient), key_order, add_root)
            except SchemaError as error:
                if error.code != "schema_too_complex":
                    raise
            # Combining the branches gave too many shapes, so this leaves them to the final check.
            return _build(Algebra(source, extra_keys, lenient, max_shapes=0), key_order, add_root)
        except RecursionError:
            raise source.error("schema_too_complex", "its parts are nested too deeply") from None

    built = attempt(extra_keys)
    if built.is_empty and not extra_keys:
        built = attempt(extra_keys=True)
    # A narrowed graph may be empty by mistake, and one that leaves keywords to the final check may
    # have documents by mistake. In those cases only, we look for a proof that the schema is empty.
    may_be_wrong = built.algebra.narrowed if built.is_empty else bool(built.algebra.checked_after)
    if may_be_wrong and source.proven_empty:
        raise _unsatisfiable_error(built.algebra)
    if built.is_empty and built.algebra.narrowed:
        built = attempt(built.algebra.extra_keys, lenient=True)
    is_unsure = built.algebra.gave_up or built.algebra.narrowed
    if built.is_empty and is_unsure and not source.proven_empty:
        raise source.error("schema_too_complex", "no value was found within the search limit")
    if built.is_empty:
        raise _unsatisfiable_error(built.algebra)
    return built


def _unsatisfiable_error(algebra: Algebra) -> SchemaError:
    """An error that points at the innermost required subschema that has no value on its own."""
    source = algebra.source

    def is_empty(schema: Schema) -> bool:
        return _build(algebra, "any", partial(_add_value, schema=schema)).is_empty

    schema, pointer, visited = source.root, "", set()
    while id(schema) not in visited:
        visited.add(id(schema))
        culprit = next(
            (each for each in _required_subschemas(source, schema) if is_empty(each[0])), None
        )
        if culprit is None:
            kind = "value" if is_empty(schema) else "object"
            return source.error("unsatisfiable_schema", f"no {kind} satisfies this schema", pointer)
        schema, pointer = culprit
    return source.error("unsatisfiable_schema", "this reference cycle yields no value", pointer)


def _required_subschemas(source: ClientSchema, schema: Schema) -> Iterator[tuple[Schema, str]]:
    """Yields the subschemas that must have a value if `schema` is to, each with its pointer."""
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
