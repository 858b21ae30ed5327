"""Closing in the server: a reply goes back only when its budget has run out."""

import json
from random import Random

import pytest

from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Format
from processors.budget import truncation_repair
from processors.budget.truncation_repair import MAX_DROPPED_TOKENS
from processors.document.endings import EndingSearch
from processors.reply.matcher import ReplyMatcher
from tests.deployments.replica.scripted import (
    calls_of,
    marked_vocabulary,
    plan_for,
    play,
    reported,
    run,
    sequence_for,
    writer_of,
)
from tests.driving import BOOLEAN, INTEGER, NUMBER, STRING, array, is_valid, record, tokens_of

ORDER = record(items=array(record(name=STRING, qty=INTEGER)), total=NUMBER)
APPLES = {"items": [{"name": "apples", "qty": 2}, {"name": "pears", "qty": 3000}], "total": 12.75}
SUMS = record(a=array(INTEGER), total=INTEGER)
TOWER = record(text=STRING, floors=INTEGER)
DOCUMENTS = [
    (ORDER, APPLES),
    (SUMS, {"a": [10, 20, 30], "total": 60}),
    (TOWER, {"text": "A tall white 塔, by the sea", "floors": 1300}),
    (array({"enum": ["card", "card_lost", "cash"]}), ["card_lost", "cash", "card_lost"]),
    ({"type": "object"}, {"n": 12345, "deep": {"list": [1.25e-7, True, [777, 888]]}, "m": 4500}),
]


def closed(vocabulary, schema, value, budget, **options):
    plan = plan_for(vocabulary, schema=schema, budget=budget, close=True, **options)
    return run(plan, writer_of(vocabulary, json.dumps(value, ensure_ascii=False)))


def scalars(value, pointer=""):
    if not isinstance(value, dict | list):
        return {pointer: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {p: v for key, each in members for p, v in scalars(each, f"{pointer}/{key}").items()}


@pytest.mark.parametrize(("schema", "value"), DOCUMENTS)
def test_at_every_budget_a_value_is_the_models_own_or_is_named(vocabulary, schema, value):
    model = writer_of(vocabulary, json.dumps(value, ensure_ascii=False))
    _, whole = run(plan_for(vocabulary, schema=schema), model)
    smallest = plan_for(vocabulary, schema=schema).constraints["document"].smallest_budget
    for budget in range(smallest, len(whole) + 3):
        choice, tokens = closed(vocabulary, schema, value, budget)
        assert choice.finish.reason == "stop" and is_valid(schema, choice.text)
        assert len(tokens) <= budget
        assert (tokens == whole) == (budget >= len(whole)) == (not choice.finish.closed_early)
        meant, (cut, filled, *_) = scalars(value), choice.finish.fields
        assert bool(cut or filled) == choice.finish.closed_early
        assert not any("/items/" in pointer for pointer in filled)  # an item is dropped instead
        for pointer, written in scalars(json.loads(choice.text)).items():
            if pointer in cut:
                assert meant[pointer].startswith(written)
            elif pointer not in filled:
                assert written == meant[pointer]


def test_a_list_gives_way_to_the_models_own_total(vocabulary):
    choice, _ = closed(vocabulary, SUMS, {"a": list(range(10, 99)), "total": 60}, 40)
    document = json.loads(choice.text)
    assert document["total"] == 60 and len(document["a"]) >= 5
    assert choice.finish.fields[:2] == (["/a"], [])


@pytest.mark.parametrize("floors", [3, 1300, 123456789012])
def test_prose_gives_way_to_a_number_of_any_length(vocabulary, floors):
    choice, _ = closed(vocabulary, TOWER, {"text": "A tall tower. " * 40, "floors": floors}, 50)
    assert json.loads(choice.text)["floors"] == floors
    assert choice.finish.fields[:2] == (["/text"], [])


def test_a_long_item_is_finished_and_not_dropped(vocabulary):
    value = [{"text": "word " * 400, "floors": 7}]
    choice, _ = closed(vocabulary, array(TOWER), value, 3 * MAX_DROPPED_TOKENS)
    assert json.loads(choice.text)[0]["floors"] == 7
    assert choice.finish.fields[:2] == (["/0/text"], [])


def test_a_stream_holds_back_little_and_takes_nothing_back(vocabulary):
    text = json.dumps({"text": "word " * 400, "floors": 7})
    lags = []

    def watch(sequence, _):
        lags.append(len(sequence.tokens) - len(sequence.parser.sampled))
        assert [step.token for step in sequence.parser.sampled] == sequence.tokens[
            : -lags[-1] or None
        ]

    plan = plan_for(vocabulary, schema=TOWER, budget=200, close=True)
    run(plan, writer_of(vocabulary, text), watch)
    assert set(lags[5:170]) == {0} and max(lags) < 30


@pytest.mark.parametrize(
    ("schema", "wish"), [(INTEGER, "4500"), (Format("regex", r"\d+", ""), "4500")]
)
def test_a_scalar_that_could_go_on_is_truncated_at_the_budget(vocabulary, schema, wish):
    reasons = [
        play(vocabulary, [wish], schema=schema, budget=n)[0].finish.reason for n in (2, 4, 5)
    ]
    assert reasons == ["truncated", "truncated", "stop"]


def test_a_root_number_is_filled_in_and_not_cut(vocabulary):
    choice, _ = closed(vocabulary, INTEGER, 4500, 2)
    assert (choice.text, choice.finish.reason, choice.finish.fields.filled) == ("0", "stop", [""])


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": ["Q7X9Z", "because"]},
        record(why={"enum": ["Q7X9Z", "because"]}),
        array({"enum": ["Q7X9Z", "because"]}, minItems=2),
        {"anyOf": [record(Q7X9Z=BOOLEAN), record(because=BOOLEAN)]},
        Format("choice", '["Q7X9Z", "because"]', ""),
    ],
)
def test_the_stated_budget_counts_tokens_and_not_bytes(vocabulary, schema):
    def stubborn(_):
        return dict.fromkeys(tokens_of(vocabulary, "Q"), 1)

    needed = plan_for(vocabulary, schema=schema).constraints["document"].smallest_budget
    choice, _ = run(plan_for(vocabulary, schema=schema, budget=needed, close=True), stubborn)
    assert "Q" not in choice.text and len(tokens_of(vocabulary, choice.text)) == needed
    if needed > 1:
        with pytest.raises(ApiError, match=f"takes {needed} tokens"):
            run(plan_for(vocabulary, schema=schema, budget=needed - 1, close=True), stubborn)


@pytest.mark.parametrize("family", ["hermes", "mistral", "generic"])
def test_an_unfinished_second_call_is_dropped(family):
    vocabulary = marked_vocabulary()
    calls = [json.dumps({"name": "add", "arguments": {"a": a, "b": 2000}}) for a in (1000, 3000)]
    wish = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)
    wish = [f"[TOOL_CALLS][{', '.join(calls)}]" if family == "mistral" else wish]
    _, whole = play(vocabulary, wish, family, "required")
    for budget in range(len(whole) - 20, len(whole) - 8):
        choice, _ = play(vocabulary, wish, family, "required", budget=budget, close=True)
        assert calls_of(choice) == [("add", {"a": 1000, "b": 2000})]
        assert (choice.finish.reason, choice.finish.closed_early) == ("stop", True)


def test_a_call_with_no_room_leaves_the_prose_before_it():
    wish = ['Let me see.<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}']
    choice, _ = play(marked_vocabulary(), wish, "hermes", "auto", budget=12, close=True)
    assert (choice.text, choice.calls, choice.finish.reason) == ("Let me see.", [], "length")


HARMONY_CALL = '<|channel|>commentary to=functions.t <|constrain|>json<|message|>{"city":"Oslo"}'


@pytest.mark.parametrize("budget", range(10, 19))
def test_a_call_with_no_room_is_dropped_where_prose_needs_a_marker(budget):
    options = {"offered": {"t": record(city=STRING, country=STRING)}, "close": True}
    choice, _ = play(
        marked_vocabulary(), [HARMONY_CALL], "harmony", "auto", budget=budget, **options
    )
    assert (choice.text, choice.calls, choice.finish.reason) == ("", [], "length")


def test_a_document_with_no_room_states_its_budget_though_a_call_would_fit():
    schema, wish = record(**dict.fromkeys("abcdefghijkl", INTEGER)), ['{"a": 1']
    options = {"schema": schema, "close": True, "offered": {"t": record()}}
    needed = plan_for(marked_vocabulary(), **options).constraints["document"].smallest_budget
    with pytest.raises(ApiError, match=f"began takes {needed} tokens"):
        play(marked_vocabulary(), wish, "hermes", "auto", budget=needed - 1, **options)


def test_planning_grows_with_the_reply_and_not_with_its_square(vocabulary, monkeypatch):
    schema, efforts = array(STRING, uniqueItems=True, minItems=80), []
    budget = plan_for(vocabulary, schema=schema).constraints["document"].smallest_budget + 20
    search = EndingSearch.ending

    def counted(self, position):
        ending = search(self, position)
        efforts.append(self.fuel_used)
        return ending

    monkeypatch.setattr(EndingSearch, "ending", counted)
    choice, tokens = closed(vocabulary, schema, [f"item {at}" for at in range(80)], budget)
    assert is_valid(schema, choice.text) and len(tokens) <= budget
    runs = 1 + len(truncation_repair.RESERVE_FACTORS)
    assert (
        sum(efforts)
        < truncation_repair.INITIAL_FUEL + truncation_repair.FUEL_PER_TOKEN * budget * runs
    )


def test_a_revision_does_not_replay_the_reply(vocabulary, monkeypatch):
    text = json.dumps({"text": "word " * 400, "floors": 7})
    plan = plan_for(vocabulary, schema=TOWER, budget=300, close=True)
    sequence = sequence_for(plan)
    *steps, last = reported(plan, tokens_of(vocabulary, text)[:300], len(sequence.tokens))
    assert not any(map(sequence.add, steps))
    advance, advanced = ReplyMatcher.advance, []
    monkeypatch.setattr(
        ReplyMatcher, "advance", lambda self, token: advanced.append(token) or advance(self, token)
    )
    assert sequence.add(last) and len(advanced) < 20


@pytest.mark.parametrize("whitespace", ["spaced", "compact", "flexible"])
@pytest.mark.parametrize(
    "schema",
    [
        ORDER,
        array(record(tags=array(STRING, uniqueItems=True, minItems=2), ok=BOOLEAN), minItems=2),
        {"type": "object", "additionalProperties": INTEGER | {"multipleOf": 7}, "minProperties": 2},
        record(day=STRING | {"format": "date"}, code=STRING | {"minLength": 9}, more={}),
    ],
)
def test_a_model_that_raves_ends_valid_within_the_budget(vocabulary, schema, whitespace):
    liked = [t for t, text in enumerate(vocabulary.tokens) if set(text) & set(b'",]}\\\xe5')]
    options = {"schema": schema, "whitespace": whitespace, "close": True}
    smallest = plan_for(vocabulary, **options).constraints["document"].smallest_budget
    for random in map(Random, range(8)):

        def raving(_, random=random):
            return {token: random.random() for token in random.sample([*liked, *range(300)], 200)}

        budget = smallest + random.randrange(40)
        choice, tokens = run(plan_for(vocabulary, budget=budget, **options), raving)
        assert is_valid(schema, choice.text) and len(tokens) <= budget
