"""`choose: debiased` and `/v1/systemone` on the real engine."""

import json

import pytest
from typesafe_sdk import Choice, Noul, Score, TypeSafeClient

from tests.driving import BOOLEAN, STRING, array, is_valid, record
from tests.live.asking import DUMMY, REAL, ask, choice_of, events_of, shaped, tool

DEBIASED = {"json_options": {"choose": "debiased", "confidence": True}, "temperature": 0}
LABELS = [
    "card_arrival",
    "card_linking",
    "card_not_working",
    "card_swallowed",
    "lost_or_stolen_card",
    "pin_blocked",
    "refund",
    "refund_not_showing_up",
    "transfer",
    "transfer_fee",
    "exchange_rate",
    "other",
]


def probabilities(choice, pointer, value):
    field = choice["json_report"]["fields"][pointer]
    others = {each["value"]: each["probability"] for each in field["alternatives"]}
    assert field["probability"] >= max(others.values())
    return {value: field["probability"]} | others


def test_the_label_is_the_likeliest_of_all_that_are_reported_streamed_or_not(http):
    fields = shaped(record(label={"enum": LABELS})) | DEBIASED
    text = "Classify the ticket: What is the weather in Paris?"
    choice = choice_of(ask(http, text, REAL, **fields))
    content = choice["message"]["content"]
    reported = probabilities(choice, "/label", json.loads(content)["label"])
    assert reported.keys() == set(LABELS) and sum(reported.values()) == pytest.approx(1)
    chunks = events_of(ask(http, text, REAL, stream=True, **fields))[:-1]
    assert "".join(each["choices"][0]["delta"].get("content", "") for each in chunks) == content


@pytest.mark.parametrize(
    ("text", "label"), [("I love it.", "positive"), ("I hate it.", "negative")]
)
def test_a_choice_has_usable_probabilities(http, text, label):
    choices = {"structured_outputs": {"choice": ["positive", "negative"]}}
    choice = choice_of(ask(http, f"Sentiment? {text}", REAL, **choices, **DEBIASED))
    assert choice["message"]["content"] == label
    assert sum(probabilities(choice, "", label).values()) == pytest.approx(1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_greedy_choice_is_rated_among_the_choices_and_stays_the_same(http, stream):
    labels = ["positive", "positive indeed", "negative", "negative indeed", "neutral"]
    text = "Sentiment? I love it."
    fields = {"structured_outputs": {"choice": labels}, "temperature": 0}
    content = choice_of(ask(http, text, REAL, **fields))["message"]["content"]
    reply = ask(http, text, REAL, json_options={"confidence": True}, stream=stream, **fields)
    choice = events_of(reply)[-2]["choices"][0] if stream else choice_of(reply)
    field = choice["json_report"]["fields"][""]
    others = {each["value"]: each["probability"] for each in field["alternatives"]}
    assert others.keys() == set(labels) - {content}
    assert field["probability"] + sum(others.values()) == pytest.approx(1)
    assert len(set(others.values())) == len(others)  # Each was measured.


def test_every_listed_value_of_a_call_is_chosen_so_beside_closing_and_logprobs(http):
    tags = array({"enum": ["a", "ab", "b"]}, uniqueItems=True, minItems=2)
    schema = record(urgent=BOOLEAN, tags=tags, code={"enum": list(range(1000))}, note=STRING)
    options = {"json_options": DEBIASED["json_options"] | {"on_length": "close"}}
    fields = {"tools": [tool("f", schema)], "tool_choice": "required", "parallel_tool_calls": False}
    schema_hidden = {"max_tokens": 90, "truncate_prompt_tokens": 200, "logprobs": True}
    choice = choice_of(ask(http, model=DUMMY, **fields, **options, **schema_hidden))
    assert is_valid(schema, choice["message"]["tool_calls"][0]["function"]["arguments"])
    rated = choice["json_report"]["fields"]
    pointers = ("0#/urgent", "0#/tags", "0#/tags/0", "0#/tags/1", "0#/code")
    assert [len(rated[pointer]["alternatives"]) for pointer in pointers] == [1, 3, 2, 1, 999]


def test_typesafes_client_gets_each_type_of_answer(server):
    questions = {
        "animal": Choice(
            instructions="Which animal?", criteria=dict.fromkeys(["cat", "dog", "owl"])
        ),
        "barks": Noul(instructions="Does it bark?"),
        "loud": Score(instructions="How loud is it?", criteria=["silent", "quiet", "loud"]),
    }
    with TypeSafeClient(api_key="none", base_url=server.url, model=REAL, timeout=120) as client:
        answers = client.system_one("The dog barked all night.", questions).answers
        other = client.system_one("The cat purred.", questions).answers["animal"].probabilities
    own = answers["animal"].probabilities
    assert own["dog"] > other["dog"] and own["cat"] < other["cat"]
    assert answers["animal"].choice == max(own, key=own.get)
    assert sum(own.values()) == pytest.approx(1)
    assert 0 < answers["barks"].noul < 1 and 0 < answers["loud"].score < 2
