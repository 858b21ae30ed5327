import json

import pytest

from processors import BudgetError, compile_schema
from processors.budget import masker
from processors.budget.masker import safety_margin_tokens
from processors.document.endings import EndingSearch
from processors.document.token_groups import TokenGrouper
from tests.driving import (
    INTEGER,
    STRING,
    after,
    array,
    is_valid,
    record,
    sample,
    text_of,
    tokens_of,
    walk,
)
from tests.processors.multi_step import multi_step_vocabulary

TOWER = record(text=STRING, floors=INTEGER)


def insist(constraint, wish, budget):
    """A model that writes `wish`. Where it is stopped, it skips to a part that is allowed."""
    vocabulary, matcher = constraint.vocabulary, constraint.start(budget)
    rest, tokens = tokens_of(vocabulary, wish), []
    while not matcher.is_over:
        allowed = matcher.allowed()
        place = next((i for i, token in enumerate(rest) if allowed[token]), None)
        tokens.append(int(allowed.argmax()) if place is None else rest[place])
        rest = rest if place is None else rest[place + 1 :]
        matcher.advance(tokens[-1])
    assert len(tokens) <= budget
    return json.loads(text_of(vocabulary, tokens))


def test_the_smallest_budget_is_enough_and_one_less_is_refused(vocabulary):
    constraint = compile_schema(TOWER, vocabulary)
    needed = constraint.smallest_budget
    tokens, matcher = sample(constraint, 0, needed, needed)
    assert matcher.closed_early
    assert is_valid(TOWER, text_of(vocabulary, tokens))
    with pytest.raises(BudgetError) as refusal:
        constraint.start(needed - 1)
    assert refusal.value.needed == needed


@pytest.mark.parametrize("budget", range(20, 40, 3))
def test_prose_gives_way_to_a_required_number(vocabulary, budget):
    wish = json.dumps({"text": "A tall white tower" * 20, "floors": 1300})
    document = insist(compile_schema(TOWER, vocabulary), wish, budget)
    assert document["floors"] == 1300


@pytest.mark.parametrize("budget", range(8, 30))
def test_an_optional_number_is_left_out_rather_than_cut(vocabulary, budget):
    schema = {
        "type": "object",
        "properties": {"a": {"const": 1}, "height": INTEGER},
        "required": ["a"],
    }
    document = insist(compile_schema(schema, vocabulary), '{"a": 1, "height": 1300}', budget)
    assert document.get("height", 1300) == 1300


def test_with_room_to_spare_the_masks_are_unchanged(vocabulary):
    schema = record(name=STRING, tags=array({"enum": ["a", "b"]}, uniqueItems=True), n=INTEGER)
    constraint = compile_schema(schema, vocabulary)
    for seed in range(10):
        tokens, _ = sample(constraint, seed, 500)
        budget = len(tokens) + safety_margin_tokens(constraint.grammar)
        closed, matcher = sample(constraint, seed, 500, budget)
        assert closed == tokens
        assert not matcher.closed_early


def test_a_follower_that_asks_for_no_masks_learns_of_the_closing(vocabulary):
    constraint = compile_schema(TOWER, vocabulary)
    tokens, leader = sample(constraint, 1, 16, 16, liked=b"e")
    follower = constraint.start(16)
    for token in tokens:
        follower.advance(token)
    assert leader.closed_early and follower.closed_early
    assert walk(constraint.start(), tokens)


@pytest.mark.parametrize("key_order", ["auto", "schema", "any"])
def test_keys_that_open_an_object_share_the_search_for_its_ending(vocabulary, key_order):
    schema = {"properties": {f"p{i}": INTEGER for i in range(50)}, "type": "object"}
    schema["required"] = list(schema["properties"])
    parser = compile_schema(schema, vocabulary, extra_keys=True, key_order=key_order).parser
    search, efforts = EndingSearch(parser), []
    for start in (b'{"one', b'{"two'):
        ending = search.ending(parser.parse(parser.start, start))
        assert is_valid(schema, (start + ending.text).decode())
        efforts.append(search.fuel_used)
    assert efforts[1] - efforts[0] < 15 < 100 < efforts[0]


@pytest.mark.parametrize(
    ("schema", "wish"),
    [
        (record(temperature=INTEGER, description=STRING), {"temperature": 3, "description": "hot"}),
        (
            {"properties": {"version": STRING, "x" * 90: STRING}, "type": "object"},
            {"version": "first", "unlisted": "too"},
        ),
        (STRING | {"format": "uri"}, "https://example.com/lighthouses/tallest"),
    ],
)
def test_a_document_that_fits_keeps_its_rarer_tokens(vocabulary, schema, wish):
    tokens = tokens_of(vocabulary, json.dumps(wish))
    assert walk(compile_schema(schema, vocabulary, extra_keys=True).start(len(tokens) + 35), tokens)


def test_tokens_that_are_alike_leave_endings_of_one_length(vocabulary):
    schema = {
        "patternProperties": {"^[a-c]+$": STRING | {"pattern": "^(ab|é+)c?$"}, "1$": INTEGER},
        "properties": {"abd": array(STRING, uniqueItems=True)},
        "type": "object",
    }
    constraint = compile_schema(schema, vocabulary, extra_keys=True)
    parser, texts, shared = constraint.parser, vocabulary.tokens, 0
    for text in ("{", '{"a', '{"x\\', '{"a": "', '{"x1": 1', '{"abd": ["ab", "a'):
        matcher = after(constraint, text)
        position, search = matcher.position, EndingSearch(parser)
        allowed = matcher.allowed().nonzero()[0][:1500]
        for tokens, _ in TokenGrouper(parser, position).groups(allowed, texts):
            endings = (search.ending(parser.parse(position, texts[token])) for token in tokens)
            assert len({len(ending.text) for ending in endings}) == 1
            shared += len(tokens) - 1
    assert shared > 1000


def test_a_step_stops_trying_tokens_when_its_work_is_spent(vocabulary, monkeypatch):
    schema = {"enum": [f"{first}{second}!" * 9 for first in "abcdefgh" for second in "aeiou"]}
    constraint = compile_schema(schema, vocabulary)

    def choices():
        matcher = constraint.start(constraint.smallest_budget + 25)
        matcher.advance(*tokens_of(vocabulary, '"'))
        return matcher.allowed().sum()

    unhurried = choices()
    monkeypatch.setattr(masker, "MAX_FUEL_PER_STEP", 5)
    assert 0 < choices() < unhurried / 4
    tokens, _ = sample(constraint, 0, 30, 30)
    assert is_valid(schema, text_of(vocabulary, tokens))


def test_spent_work_narrows_a_replayed_row_in_the_same_way(vocabulary, monkeypatch):
    monkeypatch.setattr(masker, "MAX_FUEL_PER_STEP", 40)
    schema = {"type": "object", "patternProperties": {"a.b": record(day={"format": "date"})}}
    constraint = compile_schema(schema | {"minProperties": 2}, vocabulary, extra_keys=True)
    budget = constraint.smallest_budget + 20
    tokens, _ = sample(constraint, 0, budget, budget)
    leader = constraint.start(budget)
    for count, token in enumerate(tokens):
        replayed = constraint.start(budget)
        for earlier in tokens[:count]:
            replayed.advance(earlier)
        assert (replayed.allowed() == leader.allowed()).all()
        leader.advance(token)


def test_branches_of_equal_bytes_but_unequal_tokens_end_within_the_budget(vocabulary):
    cheap, dear = "and the house " * 10, "z1" * 70
    for schema in (
        {"enum": [cheap, dear]},
        {"anyOf": [{"const": [cheap]}, {"const": {"z": dear}}]},
    ):
        constraint = compile_schema(schema, vocabulary)
        budget = constraint.smallest_budget + 60
        for seed in range(4):
            tokens, _ = sample(constraint, seed, budget, budget, liked=b"z{")
            assert is_valid(schema, text_of(vocabulary, tokens))


def test_a_token_of_many_steps_cannot_leap_past_the_budget():
    vocabulary = multi_step_vocabulary()
    nested = {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": "x" * 60}]}
    schema = {"anyOf": [{"const": []}, nested | {"minItems": 2}]}
    constraint = compile_schema(schema, vocabulary, whitespace="compact")
    [leap] = vocabulary.tokens_equal_to(b"[[[[")
    budget = constraint.smallest_budget + safety_margin_tokens(constraint.grammar)
    assert not constraint.start(budget).allowed()[leap]
    assert constraint.start(2 * budget).allowed()[leap]
