import json
import re
from math import inf
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processors import DocumentError, SchemaError, compile_schema
from processors.regex.patterns import containing
from processors.schema import final_check
from processors.schema.scalars.strings import spelled
from processors.schema.source.client_schema import ClientSchema
from processors.schema.verbatim_keyword import CopyRule
from processors.verbatim import binding, copier
from processors.verbatim.binding import bind
from processors.verbatim.pieces import last_ends
from tests.driving import INTEGER, NUMBER, STRING, array, is_valid, passes, record, sample, text_of

PIECE = STRING | {"x-verbatim": True}
TEXTS = [
    'Ann said "hi\\there",\n\tthen left 東京 🎉 for $5 (zip 90210, 12 apples, zip 10115).',
    "Café Oslo",
]


def bound(vocabulary, schema, texts=TEXTS, **options):
    constraint = compile_schema(schema, vocabulary, **options)
    return constraint.bound_to(bind(constraint.grammar, texts))


def allows(constraint, value):
    return passes(constraint, json.dumps(value, ensure_ascii=False))


def strings_in(value):
    members = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    )
    return [value] if isinstance(value, str) else [s for each in members for s in strings_in(each)]


@pytest.fixture(params=[0, binding.MAX_LISTED_PIECES], ids=["indexed", "listed"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(binding, "MAX_LISTED_PIECES", max(request.param, 1))


def test_every_piece_passes_in_its_usual_tokens_and_nothing_else_does(vocabulary):
    constraint, random = bound(vocabulary, record(a=PIECE, b=STRING)), Random(0)
    for text in TEXTS:
        for start in range(len(text)):
            piece = text[start : random.randint(start, len(text))]
            ends = (start, start + len(piece)) if piece else ()
            splits_a_number = any(re.fullmatch(r"\d\d", text[at - 1 : at + 1]) for at in ends)
            assert allows(constraint, {"a": piece, "b": "free"}) != splits_a_number
            assert not allows(constraint, {"a": piece + "q", "b": "free"})
            assert not allows(constraint, {"a": "#" + piece, "b": "free"})
    assert not any(allows(constraint, {"a": f").{gap}Café", "b": ""}) for gap in ("", " "))


@pytest.mark.parametrize(
    ("rules", "good", "bad"),
    [
        ({"type": ["string", "null"]}, [None, "Oslo"], ["oslo"]),
        ({"minLength": 4, "maxLength": 6}, ["Oslo", "東京 🎉", "apples"], ["slo", "Ann said"]),
        ({"pattern": "^\\d{5}$"}, ["90210", "10115"], ["12", "12345"]),
        ({"pattern": "zip", "maxLength": 9}, ["zip", "zip 90210"], ["apples", "(zip 90210"]),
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


@pytest.fixture(params=[0, copier.FEW_OCCURRENCES], ids=["numpy", "python"])
def either_search(request, monkeypatch):
    monkeypatch.setattr(copier, "FEW_OCCURRENCES", request.param)


def passes_final_check(schema, value, texts):
    try:
        final_check.check_value(
            final_check.parse(json.dumps(value)), ClientSchema(json.dumps(schema)), texts
        )
    except DocumentError:
        return False
    return True


def assert_verdicts(vocabulary, schema, text, good, bad):
    """Of the masks, and of the final check."""
    constraint = bound(vocabulary, schema, [text])
    assert [each for each in good + bad if allows(constraint, each)] == good
    assert [each for each in good + bad if passes_final_check(schema, each, [text])] == good


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ("Due: 1,234.50 USD", ["1,234.50", "Due: "], ["234.50", "1", "1,234", "1,234.", "50"]),
        ("It was -12.5, or 3-7.", ["-12.5", "3", "7"], ["12.5", "-12", "-1"]),
        ("1.234,56 on 14.03.2024", ["1.234,56", "2024", "03"], ["234,56", "024"]),
        ("Ann,31,420,7.5", ["31", "420", "7.5"], ["3", "7"]),
        ("12 of 123", ["12", "123"], ["23", "of 12"]),
    ],
)
def test_a_copy_never_starts_or_ends_inside_a_number(vocabulary, either_search, text, good, bad):
    assert_verdicts(vocabulary, PIECE, text, good, bad)


def test_a_pattern_that_only_part_of_a_number_meets_is_refused(vocabulary):
    total = PIECE | {"pattern": "^[0-9]+\\.[0-9]{2}$"}
    with pytest.raises(SchemaError, match="no piece"):
        bound(vocabulary, record(total=total), ["Total due: 1,234.50 USD"])


@pytest.mark.parametrize(
    ("schema", "text", "good", "bad"),
    [
        (NUMBER, "3 pens at 7 each.", [3, 7, 7.0], [21, 37, -3]),
        (NUMBER, "1,234.50 or -0.1 or 2 500,75", [1234.5, -0.1, 2500.75], [234.5, 0.1, 1234]),
        (NUMBER, "6.02e23 atoms, .5 g", [6.02e23, 0.5], [6.02, 23, 5]),
        (INTEGER | {"maximum": 50}, "007 and 99 and 2.5", [7], [99, 2, 5]),
        ({"type": ["string", "integer"]}, "Ann is 31", ["Ann", 31, "31"], [3, "Bo"]),
        (array(STRING), "red or green", [["red", "green"], []], [["red", "blue"]]),
        (array(array({})), "red 5", [[["red", 5, None, [5]]]], [[[6]], [[["blue"]]]]),
        (record(a=STRING), "red 5", [{"a": "red"}], [{"a": "blue"}]),
    ],
)
def test_it_holds_for_numbers_and_inside_containers(vocabulary, schema, text, good, bad):
    assert_verdicts(vocabulary, schema | {"x-verbatim": True}, text, good, bad)


def test_on_an_object_it_adds_no_keys(vocabulary):
    constraint = bound(vocabulary, record(a=STRING) | {"x-verbatim": True})
    assert not allows(constraint, {"a": "Oslo", "b": "Oslo"})


def test_a_needed_number_that_the_text_lacks_is_refused_with_its_pointer(vocabulary):
    schema = record(n=array(NUMBER, minItems=1) | {"x-verbatim": True})
    with pytest.raises(SchemaError, match=r"#/properties/n/x-verbatim.*no piece"):
        bound(vocabulary, schema, ["No figures here."])


def test_a_character_may_be_written_as_its_escape(vocabulary, either_search):
    constraint = bound(vocabulary, PIECE)
    for piece in ("Café Oslo", "é", "東京 🎉 for", 'there",\n\tthen left 東'):
        assert passes(constraint, json.dumps(piece))
    assert passes(constraint, '"Caf\\u00E9"')
    assert not any(passes(constraint, json.dumps(each)) for each in ("Cafè", "é for", "東 🎉"))


@pytest.mark.parametrize("whitespace", ["spaced", "compact"])
@pytest.mark.parametrize(
    "schema",
    [
        record(a=PIECE | {"minLength": 3}, n=INTEGER, b=PIECE | {"pattern": "^[a-z]+ \\d"}),
        array(PIECE | {"pattern": "^\\d{5}$"}, uniqueItems=True, minItems=1),
        array(STRING | {"maxLength": 3}, minItems=9) | {"x-verbatim": True},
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
        assert passes_final_check(schema, json.loads(text), TEXTS)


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
    source = ClientSchema(json.dumps(array({"anyOf": [PIECE, INTEGER]}) | {"$schema": draft}))
    final_check.check_value(["Oslo", 3, ""], source, TEXTS)
    with pytest.raises(DocumentError, match="at '#/1'"):
        final_check.check_value(["Oslo", "Bergen"], source, TEXTS)
    final_check.check_value(["Bergen"], source, ["in Bergen"])
