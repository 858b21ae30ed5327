"""From the text of a grammar to its simplified rules."""

from typing import Literal

from processors.grammars import gbnf, lark
from processors.grammars.rules import Rules
from processors.grammars.simplify import simplified

Notation = Literal["gbnf", "lark"]


def notation_of(text: str) -> Notation:
    return "gbnf" if gbnf.is_gbnf(text) else "lark"


def rules_of(text: str, notation: Notation) -> Rules:
    """Raises SchemaError, which has the line of a fault in the text."""
    return simplified((gbnf if notation == "gbnf" else lark).read(text))
