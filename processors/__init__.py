"""Constrained decoding for JSON. It needs a tokenizer, but no engine and no server."""

from processors.constraint import Constraint, compile_object, compile_schema
from processors.errors import (
    AlteredValueError,
    BudgetError,
    ConstraintError,
    DocumentError,
    MatchError,
    SchemaError,
)
from processors.matcher import Matcher
from processors.tokens.vocabulary import Vocabulary

__all__ = [
    "AlteredValueError",
    "BudgetError",
    "Constraint",
    "ConstraintError",
    "DocumentError",
    "MatchError",
    "Matcher",
    "SchemaError",
    "Vocabulary",
    "compile_object",
    "compile_schema",
]
