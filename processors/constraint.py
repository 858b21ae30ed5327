"""Compiles a schema into a `Constraint`, which starts one matcher for each document."""

from copy import copy
from dataclasses import replace
from typing import Any, get_args

from processors.base_constraint import BaseConstraint
from processors.budget.budget_matcher import BudgetMatcher
from processors.compile import object_grammar, schema_grammar
from processors.document.canonical_tokens import CanonicalTokenizationMask
from processors.document.incremental_parser import IncrementalParser
from processors.document.json_state_source import JsonStateSource
from processors.document.parse_state import ParseState
from processors.document.semantic_masks import SemanticMasks
from processors.masking.table import StateTable
from processors.matcher import JsonMatcher, Matcher, VerbatimMatcher
from processors.schema.grammar import Grammar
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.schema_text import serialise
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.binding import Binding
from processors.verbatim.copier import Copier
from processors.verbatim.openers import StringOpeners

_TableAndSource = tuple[StateTable[ParseState], JsonStateSource]


class Constraint(BaseConstraint):
    """A grammar that is ready for one vocabulary. Its matchers share the masks they compute."""

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary) -> None:
        super().__init__(grammar, vocabulary)
        self.semantic_masks = (
            SemanticMasks(self.parser, vocabulary) if grammar.needs_guards else None
        )
        self.canonical_masks = {
            lone_brackets: CanonicalTokenizationMask(self.parser, vocabulary, lone_brackets)
            for lone_brackets in (False, True)
        }
        self.copier: Copier | None = None  # Only a result of `bound_to` has one.
        self._string_openers = StringOpeners(self.parser, vocabulary)
        # Each way to mask non-canonical tokens needs a table of its own. The table under None does
        # not mask them, and is for `VerbatimMatcher`.
        self._tables: dict[CanonicalTokenizationMask | None, _TableAndSource] = {
            mask: (
                StateTable(),
                JsonStateSource(self.parser, vocabulary, self.semantic_masks, mask),
            )
            for mask in (None, *self.canonical_masks.values())
        }
        # `bound_to` copies this prototype. It shares all of the above, but it is never used, so it
        # has no cached properties, whose values would be wrong for a request's text.
        self._prototype = copy(self)

    def start(self, budget: int | None = None, *, lone_brackets: bool = True) -> Matcher:
        """Returns a matcher at the start of a new document.

        With a `budget`, the masks steer the document to end within that many tokens. BudgetError is
        raised if no document fits. Turn `lone_brackets` off when a model is writing, so that a
        token that is only `{` or `[` is masked: `CanonicalTokenizationMask` says why.
        """
        canonical_mask = self.canonical_masks[lone_brackets]
        if self.copier:
            assert budget is None, "an ending that fits a budget may not be in the request's text"
            table, source = self._tables[None]
            return VerbatimMatcher(self, table, source, self.copier, canonical_mask)
        table, source = self._tables[canonical_mask]
        if budget is None:
            return JsonMatcher(self, table, source)
        return BudgetMatcher(self, table, source, budget)

    def bound_to(self, binding: Binding) -> "Constraint":
        """Returns a constraint whose `x-verbatim` strings must copy from one request's text.

        The result shares this constraint's tables, unless the binding has a grammar of its own. Its
        `start` takes no budget.
        """
        unbound = type(self)(binding.grammar, self.vocabulary) if binding.grammar else self
        bound = copy(unbound._prototype)
        bound._prototype = unbound._prototype
        bound.grammar = replace(bound.grammar, fillers=binding.fillers)
        bound.parser = IncrementalParser(bound.grammar)
        bound.copier = Copier(binding, bound.parser, bound._string_openers, self.vocabulary)
        return bound


def compile_schema(
    schema: Any,
    vocabulary: Vocabulary,
    *,
    extra_keys: bool = False,
    whitespace: Whitespace = "spaced",
    key_order: KeyOrder = "auto",
) -> Constraint:
    """Compiles a JSON Schema for a vocabulary. Raises SchemaError if the schema cannot be used.

    The work is done in the caller's process, with no limits. The server runs the same steps in a
    sandbox.
    """
    if key_order not in get_args(KeyOrder):
        raise ValueError(f"key_order must be one of {get_args(KeyOrder)}, not {key_order!r}")
    grammar = schema_grammar(ClientSchema(serialise(schema)), whitespace, extra_keys, key_order)
    return Constraint(grammar, vocabulary)


def compile_object(vocabulary: Vocabulary, *, whitespace: Whitespace = "spaced") -> Constraint:
    """Returns the constraint that accepts any JSON object, as `json_object` asks for."""
    return Constraint(object_grammar(whitespace), vocabulary)
