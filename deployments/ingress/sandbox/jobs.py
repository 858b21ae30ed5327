"""What runs in the sandbox: compiling a schema or a grammar, and the final check."""

import json
import pickle
from math import inf
from typing import NamedTuple

from deployments.protocol.requests import Compiled, Format, GrammarSpec, ShownSchema, Tool
from deployments.support.sized_cache import SizedCache
from processors import compile as grammars
from processors.errors import DocumentError, SchemaError
from processors.grammars.check import check_text
from processors.grammars.extended import Extended
from processors.grammars.frontend import GrammarSyntax, read_grammar, rules_of, syntax_of
from processors.grammars.lowering import lower
from processors.grammars.rules import Rules
from processors.schema import final_check
from processors.schema.check_cost import weight_of
from processors.schema.grammar import Grammar
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.envelopes import refuse_wrapper
from processors.schema.source.format_hints import text_with_format_hints

_SCHEMA_OVERHEAD_CHARS = 1000


class SchemaCache:
    """Parsed schemas, with their validators. Each is as large as its text, plus an overhead."""

    def __init__(self, max_chars: int) -> None:
        self._cache: SizedCache[str, ClientSchema] = SizedCache(max_chars)

    def load(self, text: str) -> ClientSchema:
        if schema := self._cache.get(text):
            return schema
        return self._cache.put(text, ClientSchema(text), len(text) + _SCHEMA_OVERHEAD_CHARS)


_schemas = SchemaCache(max_chars=8 << 20)
# For the final check. It is sized in characters.
_lowered: SizedCache[tuple[str, GrammarSyntax], str | Extended] = SizedCache(8 << 20)


def compile_spec(key: str, spec: GrammarSpec) -> Compiled:
    """Raises SchemaError."""
    subject, prompt_schema = spec.subject, None
    if isinstance(subject, Format):
        grammar, weight = _format_grammar(subject, spec)
        if subject.kind == "schema":
            is_scalar = not grammar.graph.nodes[0].containers
            prompt_schema = ShownSchema(text_with_format_hints(subject.text), is_scalar)
    else:
        grammar, weight = _calls_grammar(subject, spec)
    grammars.validate_grammar(grammar)
    return Compiled(
        key,
        pickle.dumps(grammar),
        schema=prompt_schema,
        checked_after=grammar.checked_after,
        asks_verbatim=bool(grammar.verbatim),
        check_weight=weight,
    )


def _format_grammar(format: Format, spec: GrammarSpec) -> tuple[Grammar, float]:
    """Returns the grammar, and the weight of its final check."""
    match format.kind:
        case "object":
            return grammars.object_grammar(spec.whitespace), 1
        case "schema":
            refuse_wrapper(format.text)
            source = ClientSchema(format.text)
            options = spec.whitespace, spec.extra_keys, spec.key_order
            return grammars.schema_grammar(source, *options), weight_of(source)
        case "regex":
            _schemas.load(string_schema(format))  # the final check must be able to read it too
            return grammars.regex_grammar(format.text), inf
        case "choice":
            choices = json.loads(format.text)
            return grammars.choice_grammar(choices), len(choices)
        case "grammar" | "gbnf":
            read = read_grammar(format.text, _syntax(format))
            if isinstance(read, Extended):
                return grammars.extended_grammar(read), inf
            return grammars.rules_grammar(read), inf


def _syntax(format: Format) -> GrammarSyntax:
    """llama.cpp's field holds GBNF, unless it starts with `%llguidance`."""
    if format.kind == "gbnf":
        return "lark" if format.text.startswith("%llguidance") else "gbnf"
    return syntax_of(format.text)


def _calls_grammar(tools: tuple[Tool, ...], spec: GrammarSpec) -> tuple[Grammar, float]:
    """Every tool's schema is checked, even if this request cannot call it."""
    for tool in tools:
        refuse_wrapper(tool.parameters, tool.name)
    sources = [ClientSchema(tool.parameters, tool.name) for tool in tools]
    inputs = {
        tool.name: _input_rules(tool.name, tool.grammar)
        for tool in tools
        if tool.grammar is not None
    }
    offered = [source for source, tool in zip(sources, tools, strict=True) if tool.is_callable]
    if not offered:
        return grammars.object_grammar(spec.whitespace), inf
    grammar = grammars.calls_grammar(
        offered, spec.whitespace, spec.extra_keys, spec.key_order, spec.parallel_calls, inputs
    )
    return grammar, inf if inputs else max(map(weight_of, offered))


def _input_rules(tool: str, grammar: str) -> Rules:
    try:
        return rules_of(grammar, "lark")
    except SchemaError as error:
        raise SchemaError(error.code, error.detail, tool=tool) from None


class DocumentToCheck(NamedTuple):
    format: Format
    text: str
    needs_object: bool
    verbatim_sources: list[str] | None = None  # the texts that `x-verbatim` strings may copy
    input_grammar: str | None = None  # a custom tool's Lark grammar


def check_all(documents: list[DocumentToCheck]) -> tuple[int, DocumentError] | None:
    """Returns the index of the first document that breaks its format, and the error."""
    for index, document in enumerate(documents):
        try:
            _check(document)
        except DocumentError as error:
            return index, error
    return None


def _check(document: DocumentToCheck) -> None:
    format, text = document.format, document.text
    if format.kind in ("regex", "choice"):
        final_check.check_value(text, _schemas.load(string_schema(format)))
    elif format.kind in ("grammar", "gbnf"):
        check_text(text, _lowered_grammar(format.text, _syntax(format)))
    else:
        value = final_check.check_object(text) if document.needs_object else final_check.parse(text)
        if format.kind == "schema":
            final_check.check_value(value, _schemas.load(format.text), document.verbatim_sources)
        if document.input_grammar is not None:
            check_text(value[grammars.INPUT], _lowered_grammar(document.input_grammar, "lark"))


def _lowered_grammar(text: str, syntax: GrammarSyntax) -> str | Extended:
    if lowered := _lowered.get((text, syntax)):
        return lowered
    read = read_grammar(text, syntax)
    lowered = read if isinstance(read, Extended) else lower(read)
    return _lowered.put((text, syntax), lowered, len(text) + len(str(lowered)))


def string_schema(format: Format) -> str:
    """The JSON schema of the strings that a regex or a list of choices allows."""
    if format.kind == "regex":
        return json.dumps({"pattern": f"^(?:{format.text})$"})
    return f'{{"enum": {format.text}}}'
