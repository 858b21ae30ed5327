import json

import pytest

from deployments.replica.families import FAMILIES
from tests.deployments.replica.scripted import calls_of, marked_vocabulary, plan_for, run, writer_of
from tests.driving import array, record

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


def test_a_null_is_as_likely_as_the_models_wish_for_what_the_text_lacks(vocabulary):
    wishes = [{"artist": artist, "kind": "symphony"} for artist in ("Mozart", "Bach", "Play")]
    _, fields = extracted(vocabulary, *wishes, confidence=True)
    assert fields.ratings["/artist"].probability == pytest.approx(0.6 + 0.2)


def test_only_values_that_had_to_be_copies_have_a_source(vocabulary):
    year = {"type": "integer", "x-verbatim": True}
    schema = record(artist=PIECE, kind=PIECE, year=year, verb={"type": "string"})
    wish = {"artist": "Mozart", "kind": "symphony", "year": 2013, "verb": "Play"}
    _, fields = extracted(vocabulary, wish, schema=schema)
    assert fields.sources == {"/kind": (0, 0, 7, 15), "/year": (0, 0, 21, 25)}


@pytest.mark.parametrize("family", ["hermes", "harmony", "mistral_v11"])
def test_so_it_does_in_a_call_whose_arguments_are_json(family):
    vocabulary = marked_vocabulary()
    call = FAMILIES[family].written([("f", '{"artist": "Mozart", "kind": "symphony"}')])

    def model(tokens):
        text = vocabulary.decode(tokens)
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
    word = {"type": "string", "x-verbatim": True, "pattern": "^[a-z]+$"}
    schema = record(a={"type": "integer"}, word=word)
    value, fields = extracted(vocabulary, {"a": 10**30}, schema=schema, budget=14, close=True)
    assert value["word"] and value["word"] in TEXTS[0] and "/word" in fields.filled


def test_closing_fills_a_unique_array_whose_items_may_be_null(vocabulary):
    schema = record(a=array(PIECE, minItems=2, uniqueItems=True))
    wish = {"a": [TEXTS[0], TEXTS[0][1:]]}
    value, _ = extracted(vocabulary, wish, schema=schema, budget=14, close=True)
    assert len(set(value["a"])) == 2


@pytest.mark.parametrize("budget", range(6, 13))
def test_closing_does_not_cut_a_copy_inside_a_number(vocabulary, budget):
    schema = record(a={"type": "string", "x-verbatim": True})
    value, _ = extracted(vocabulary, {"a": "from 2013."}, schema=schema, budget=budget, close=True)
    assert value["a"] in ("", "from", "from ", "from 2013", "from 2013.")


@pytest.mark.parametrize(("wish", "expected"), [(2013, 2013), (21, None), (7, None), (201, None)])
def test_a_number_that_the_text_lacks_becomes_null(vocabulary, wish, expected):
    schema = record(n={"type": ["integer", "null"], "x-verbatim": True}, kind=PIECE)
    value, fields = extracted(vocabulary, {"n": wish, "kind": "symphony"}, schema=schema)
    assert value == {"n": expected, "kind": "symphony"}
    assert fields.nulled == ([] if expected else ["/n"])


@pytest.mark.parametrize("kinds", ["string", ["string", "null"]])
@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("Siobhán O'Brien", "Siobh\\u00e1n O'Brien"),
        ("Émile", "\\u00c9mile"),
        ("Siobhán O\u2019Brien", "Siobhán O'Brien"),
        ("Siobhán O'Brien", "Siobhán O\u2019Brien"),
        ("Lloyd\u2011Webber", "Lloyd-Webber"),
    ],
)
def test_a_name_is_kept_whatever_its_escapes_and_marks(vocabulary, kinds, name, spelling):
    wish, (quote,) = f'{{"name": "{spelling}"}}'.encode(), vocabulary.encode('"')

    def model(tokens):
        """Its second choice is to end the string. It reads the text's marks as its own."""
        done = len(vocabulary.join(tokens).decode(errors="ignore"))
        rest = wish.decode()[done:].encode()
        written = vocabulary.join(tokens)
        rest = wish[len(written) :] if wish.startswith(written) else rest
        return {quote: 0.1, vocabulary.tokenize_greedy(rest)[0]: 0.8}

    schema = record(name={"type": kinds, "x-verbatim": True})
    plan = plan_for(vocabulary, schema=schema, texts=[f"To:\n{name}, Dublin"], confidence=True)
    choice, _ = run(plan, model)
    assert json.loads(choice.text) == {"name": name}
    assert not choice.finish.fields.ratings["/name"].overruled
