"""Reads the text of a grammar, in either syntax, into simplified rules."""

from typing import Literal

from processors.grammars import gbnf, lark
from processors.grammars.rules import Rules
from processors.grammars.simplify import simplified

Notation = Literal["gbnf", "lark"]


def notation_of(text: str) -> Notation:
    return "gbnf" if gbnf.is_gbnf(text) else "lark"


def rules_of(text: str, notation: Notation) -> Rules:
    """Raises SchemaError. For a fault in the text, its message has the line and the column."""
    return simplified((gbnf if notation == "gbnf" else lark).read(text))
