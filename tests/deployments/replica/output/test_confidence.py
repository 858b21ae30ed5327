import json

import pytest
from pytest import approx

from deployments.protocol.requests import Format
from processors.reply.tokens import TokenLogprobs
from tests.deployments.replica.scripted import (
    marked_vocabulary,
    plan_for,
    play,
    reported,
    run,
    sequence_for,
    writer_of,
)
from tests.driving import BOOLEAN, INTEGER, STRING, array, record

MOODS = {"enum": ["positive", "negative", "neutral"]}
SURE = 0.6  # what `writer_of` gives to each token of its first document. The next gets a third


def rated(vocabulary, schema, *documents, **options):
    plan = plan_for(vocabulary, schema=schema, confidence=True, **options)
    choice, _ = run(plan, writer_of(vocabulary, *documents))
    return choice.finish.fields.ratings


def test_each_scalar_is_rated_under_its_pointer(vocabulary):
    value = {"a/b": [1, {"~": None}], "ok": True, "text": 'a "quoted" 塔', "none": []}
    ratings = rated(vocabulary, {"type": "object"}, json.dumps(value, ensure_ascii=False))
    assert list(ratings) == ["/a~1b/0", "/a~1b/1/~0", "/ok", "/text"]
    assert all(0 < each.probability < 1 and not each.overruled for each in ratings.values())


def test_a_probability_is_the_product_from_the_opening_to_the_end(vocabulary):
    ratings = rated(vocabulary, record(n=INTEGER, name=STRING), '{"n": 42, "name": "Oslo"}')
    tokens = {"/n": " |4|2|,", "/name": ' "|O|slo|"}'}
    assert {at: each.probability for at, each in ratings.items()} == {
        at: approx(SURE ** len(text.split("|"))) for at, text in tokens.items()
    }


@pytest.mark.parametrize(
    ("schema", "wish"),
    [
        (INTEGER | {"minimum": 0, "maximum": 100}, "150"),
        (INTEGER | {"minimum": 0}, "-5"),
        (INTEGER, "12.75"),
        (INTEGER, "null"),
        (INTEGER | {"minimum": 10, "maximum": 15}, "150"),
        (STRING | {"maxLength": 4}, '"good enough"'),
        (STRING | {"pattern": "^\\d{4}-\\d\\d$"}, '"2024/05"'),
        (MOODS, '"wonderful"'),
        (BOOLEAN, "null"),
    ],
)
def test_a_value_that_the_masks_changed_is_overruled_and_its_neighbour_is_not(
    vocabulary, schema, wish
):
    ratings = rated(vocabulary, record(a=INTEGER, b=schema), f'{{"a": 7, "b": {wish}}}')
    assert (ratings["/a"].overruled, ratings["/b"].overruled) == (False, True)
    assert ratings["/b"].probability < 1e-6


@pytest.mark.parametrize(
    ("schema", "wish", "written"),
    [
        (record(a=STRING, b=INTEGER), '{"a": "x"}', '{"a": "x", "b": 1}'),
        (record(a=INTEGER, b=INTEGER), '{"a": 5}', '{"a": 5, "b": 1}'),
        (record(a=INTEGER), '{"a": 5, "b": 1}', '{"a": 5}'),
        (record(a=INTEGER), '{"a": 5\n}', '{"a": 5}'),
        (record(a=MOODS), '{"a": "Positive"}', '{"a": "positive"}'),
        (record(a=BOOLEAN), '{"a": True}', '{"a": true}'),
        (record(a=INTEGER), '{"a": "5"}', '{"a": 5}'),
        (record(a=STRING), '{"a": 5}', '{"a": "5"}'),
    ],
)
def test_another_spelling_or_other_punctuation_is_no_overruling(vocabulary, schema, wish, written):
    rating = rated(vocabulary, schema, wish, written)["/a"]
    assert not rating.overruled and rating.probability > 0.01


def test_a_string_where_the_model_wanted_null_is_overruled(vocabulary):
    rating = rated(vocabulary, record(a=STRING), '{"a": null}', '{"a": "x"}')["/a"]
    assert rating.overruled and rating.probability == approx(0.2**3)


def test_a_sampled_second_choice_is_no_overruling(vocabulary):
    plan = plan_for(vocabulary, schema=BOOLEAN, confidence=True)
    true, false = vocabulary.encode("true") + vocabulary.encode("false")
    sequence, (step,) = sequence_for(plan), reported(plan, [false])
    sequence.add(step._replace(logprobs=TokenLogprobs(-2, ((true, -0.2), (false, -2)))))
    sequence.finalize()
    assert sequence.finish.fields.ratings[""] == (
        approx(0.135, abs=1e-3),
        False,
        [(True, approx(0.819, abs=1e-3))],
    )


def test_an_enum_lists_its_other_values_the_likeliest_first(vocabulary):
    wishes = ['["negative"]', '["neutral"]']
    rating = rated(vocabulary, array(MOODS), *wishes)["/0"]
    assert rating.alternatives == [("neutral", approx(0.8 * 0.2))]


def test_a_token_that_starts_several_values_is_credited_to_none(vocabulary):
    labels = {"enum": ["lost_card", "card_fee", "card_arrival", "refund"]}
    rating = rated(vocabulary, labels, '"lost_card"', '"card_fee"', '"refund"')[""]
    assert [value for value, _ in rating.alternatives] == ["refund"]


@pytest.mark.parametrize("second", ["Germany", "Australia"])
def test_a_masked_letter_is_credited_to_no_value_that_starts_with_it(vocabulary, second):
    plan = plan_for(vocabulary, schema={"enum": ["Australia", "Germany"]}, confidence=True)
    (letter,), (word,) = vocabulary.encode("A"), vocabulary.encode(second)

    def model(tokens):
        is_at_the_word = vocabulary.join(tokens) == b'"'
        return {letter: 0.99, word: 0.005} if is_at_the_word else {vocabulary.encode('"')[0]: 1}

    rating = run(plan, model)[0].finish.fields.ratings[""]
    assert rating == (approx(0.005), True, None)


@pytest.mark.parametrize("fixed", [{"const": "v1"}, INTEGER | {"minimum": 1, "maximum": 1}])
def test_a_value_that_the_schema_forces_has_no_rating(vocabulary, fixed):
    ratings = rated(vocabulary, record(kind=fixed, n=INTEGER), '{"kind": 1, "n": 5}', '{"n": 5}')
    assert list(ratings) == ["/n"]


def test_a_choice_is_rated_as_a_whole(vocabulary):
    choice = Format("choice", '["yes", "no"]', "")
    assert rated(vocabulary, choice, "yes", "no") == {
        "": (approx(0.6), False, [("no", approx(0.2))])
    }
    assert rated(vocabulary, choice, "maybe", "no")[""].overruled


def test_a_root_number_is_rated_with_its_end(vocabulary):
    assert rated(vocabulary, INTEGER, "45")[""].probability == approx(SURE**3)


@pytest.mark.parametrize("family", ["hermes", "mistral"])
def test_a_calls_pointers_start_with_its_index(family):
    calls = [
        '{"name": "add", "arguments": {"a": 1, "b": 2}}',
        '{"name": "stock", "arguments": {"part": "nut"}}',
    ]
    wish = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)
    wish = f"[TOOL_CALLS][{', '.join(calls)}]" if family == "mistral" else wish
    choice, _ = play(marked_vocabulary(), [wish], family, "required", confidence=True)
    assert choice.finish.fields.ratings == dict.fromkeys(
        ["0#/a", "0#/b", "1#/part"], (1, False, None)
    )
    assert choice.finish.forced_tokens > choice.finish.tokens / 3


def test_what_closing_filled_in_is_not_the_models(vocabulary):
    wish = '{"a": 5, "b": 123456789012345678901234567890}'
    ratings = rated(vocabulary, record(a=INTEGER, b=INTEGER), wish, budget=16, close=True)
    assert not ratings["/a"].overruled and ratings["/b"] == (0, True, None)


def test_logprobs_cost_calls_no_jumps():
    wish = ['Yes.<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>']
    plain, _ = play(marked_vocabulary(), wish, "hermes", "auto")
    asking, _ = play(marked_vocabulary(), wish, "hermes", "auto", logprobs=0)
    assert asking.finish.forced_tokens == plain.finish.forced_tokens > 0
    assert b"".join(each.token for each in asking.logprobs) == b"Yes."
