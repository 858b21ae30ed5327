"""What runs in the sandbox: compiling a schema or a grammar, and the final check."""

import json
import pickle
from math import inf
from typing import NamedTuple

from deployments.protocol.requests import Compiled, Format, GrammarSpec, Tool
from deployments.support.sized_cache import SizedCache
from processors import compile as grammars
from processors.errors import DocumentError, SchemaError
from processors.grammars.check import check_text
from processors.grammars.frontend import Notation, notation_of, rules_of
from processors.grammars.lowering import lower
from processors.grammars.rules import Rules
from processors.schema import final_check
from processors.schema.check_cost import weight_of
from processors.schema.grammar import Grammar
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.envelopes import refuse_wrapper
from processors.schema.source.format_hints import text_with_format_hints

_sources: SizedCache[str, ClientSchema] = SizedCache(8 << 20)  # by the size of their text
_lowered: SizedCache[tuple[str, Notation], str] = SizedCache(8 << 20)


def compile_spec(key: str, spec: GrammarSpec) -> Compiled:
    """Raises SchemaError."""
    subject, shown = spec.subject, None
    if isinstance(subject, Format):
        grammar, weight = _format_grammar(subject, spec)
        shown = text_with_format_hints(subject.text) if subject.kind == "schema" else None
    else:
        grammar, weight = _calls_grammar(subject, spec)
    grammars.validate_grammar(grammar)
    return Compiled(
        key, pickle.dumps(grammar), shown, grammar.checked_after, bool(grammar.verbatim), weight
    )


def _format_grammar(format: Format, spec: GrammarSpec) -> tuple[Grammar, float]:
    """With the weight of its final check."""
    match format.kind:
        case "object":
            return grammars.object_grammar(spec.whitespace), 1
        case "schema":
            refuse_wrapper(format.text)
            source = ClientSchema(format.text)
            options = spec.whitespace, spec.extra_keys, spec.key_order
            return grammars.schema_grammar(source, *options), weight_of(source)
        case "regex":
            _source(schema_of(format))  # the final check must be able to read it too
            return grammars.regex_grammar(format.text), inf
        case "choice":
            choices = json.loads(format.text)
            return grammars.choice_grammar(choices), len(choices)
        case "grammar" | "gbnf":
            return grammars.rules_grammar(rules_of(format.text, _notation(format))), inf


def _notation(format: Format) -> Notation:
    return "gbnf" if format.kind == "gbnf" else notation_of(format.text)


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


class Checked(NamedTuple):
    format: Format
    text: str
    needs_object: bool
    own_texts: list[str] | None = None  # the request's, if the schema may say `x-verbatim`
    input_grammar: str | None = None  # of a custom tool


def check_all(documents: list[Checked]) -> tuple[int, DocumentError] | None:
    """The first text that breaks its format, and how."""
    for index, document in enumerate(documents):
        try:
            _check(document)
        except DocumentError as error:
            return index, error
    return None


def _check(document: Checked) -> None:
    format, text = document.format, document.text
    if format.kind in ("regex", "choice"):
        final_check.check_value(text, _source(schema_of(format)))
    elif format.kind in ("grammar", "gbnf"):
        check_text(text, _lowered_grammar(format.text, _notation(format)))
    else:
        value = final_check.check_object(text) if document.needs_object else final_check.parse(text)
        if format.kind == "schema":
            final_check.check_value(value, _source(format.text), document.own_texts)
        if document.input_grammar is not None:
            check_text(value[grammars.INPUT], _lowered_grammar(document.input_grammar, "lark"))


def _lowered_grammar(text: str, notation: Notation) -> str:
    if lowered := _lowered.get((text, notation)):
        return lowered
    lowered = lower(rules_of(text, notation))
    return _lowered.put((text, notation), lowered, len(text) + len(lowered))


def schema_of(format: Format) -> str:
    """Of a regex or a choice, for the reply as a string."""
    if format.kind == "regex":
        return json.dumps({"pattern": f"^(?:{format.text})$"})
    return f'{{"enum": {format.text}}}'


def _source(text: str) -> ClientSchema:
    return _sources.get(text) or _sources.put(text, ClientSchema(text), len(text) + 1000)
