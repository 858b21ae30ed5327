import json

import pytest

from tests.deployments.replica.scripted import plan_for, run, writer_of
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


def test_a_piece_that_the_model_would_have_capitalised_is_kept(vocabulary):
    wishes = ({"artist": None, "kind": each} for each in ("Symphony", "symphony"))
    value, fields = extracted(vocabulary, *wishes)
    assert value == {"artist": None, "kind": "symphony"} and not fields.nulled


def test_closing_fills_in_a_piece(vocabulary):
    long = {"type": "string", "x-verbatim": True, "pattern": "^\\d+$"}
    schema = record(a={"type": "integer"}, year=long)
    value, fields = extracted(vocabulary, {"a": 10**30}, schema=schema, budget=14, close=True)
    assert value["year"] in "2013" and "/year" in fields.filled
