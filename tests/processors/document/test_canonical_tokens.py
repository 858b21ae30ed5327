import json

import pytest

from processors import Constraint, compile_object, compile_schema
from processors.compile import choice_grammar
from tests.driving import BOOLEAN, INTEGER, STRING, after, array, passes, record, tokens_of, walk

LABELS = ["positive", "negative", "neutral", "n/a", "card_arrival", "card_arrived?", "né 東京", ""]


def allowed_texts(constraint, text=""):
    tokens, matcher = constraint.vocabulary.tokens, constraint.start(lone_brackets=False)
    assert walk(matcher, tokens_of(constraint.vocabulary, text))
    return {tokens[token] for token in matcher.allowed().nonzero()[0]}


def write(matcher, text):
    """In the shortest tokens that are allowed."""
    vocabulary = matcher.constraint.vocabulary
    while text:
        allowed = matcher.allowed()
        token = next(each for each in vocabulary.prefixes(text) if allowed[each])
        matcher.advance(token)
        text = text.removeprefix(vocabulary.tokens[token])
    assert matcher.is_whole


def test_a_label_is_not_picked_by_one_letter(vocabulary):
    constraint = Constraint(choice_grammar(["positive", "negative", "neutral"]), vocabulary)
    allowed = allowed_texts(constraint)
    assert {b"positive", b"negative", b"neutral"} <= allowed and min(map(len, allowed)) > 2


@pytest.mark.parametrize("more", [[], ["charged_a_fee"]])
def test_a_start_that_says_which_label_is_meant_is_allowed(vocabulary, more):
    labels = {"enum": ["card_payment_fee", "charged_twice", *more]}
    assert b"charge" in allowed_texts(compile_schema(labels, vocabulary), '"')


def test_nor_is_an_enum_value_or_an_optional_key(vocabulary):
    moods = {"enum": ["positive", "negative"]}
    schema = {"type": "object", "properties": {"name": moods, "number": INTEGER}}
    constraint = compile_schema(schema, vocabulary)
    assert allowed_texts(constraint, '{"') & {b"n", b"name", b"number"} == {b"name", b"number"}
    allowed = allowed_texts(constraint, '{"name": "')
    assert {b"positive", b"negative"} <= allowed and min(map(len, allowed)) > 2


def test_a_short_token_stays_where_a_value_or_a_free_string_needs_it(vocabulary):
    for schema in ({"enum": ["negative", "n/a"]}, {"anyOf": [{"const": "negative"}, STRING]}):
        assert b"n" in allowed_texts(compile_schema(schema, vocabulary), '"')


def test_a_brace_that_promises_a_line_break_is_masked_unless_one_may_follow(vocabulary):
    counts = {"type": "object", "additionalProperties": INTEGER}
    for constraint in (compile_object(vocabulary), compile_schema(counts, vocabulary)):
        assert {b"{", b'{"', b"{}"} & allowed_texts(constraint) == {b'{"', b"{}"}
    assert b"{" in allowed_texts(compile_object(vocabulary, whitespace="flexible"))


@pytest.mark.parametrize("value", [{"": 1}, {"globs": ["**/*.js"]}, {"a": [""]}])
def test_text_that_is_spelled_with_a_lone_bracket_is_still_reached(vocabulary, value):
    constraint, text = compile_object(vocabulary), json.dumps(value)
    assert passes(constraint, text)
    write(constraint.start(lone_brackets=False), text.encode())


@pytest.mark.parametrize(
    ("schema", "has_blank"), [(STRING, False), (BOOLEAN, False), (INTEGER, True), ({}, True)]
)
def test_a_lone_blank_is_for_numbers(vocabulary, schema, has_blank):
    constraint = compile_schema(record(a=schema), vocabulary)
    assert (b" " in allowed_texts(constraint, '{"a":')) == has_blank


@pytest.mark.parametrize("label", LABELS)
def test_every_value_is_reachable_from_any_split_of_its_start(vocabulary, label):
    constraint = compile_schema(array({"enum": [*LABELS, None, [1], {"k": True}]}), vocabulary)
    text = json.dumps([label, None, [1], {"k": True}], ensure_ascii=False)
    assert passes(constraint, text)
    for size in range(len(text)):
        write(after(constraint, text[:size]), text[size:].encode())
