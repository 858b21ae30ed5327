import json
import re
from math import inf
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processors import DocumentError, SchemaError, compile_schema
from processors.regex.patterns import containing
from processors.schema import verify
from processors.schema.source import Source
from processors.schema.strings import spelled
from processors.schema.verbatim import CopyRule
from processors.verbatim import binding
from processors.verbatim.binding import bind
from processors.verbatim.pieces import last_ends
from tests.driving import INTEGER, STRING, array, is_valid, passes, record, sample, text_of

PIECE = STRING | {"x-verbatim": True}
TEXTS = [
    'Ann said "hi\\there",\n\tthen left 東京 🎉 for $5 (zip 90210, 12 apples, zip 10115).',
    "Café Oslo",
]


def bound(vocabulary, schema, texts=TEXTS, **options):
    constraint = compile_schema(schema, vocabulary, **options)
    return constraint.copying(bind(constraint.grammar, texts))


def allows(constraint, value):
    return passes(constraint, json.dumps(value, ensure_ascii=False))


def strings_in(value):
    members = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    )
    return [value] if isinstance(value, str) else [s for each in members for s in strings_in(each)]


@pytest.fixture(params=[0, binding.FEW], ids=["indexed", "listed"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(binding, "FEW", max(request.param, 1))


def test_every_piece_passes_in_its_usual_tokens_and_nothing_else_does(vocabulary):
    constraint, random = bound(vocabulary, record(a=PIECE, b=STRING)), Random(0)
    for text in TEXTS:
        for start in range(len(text)):
            piece = text[start : random.randint(start, len(text))]
            assert allows(constraint, {"a": piece, "b": "free"})
            assert not allows(constraint, {"a": piece + "q", "b": "free"})
            assert not allows(constraint, {"a": "#" + piece, "b": "free"})
    assert not any(allows(constraint, {"a": f").{gap}Café", "b": ""}) for gap in ("", " "))


@pytest.mark.parametrize(
    ("rules", "good", "bad"),
    [
        ({"type": ["string", "null"]}, [None, "Oslo"], ["oslo"]),
        ({"minLength": 4, "maxLength": 6}, ["Oslo", "東京 🎉", "apples"], ["slo", "Ann said"]),
        ({"pattern": "^\\d{5}$"}, ["90210", "10115"], ["12", "12345"]),
        ({"pattern": "zip", "maxLength": 9}, ["zip", "(zip 9021"], ["apples", "(zip 90210"]),
        ({"enum": ["Oslo", "Bergen"]}, ["Oslo"], ["Bergen"]),
    ],
)
def test_a_piece_meets_the_strings_other_rules(vocabulary, either_way, rules, good, bad):
    constraint = bound(vocabulary, PIECE | rules)
    assert [allows(constraint, each) for each in good + bad] == [e in good for e in good + bad]


def test_a_listed_word_may_stand_beside_the_pieces(vocabulary):
    constraint = bound(vocabulary, record(a={"anyOf": [PIECE, {"const": "unknown"}]}))
    verdicts = [allows(constraint, {"a": each}) for each in ("unknown", "Oslo", "unk", "Bergen")]
    assert verdicts == [True, True, False, False]


@pytest.mark.parametrize("whitespace", ["spaced", "compact"])
@pytest.mark.parametrize(
    "schema",
    [
        record(a=PIECE | {"minLength": 3}, n=INTEGER, b=PIECE | {"pattern": "^[a-z]+ \\d"}),
        array(PIECE | {"pattern": "^\\d{5}$"}, uniqueItems=True, minItems=1),
        array(PIECE | {"minLength": 8}, uniqueItems=True, minItems=6, maxItems=9),
        {"properties": {"none": PIECE | {"pattern": "@"}, "some": PIECE}, "type": "object"},
    ],
)
def test_random_walks_meet_no_dead_end_and_write_only_pieces(vocabulary, schema, whitespace):
    constraint = bound(vocabulary, schema, whitespace=whitespace)
    for seed in range(12):
        text = text_of(vocabulary, sample(constraint, seed, 900, liked=b'",]}\\o')[0])
        assert is_valid(schema, text)
        assert all(any(s in each for each in TEXTS) for s in strings_in(json.loads(text)))


def test_a_needed_string_with_no_piece_is_refused_with_its_pointer(vocabulary):
    with pytest.raises(SchemaError, match=r"#/properties/mail/x-verbatim.*no piece"):
        bound(vocabulary, record(mail=PIECE | {"format": "email"}))


@settings(max_examples=150)
@given(
    st.text("ab\n", max_size=14),
    st.sampled_from(["^(ab)+$", "a.*b", "^a?b{2,3}$", "b$", "^(a|b\\n)*$", "^$"]),
    st.integers(0, 3),
    st.sampled_from([0, 2, 5, inf]),
)
def test_last_ends_are_those_of_a_search_through_all_pieces(text, pattern, shortest, longest):
    def fits(piece):
        return shortest <= len(piece) <= longest and re.search(pattern.replace("$", r"\Z"), piece)

    places = range(len(text) + 1)
    expected = [max((e for e in places[s:] if fits(text[s:e])), default=-1) for s in places]
    rule = CopyRule(spelled(containing(pattern)[0]), shortest, longest)
    assert last_ends(text, rule).tolist() == expected


@pytest.mark.parametrize("is_repetitive", [False, True])
def test_a_piece_is_found_at_the_end_of_100_000_characters(vocabulary, is_repetitive):
    words = ["the", "cat", "sat", "on", "a", "mat"]
    filler = words * 5000 if is_repetitive else Random(0).choices(words, k=30_000)
    text = " ".join(filler)[:100_000] + " the cat purred"
    constraint = bound(vocabulary, PIECE | {"pattern": "^[a-z ]+$", "maxLength": 500}, [text])
    assert allows(constraint, text[-300:]) and not allows(constraint, "the mat purred")


def test_a_pattern_that_is_too_costly_for_the_text_is_refused(vocabulary):
    with pytest.raises(SchemaError, match="too costly"):
        bound(vocabulary, PIECE | {"pattern": "^.{300}$"}, ["x" * 2000])


@pytest.mark.parametrize("draft", ["http://json-schema.org/draft-04/schema#", ""])
def test_the_final_check_names_a_value_that_is_no_piece(draft):
    source = Source(json.dumps(array({"anyOf": [PIECE, INTEGER]}) | {"$schema": draft}))
    verify.check_value(["Oslo", 3, ""], source, TEXTS)
    with pytest.raises(DocumentError, match="at '#/1'"):
        verify.check_value(["Oslo", "Bergen"], source, TEXTS)
    verify.check_value(["Bergen"], source, ["in Bergen"])
