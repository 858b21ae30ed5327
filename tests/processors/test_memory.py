"""A cache of grammars bounds memory only if a grammar that it drops is really freed."""

import gc

import pytest

from processors import compile_schema
from processors.regex.patterns import containing
from processors.regex.terms import Chars, RegexTerm, Words
from processors.schema.scalars.strings import _spellings
from tests.driving import INTEGER, array, record, sample

MARK = "\N{SNOWMAN WITHOUT SNOW}"  # which no other test's schema holds


def marked_terms():
    """Any term that is built from one of these keeps it alive."""
    while gc.collect():
        pass
    return sum(
        (isinstance(term, Words) and any(MARK in text for text in term.texts))
        or (isinstance(term, Chars) and term.cardinality == 1 and term.matches(MARK))
        for term in gc.get_objects()
        if issubclass(type(term), RegexTerm)
    )


@pytest.mark.parametrize(
    "schema",
    [
        record(**{MARK: INTEGER}),
        array({"enum": [MARK + "a", MARK + "b"]}, uniqueItems=True, minItems=2),
        {"type": "string", "pattern": f"^(a{MARK}|[b-f]z)+$", "maxLength": 30},
        {"type": "object", "patternProperties": {f"^(a{MARK})*$": INTEGER}, "minProperties": 2},
    ],
    ids=["key", "enum", "pattern", "open keys"],
)
def test_a_dropped_constraint_leaves_no_terms(vocabulary, schema):
    constraint = compile_schema(schema, vocabulary)
    sample(constraint, seed=0, limit=40, budget=40)
    assert marked_terms()
    del constraint
    containing.cache_clear()  # the compiler's, and in a server that runs in a sandbox
    _spellings.cache_clear()  # of single characters
    assert not marked_terms()
