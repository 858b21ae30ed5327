"""Lowers a client's rules to llguidance's Lark, on their own or as the content of a string."""

from collections.abc import Callable, Hashable
from itertools import count
from math import inf
from typing import Any

from processors.grammars.lexemes import nonempty, with_safe_lexemes
from processors.grammars.rules import (
    Choice,
    Expression,
    Greedy,
    Loop,
    Name,
    Rules,
    Sequence,
    Token,
    sequence,
)
from processors.regex.terms import TEXT, RegexTerm, Seq, intern
from processors.schema.graph.lark_builder import Embedded, LarkBuilder, alternatives
from processors.schema.scalars.strings import spelled


def lower(rules: Rules) -> str:
    builder = LarkBuilder()
    builder.define("start", [_RuleWriter(builder).write(rules)])
    return builder.text


def string_of(rules: Rules) -> RegexTerm:
    """Returns a term for the JSON strings whose content the grammar accepts."""
    return (
        spelled(rules.start)
        if isinstance(rules.start, RegexTerm)
        else intern(_StringWithRules, rules)
    )


class _StringWithRules(Embedded):
    def __init__(self, rules: Rules) -> None:
        # STRING would not do: the table of states assumes that the mask is constant inside it.
        any_string = spelled(TEXT)
        assert isinstance(any_string, Seq)
        super().__init__(any_string.parts)
        self._rules = rules

    @staticmethod
    def identity(*arguments: Any) -> Hashable:
        return id(arguments[0])

    def write(
        self,
        builder: LarkBuilder,
        before: RegexTerm,
        spell: Callable[[RegexTerm], RegexTerm],
        after: RegexTerm,
    ) -> str:
        rules = self._rules.replaced(
            lambda leaf: spell(leaf) if isinstance(leaf, RegexTerm) else leaf
        )
        return _RuleWriter(builder).write(Rules(sequence(before, rules.start, after), rules.bodies))


class _RuleWriter:
    """Rules are numbered and terms are escaped, so a client's text cannot become syntax."""

    def __init__(self, builder: LarkBuilder) -> None:
        self._builder = builder
        self._prefix = f"g{len(builder.text)}_"  # It is unique, as the builder's text only grows.
        self._names: dict[str, str] = {}
        self._group_numbers = count()

    def write(self, rules: Rules) -> str:
        """Defines the rules in the builder, and returns their start symbol."""
        rules = with_safe_lexemes(rules)
        self._names = {name: f"{self._prefix}r{n}" for n, name in enumerate(rules.bodies)}
        for name, body in rules.bodies.items():
            self._builder.define(self._names[name], [self._symbols(body)])
        return self._group([self._symbols(rules.start)])

    def _symbols(self, expression: Expression) -> str:
        match expression:
            case Name(rule):
                return self._names[rule]
            case Token(reference):  # `extended.load` replaces it with an id.
                return reference
            case Greedy(body):
                return self._symbols(body)
            case Sequence(parts):
                return " ".join(map(self._symbols, parts))
            case Choice(parts):
                return self._group(list(map(self._symbols, parts)))
            case Loop(body, low, high):
                return f"{self._group([self._symbols(body)])}{{{low},{high if high < inf else ''}}}"
        options = [self._builder.terminal(part) for part in alternatives(nonempty(expression))]
        if expression.nullable:
            options.append('""')
        return options[0] if len(options) == 1 else self._group(options)

    def _group(self, options: list[str]) -> str:
        """Defines a rule for the options, because llguidance limits the nesting of brackets."""
        name = f"{self._prefix}{next(self._group_numbers)}"
        self._builder.define(name, options)
        return name
