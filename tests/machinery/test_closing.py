import json
from unittest import mock

import pytest

from processors import BudgetError, compile_schema
from processors.closing import room
from processors.completion import Completer
from tests.driving import INTEGER, STRING, array, is_valid, record, sample, text_of, tokens_of, walk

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
        budget = len(tokens) + room(constraint.grammar)
        closed, matcher = sample(constraint, seed, 500, budget)
        assert closed == tokens
        assert not matcher.closed_early


def test_a_follower_that_asks_for_no_masks_learns_of_the_closing(vocabulary):
    constraint = compile_schema(TOWER, vocabulary)
    tokens, leader = sample(constraint, 1, 25, 25, liked=b"e")
    follower = constraint.start(25)
    for token in tokens:
        follower.advance(token)
    assert leader.closed_early and follower.closed_early
    assert walk(constraint.start(), tokens)


def test_keys_that_open_an_object_share_the_search_for_its_ending(vocabulary):
    schema = {"properties": {f"p{i}": INTEGER for i in range(50)}, "type": "object"}
    schema["required"] = list(schema["properties"])
    completer = Completer(compile_schema(schema, vocabulary, extra_keys=True).grammar)
    walker = completer.walker
    with mock.patch.object(completer, "_moves", wraps=completer._moves) as searched:
        for start in (b'{"one', b'{"two'):
            searched.reset_mock()
            plan = completer.finish(walker.walk(walker.start, start))
            assert is_valid(schema, (start + plan.text).decode())
    assert searched.call_count < 5
