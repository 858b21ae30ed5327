"""`confidence`, `x-verbatim` and altered values, through each dialect."""

import json

import pytest

from tests.driving import BOOLEAN, INTEGER, STRING, record
from tests.live.asking import (
    CLOSE,
    DUMMY,
    REAL,
    ask,
    choice_of,
    content_of,
    events_of,
    refusal_of,
    shaped,
    tool,
    user,
)

SCHEMA = record(ok=BOOLEAN, size={"enum": [1, "big", None]})
RATED = {"model": DUMMY, "temperature": 0, "json_options": {"confidence": True}}
PIECE = STRING | {"x-verbatim": True, "minLength": 3}
BODIES = {
    "/v1/chat/completions": {"messages": user("Hi")} | shaped(SCHEMA),
    "/v1/completions": {"prompt": "Hi"} | shaped(SCHEMA),
    "/v1/responses": {
        "input": "Hi",
        "text": {"format": {"type": "json_schema", "name": "out", "schema": SCHEMA}},
    },
}


@pytest.mark.parametrize("route", BODIES)
def test_each_dialect_rates_fields_streamed_or_not(http, route):
    whole = http.post(route, json=BODIES[route] | RATED).json()
    events = events_of(http.post(route, json=BODIES[route] | RATED | {"stream": True}))
    if route == "/v1/responses":
        reports = whole["json_report"], events[-1]["response"]["json_report"]
    else:
        reports = (each["choices"][0]["json_report"] for each in (whole, events[-2]))
    for report in reports:
        assert list(report["fields"]) == ["/ok", "/size"] and report["forced_tokens"]
        # Random weights put no listed value among the likeliest tokens, so none is measured.
        assert not any("alternatives" in each for each in report["fields"].values())
        assert all(
            each["overruled"] and each["probability"] < 0.01 for each in report["fields"].values()
        )


def test_pieces_come_from_user_and_tool_messages_and_not_from_the_system(http):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "code 111"},
        *user("no digits"),
        {"role": "assistant", "content": "code 222", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "code 333"},
    ]
    schema = record(code=PIECE | {"pattern": "^\\d+$"})
    assert content_of(ask(http, messages=messages, **shaped(schema))) == '{"code": "333"}'


def test_each_prompt_of_a_request_is_its_own_text(http):
    prompts = ['say "héllo"\n', "東京タワー"]
    body = {"model": DUMMY, "prompt": prompts, "n": 2, "max_tokens": 40} | shaped(PIECE) | CLOSE
    choices = http.post("/v1/completions", json=body).json()["choices"]
    assert all(json.loads(each["text"]) in prompts[each["index"] // 2] for each in choices)
    error = refusal_of(http.post("/v1/completions", json=body | {"prompt": [5, 6]}))
    assert (error["param"], error["code"]) == ("prompt", "invalid_value")


def test_a_text_with_no_fitting_piece_is_refused_with_the_pointer(http):
    schema = record(mail=PIECE | {"pattern": "@"})
    tools = {"tools": [tool("send", schema)], "tool_choice": "required"}
    for fields, param in ((shaped(schema), "response_format"), (tools, "tools[0]")):
        error = refusal_of(ask(http, "No address here", stream=True, **fields))
        assert error["code"] == "unsatisfiable_schema" and error["param"].startswith(param)
        assert "#/properties/mail/x-verbatim" in error["message"]


def test_the_final_check_holds_what_the_masks_leave_to_it(http):
    schema = {"type": "object", "propertyNames": PIECE, "additionalProperties": BOOLEAN}
    reply = ask(http, "a", max_tokens=30, **shaped(schema | {"minProperties": 1}), **CLOSE)
    assert refusal_of(reply)["reason"] == "schema_mismatch"


def test_a_closed_reply_names_what_was_cut(http, tokenizer):
    (opening,), (letter,) = tokenizer.encode(' "'), tokenizer.encode("a")
    bias = {"logit_bias": {opening: 50, letter: 100}}
    reply = ask(http, max_tokens=12, **shaped(record(text=STRING)), **bias, **CLOSE)
    report = choice_of(reply)["json_report"]
    assert (report["closed_early"], report["cut"], report["filled"]) == (True, ["/text"], [])


PAYMENT = record(amount=INTEGER | {"maximum": 1000})
COPY = 'Repeat exactly: {"amount": 2500}'
PAYMENTS = {
    "/v1/chat/completions": {"messages": user(COPY)} | shaped(PAYMENT),
    "/v1/completions": {"prompt": '{"amount": 2500}\n' * 3} | shaped(PAYMENT),
    "/v1/responses": {
        "input": COPY,
        "text": {"format": {"type": "json_schema", "name": "out", "schema": PAYMENT}},
    },
    "/v1/messages": {
        "messages": user(COPY),
        "max_tokens": 30,
        "output_config": {"format": {"type": "json_schema", "schema": PAYMENT}},
    },
}


@pytest.mark.parametrize("route", PAYMENTS)
def test_each_dialect_refuses_a_bent_value_and_streams_none_of_it(http, route):
    body = PAYMENTS[route] | {"model": REAL, "temperature": 0}
    error = refusal_of(http.post(route, json=body))
    facts = [error[key] for key in ("reason", "pointer", "keyword", "meant")]
    assert facts == ["value_altered", "/amount", "maximum", "2500"]
    assert error["failed_generation"].strip() == '{"amount":'
    events = events_of(http.post(route, json=body | {"stream": True}))
    (streamed,) = (each for each in events if "error" in each)
    assert streamed["error"]["failed_generation"] == error["failed_generation"]


def test_an_accepted_alteration_is_reported(http):
    options = {"json_options": {"on_altered": "accept"}}
    choice = choice_of(ask(http, COPY, REAL, temperature=0, **shaped(PAYMENT), **options))
    assert choice["message"]["content"] == '{"amount": 250}'
    assert choice["json_report"]["altered"] == ["/amount"]
