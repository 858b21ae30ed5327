import json

import pytest

from deployments.replica.families import FAMILIES
from tests.deployments.replica.scripted import calls_of, marked_vocabulary, plan_for, run, writer_of
from tests.driving import record

PIECE = {"type": ["string", "null"], "x-verbatim": True}
SCHEMA = record(artist=PIECE, kind=PIECE)
TEXTS = ["Play a symphony from 2013."]


def extracted(vocabulary, *wishes, schema=SCHEMA, **options):
    plan = plan_for(vocabulary, schema=schema, texts=TEXTS, **options)
    choice, _ = run(plan, writer_of(vocabulary, *map(json.dumps, wishes)))
    return json.loads(choice.text), choice.finish.fields


@pytest.mark.parametrize("close", [False, True])
@pytest.mark.parametrize("invented", ["Mozart", "a symphony orchestra"])
def test_an_invented_string_becomes_null_and_the_model_goes_on(vocabulary, invented, close):
    wish = {"artist": invented, "kind": "symphony"}
    value, fields = extracted(vocabulary, wish, confidence=True, close=close)
    assert value == {"artist": None, "kind": "symphony"} and fields.nulled == ["/artist"]
    assert [each.overruled for each in fields.ratings.values()] == [True, False]


@pytest.mark.parametrize("family", ["hermes", "harmony", "mistral_v11"])
def test_so_it_does_in_a_call_whose_arguments_are_json(family):
    vocabulary = marked_vocabulary()
    call = FAMILIES[family].written([("f", '{"artist": "Mozart", "kind": "symphony"}')])

    def model(tokens):
        text = vocabulary.shown(tokens)
        wish = call.replace('"Mozart"', "null") if "null" in text else call
        is_on_course = wish.startswith(text) and wish != text
        return {vocabulary.encode(wish[len(text) :] if is_on_course else '"')[0]: 1}

    plan = plan_for(
        vocabulary, family, "required", offered={"f": SCHEMA}, texts=TEXTS, parallel=False
    )
    choice, _ = run(plan, model)
    assert calls_of(choice) == [("f", {"artist": None, "kind": "symphony"})]
    assert choice.finish.fields.nulled == ["0#/artist"]


def test_a_piece_that_the_model_would_have_capitalised_is_kept(vocabulary):
    wishes = ({"artist": None, "kind": each} for each in ("Symphony", "symphony"))
    value, fields = extracted(vocabulary, *wishes)
    assert value == {"artist": None, "kind": "symphony"} and not fields.nulled


def test_closing_fills_in_a_piece(vocabulary):
    long = {"type": "string", "x-verbatim": True, "pattern": "^\\d+$"}
    schema = record(a={"type": "integer"}, year=long)
    value, fields = extracted(vocabulary, {"a": 10**30}, schema=schema, budget=14, close=True)
    assert value["year"] in "2013" and "/year" in fields.filled
