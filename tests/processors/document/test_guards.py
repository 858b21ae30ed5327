import pytest

from processors import MatchError, compile_schema
from processors.document import guards
from processors.schema.layout import MAX_DEPTH
from tests.driving import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    STRING,
    after,
    array,
    is_valid,
    passes,
    record,
    sample,
    text_of,
)

COLOURS = array({"enum": ["red", "green", "grey"]}, uniqueItems=True)


def may_follow(constraint, text, more):
    return bool(
        after(constraint, text).allowed()[constraint.vocabulary.prefixes(more.encode())[-1]]
    )


def test_a_start_that_can_only_become_a_repeat_is_masked(vocabulary):
    constraint = compile_schema(COLOURS, vocabulary)
    assert not may_follow(constraint, '["red", "', "re")
    assert not may_follow(constraint, '["red", "', "r")
    assert may_follow(constraint, '["green", "', "g")
    assert not may_follow(constraint, '["green", "gre', "e")


def test_no_comma_when_no_value_is_left(vocabulary):
    constraint = compile_schema(array(BOOLEAN, uniqueItems=True), vocabulary)
    assert may_follow(constraint, "[true", ",")
    assert not may_follow(constraint, "[true, false", ",")


def test_a_repeat_may_start_what_becomes_something_else(vocabulary):
    assert passes(compile_schema(array(STRING, uniqueItems=True), vocabulary), '["ab", "abc", "a"]')
    assert passes(compile_schema(array(INTEGER, uniqueItems=True), vocabulary), "[12, 123, 1]")


@pytest.mark.parametrize(
    "text", ['{"k": 1, "k": 2}', '{"k": 1, "\\u006b": 2}', '{"a": 1, "\\u0061": 2}']
)
def test_no_key_repeats_in_any_spelling(vocabulary, text):
    schema = {"properties": {"a": INTEGER}, "additionalProperties": INTEGER}
    assert not passes(compile_schema(schema, vocabulary), text)


def test_digits_do_not_run_away(vocabulary):
    for schema, head in ((INTEGER, "9"), (NUMBER, "0.")):
        constraint = compile_schema(schema, vocabulary)
        assert may_follow(constraint, head + "9" * 38, "9")
        assert not may_follow(constraint, head + "9" * 39, "9")


def test_nesting_is_bounded(vocabulary):
    constraint = compile_schema(array({"$ref": "#"}), vocabulary)
    assert not may_follow(constraint, "[" * (MAX_DEPTH + 1), "[")


def test_advancing_by_a_forbidden_token_raises(vocabulary):
    with pytest.raises(MatchError):
        after(compile_schema(COLOURS, vocabulary), '["red", "red"')
    with pytest.raises(MatchError):
        after(compile_schema(COLOURS, vocabulary), "[").advance(vocabulary.end_tokens[0])


@pytest.mark.parametrize(
    "schema",
    [
        COLOURS | {"minItems": 3},
        array(INTEGER | {"minimum": 0, "maximum": 12}, uniqueItems=True, minItems=13),
        array(record(a=BOOLEAN, b={"enum": [1, 2]}), uniqueItems=True, minItems=3),
        array(array(BOOLEAN, maxItems=1), uniqueItems=True),
        array(NUMBER | {"multipleOf": 0.07, "minimum": 1, "maximum": 2}, minItems=2, maxItems=3),
        {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "additionalProperties": BOOLEAN},
    ],
)
def test_guards_lead_to_no_dead_end(vocabulary, schema):
    constraint = compile_schema(schema, vocabulary)
    for seed in range(8):
        tokens, matcher = sample(constraint, seed, 400, liked=b",")
        assert matcher.is_over
        assert is_valid(schema, text_of(vocabulary, tokens))


def test_a_guard_whose_work_is_spent_still_leads_to_a_valid_number(vocabulary, monkeypatch):
    schema = INTEGER | {"multipleOf": 97, "minimum": 1000, "maximum": 9999}
    constraint = compile_schema(schema, vocabulary)
    unhurried = after(constraint, "1").allowed().sum()
    monkeypatch.setattr(guards, "MAX_EFFORT", 0)
    constraint = compile_schema(schema, vocabulary)
    assert after(constraint, "1").allowed().sum() == 1 < unhurried
    tokens, _ = sample(constraint, 0, 10)
    assert is_valid(schema, text_of(vocabulary, tokens))
