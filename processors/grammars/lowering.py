"""Writes a client's grammar for llguidance, on its own or as the content of a string."""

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
    sequence,
)
from processors.regex.syntax import TEXT
from processors.regex.terms import RegexTerm, Seq, intern
from processors.schema.graph.lark_lowering import Embedded, LarkBuilder, alternatives
from processors.schema.scalars.strings import spelled


def lower(rules: Rules) -> str:
    sheet = LarkBuilder()
    sheet.define("start", [_Writer(sheet).write(rules)])
    return sheet.text


def string_of(rules: Rules) -> RegexTerm:
    """The JSON strings whose content the grammar accepts."""
    return (
        spelled(rules.start) if isinstance(rules.start, RegexTerm) else intern(_RuledString, rules)
    )


class _RuledString(Embedded):
    def __init__(self, rules: Rules) -> None:
        any_string = spelled(TEXT)  # not STRING, in which masks are taken not to change
        assert isinstance(any_string, Seq)
        super().__init__(any_string.parts)
        self._rules = rules

    @staticmethod
    def identity(*arguments: Any) -> Hashable:
        return id(arguments[0])

    def write(
        self,
        sheet: LarkBuilder,
        before: RegexTerm,
        spell: Callable[[RegexTerm], RegexTerm],
        after: RegexTerm,
    ) -> str:
        rules = self._rules.replaced(
            lambda leaf: spell(leaf) if isinstance(leaf, RegexTerm) else leaf
        )
        return _Writer(sheet).write(Rules(sequence(before, rules.start, after), rules.bodies))


class _Writer:
    """Rules are numbered and terms are escaped, so nothing that a client wrote is syntax."""

    def __init__(self, sheet: LarkBuilder) -> None:
        self._sheet = sheet
        self._prefix = f"g{len(sheet.text)}_"  # no earlier grammar on the sheet has it
        self._names: dict[str, str] = {}
        self._groups = count()

    def write(self, rules: Rules) -> str:
        """Returns the symbol for the whole."""
        rules = with_safe_lexemes(rules)
        self._names = {name: f"{self._prefix}r{n}" for n, name in enumerate(rules.bodies)}
        for name, body in rules.bodies.items():
            self._sheet.define(self._names[name], [self._symbols(body)])
        return self._group([self._symbols(rules.start)])

    def _symbols(self, expression: Expression) -> str:
        match expression:
            case Name(rule):
                return self._names[rule]
            case Greedy(body):
                return self._symbols(body)
            case Sequence(parts):
                return " ".join(map(self._symbols, parts))
            case Choice(parts):
                return self._group(list(map(self._symbols, parts)))
            case Loop(body, low, high):
                return f"{self._group([self._symbols(body)])}{{{low},{high if high < inf else ''}}}"
        options = [self._sheet.terminal(part) for part in alternatives(nonempty(expression))]
        options += ['""'] * expression.nullable
        return options[0] if len(options) == 1 else self._group(options)

    def _group(self, options: list[str]) -> str:
        """A rule of its own, for llguidance limits the nesting of brackets."""
        name = f"{self._prefix}{next(self._groups)}"
        self._sheet.define(name, options)
        return name
