import json
from random import Random

import pytest

from processors import MatchError, compile_schema
from processors.document import semantic_masks
from processors.document.endings import EndingSearch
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
    assert may_follow(constraint, '["green", "', "grey")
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
    monkeypatch.setattr(semantic_masks, "MAX_STEP_FUEL", 0)
    constraint = compile_schema(schema, vocabulary)
    assert after(constraint, "1").allowed().sum() == 1 < unhurried
    tokens, _ = sample(constraint, 0, 10)
    assert is_valid(schema, text_of(vocabulary, tokens))


def allows(constraint, text, token):
    [number] = constraint.vocabulary.tokens_equal_to(token.encode())
    return bool(after(constraint, text).allowed()[number])


def test_a_token_that_ends_a_number_and_opens_a_key_is_held_to_multiple_of(vocabulary):
    schema = record(a=INTEGER | {"multipleOf": 5}, b=BOOLEAN) | {"additionalProperties": False}
    constraint = compile_schema(schema, vocabulary, whitespace="compact")
    assert not allows(constraint, '{"a":1', ',"')
    assert allows(constraint, '{"a":15', ',"')


def test_a_token_opens_no_key_when_none_is_left(vocabulary):
    schema = {"propertyNames": {"enum": ["en", "fr"]}, "additionalProperties": INTEGER}
    constraint = compile_schema(schema | {"type": "object"}, vocabulary, whitespace="compact")
    assert allows(constraint, '{"en":4', ',"')
    assert not allows(constraint, '{"en":4,"fr":3', ',"')


def test_a_short_key_that_can_only_be_a_repeat_is_masked(vocabulary):
    schema = {"propertyNames": {"maxLength": 1}, "additionalProperties": {"type": "null"}}
    constraint = compile_schema(schema | {"type": "object"}, vocabulary)
    assert not allows(constraint, '{":": null,', ' ":')
    assert not allows(constraint, '{":": null, "', ":")
    assert not allows(constraint, '{":": null, "\\u003', "a")
    assert allows(constraint, '{":": null, "', ";")


@pytest.mark.parametrize("most", [2, 4])
def test_unique_items_binds_only_its_own_branch(vocabulary, most):
    schema = {"anyOf": [array(INTEGER, uniqueItems=True), array(BOOLEAN, maxItems=most)]}
    constraint = compile_schema(schema, vocabulary)
    assert passes(constraint, json.dumps([True] * most))
    assert not passes(constraint, "[1, 1]")


def test_after_a_repeat_only_the_other_branch_goes_on(vocabulary):
    words = array(STRING | {"pattern": "^[a-z]+$"}, maxItems=3)
    constraint = compile_schema({"anyOf": [array(STRING, uniqueItems=True), words]}, vocabulary)
    assert passes(constraint, '["a", "a", "photosynthesis"]')
    assert allows(constraint, '["a", "b", "', "The")
    assert not allows(constraint, '["a", "a", "', "The")
    assert not allows(constraint, '["a", "a", "b"', ",")


def test_an_item_leaves_the_value_that_a_later_one_needs(vocabulary):
    schema = array(False, prefixItems=[BOOLEAN, {"const": True}], minItems=2, uniqueItems=True)
    constraint = compile_schema(schema, vocabulary)
    assert not allows(constraint, "[", "t")
    assert passes(constraint, "[false, true]")


@pytest.mark.parametrize(
    "unfillable",
    [
        array({"enum": ["foobar", {}]}, minItems=3, uniqueItems=True),
        array(record(a=BOOLEAN, b=BOOLEAN), minItems=5, uniqueItems=True),
        array({"type": "number", "minimum": 1, "maximum": 1}, minItems=2, uniqueItems=True),
        array(INTEGER | {"minimum": 1, "maximum": 99}, minItems=100, uniqueItems=True),
        array({"const": 1}, prefixItems=[{"const": 1}], minItems=2, uniqueItems=True),
        {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "minProperties": 3},
    ],
)
def test_the_key_of_a_container_that_cannot_be_filled_is_masked(vocabulary, unfillable):
    schema = {"properties": {"ab": unfillable, "x": {"type": "null"}}, "required": ["x"]}
    constraint = compile_schema(schema | {"type": "object"}, vocabulary)
    assert not allows(constraint, '{"', "ab") and not allows(constraint, '{"', "a")
    assert passes(constraint, '{"x": null}')


def test_a_ranking_of_200_takes_each_value_once(vocabulary):
    values = [f"x item {index}" for index in range(200)]
    schema = record(a=array({"enum": values}, minItems=200, maxItems=200, uniqueItems=True))
    constraint = compile_schema(schema, vocabulary)
    search = EndingSearch(constraint.parser)
    assert is_valid(schema, search.ending(constraint.parser.start).text.decode())
    assert search.fuel_used < 5 * len(values)
    Random(0).shuffle(values)
    assert passes(constraint, json.dumps({"a": values}))
    assert not passes(constraint, json.dumps({"a": [*values[:-1], values[0]]}))


def test_a_long_unique_array_remembers_its_first_items(vocabulary):
    constraint = compile_schema(array(record(id=INTEGER, ok=BOOLEAN), uniqueItems=True), vocabulary)
    head = json.dumps([{"id": index, "ok": True} for index in range(100)])[:-1]
    assert not allows(constraint, head + ', {"id": 0, "ok":', " true")
    assert allows(constraint, head + ', {"id": 0, "ok":', " false")
    assert allows(constraint, head + ', {"id": 100, "ok":', " true")


@pytest.mark.parametrize(("longest", "is_allowed"), [(3, False), (30, True)])
def test_among_many_keys_only_one_that_cannot_grow_is_masked(vocabulary, longest, is_allowed):
    names = {"pattern": "^[a-z]+$", "maxLength": longest}
    constraint = compile_schema({"type": "object", "propertyNames": names}, vocabulary)
    head = json.dumps({"ca" + letter: 1 for letter in "abcdefghijklt"})[:-1] + ', "'
    assert allows(constraint, head, "cat") == is_allowed
    assert allows(constraint, head, "car")
    assert not passes(constraint, head + 'cat": 1}')
