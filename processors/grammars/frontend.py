"""Reads the text of a grammar, and decides whether we or llguidance will parse it."""

from typing import Literal

from processors.errors import SchemaError
from processors.grammars import extended, gbnf, lark
from processors.grammars.extended import Extended
from processors.grammars.lowering import lower
from processors.grammars.reader import line_and_column
from processors.grammars.rules import Rules, Token, parts_of
from processors.grammars.simplify import simplified

GrammarSyntax = Literal["gbnf", "lark"]


def syntax_of(text: str) -> GrammarSyntax:
    return "gbnf" if gbnf.is_gbnf(text) else "lark"


def rules_of(text: str, syntax: GrammarSyntax) -> Rules:
    """Reads a grammar with our own reader, which refuses llguidance's extensions to Lark.

    Raises SchemaError. For a fault in the text, its message has the line and the column.
    """
    return simplified((gbnf if syntax == "gbnf" else lark).read(text))


def read_grammar(text: str, syntax: GrammarSyntax) -> Rules | Extended:
    """Reads the grammar of a whole reply. Raises SchemaError.

    Our own reader comes first, because its rules lose no text to the lexer, and allow jumps.
    """
    try:
        rules = rules_of(text, syntax)
    except SchemaError as error:
        if syntax == "gbnf" or error.code != "invalid_schema":
            raise
        return _read_by_llguidance(text, error)
    if token_positions := _token_positions(rules, text):
        # We lower such GBNF ourselves, because llguidance's converter has no tokens.
        return extended.read(lower(rules))._replace(token_positions=token_positions)
    return rules


def _read_by_llguidance(text: str, our_error: SchemaError) -> Extended:
    """If llguidance refuses the text too, the error is that of the reader that it was meant for."""
    try:
        return extended.read(text)
    except SchemaError:
        if extended.uses_extensions(text):
            raise
        raise our_error from None


def _token_positions(rules: Rules, text: str) -> dict[str, str]:
    parts = (part for body in (rules.start, *rules.bodies.values()) for part in parts_of(body))
    tokens = dict.fromkeys(part for part in parts if isinstance(part, Token))
    return {token.reference: line_and_column(text[: token.offset]) for token in tokens}
