"""Constrained decoding for JSON, as a library. It starts nothing, and needs no server."""

from processors import (
    AlteredValueError,
    BudgetError,
    Constraint,
    ConstraintError,
    DocumentError,
    Matcher,
    MatchError,
    SchemaError,
    Vocabulary,
    compile_object,
    compile_schema,
)
from processors.transformers.setup import logits_processor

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
    "logits_processor",
]
