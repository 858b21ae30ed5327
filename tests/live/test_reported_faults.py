"""Faults that people have reported against other servers. Those of operation are in ../cluster."""

import json

import pytest

from tests.driving import BOOLEAN, INTEGER, NUMBER, STRING, array, is_valid, record
from tests.live.asking import (
    CLOSE,
    REAL,
    ask,
    choice_of,
    content_of,
    events_of,
    refusal_of,
    shaped,
    tool,
)

TOWER = record(text=STRING, floors=INTEGER)
STOCK = tool("stock_level", record(part={"enum": ["nails", "glue"]}))
THINK = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.fixture
def favouring(tokenizer):
    return lambda *texts: {"logit_bias": {tokenizer.encode(text)[0]: 100 for text in texts}}


def calls_of(reply):
    calls = choice_of(reply)["message"].get("tool_calls", [])
    return [(call["function"]["name"], call["function"]["arguments"]) for call in calls]


@pytest.mark.parametrize("whitespace", ["spaced", "flexible"])
def test_whitespace_cannot_run_away(http, favouring, whitespace):
    fields = (
        shaped(record(shelf={"enum": ["top", "bottom"]})) | favouring("\n") | {"max_tokens": 200}
    )
    assert (
        choice_of(ask(http, json_options={"whitespace": whitespace}, **fields))["finish_reason"]
        == "stop"
    )


@pytest.mark.parametrize(
    "schema", [TOWER, record(words=array(STRING, minItems=1))], ids=["string", "list"]
)
def test_a_cut_document_is_an_error_or_is_closed(http, favouring, schema):
    fields = shaped(schema) | favouring(" wet") | {"max_tokens": 24}
    error = refusal_of(ask(http, **fields))
    assert (error["code"], error["reason"]) == ("json_validate_failed", "truncated")
    assert error["failed_generation"].endswith(" wet") and error["usage"]["completion_tokens"] == 24
    closed = ask(http, **fields, **CLOSE)
    assert (
        is_valid(schema, content_of(closed)) and closed.json()["usage"]["completion_tokens"] <= 24
    )
    assert (
        choice_of(closed)["json_report"]["closed_early"]
        and choice_of(closed)["finish_reason"] == "stop"
    )


def test_a_cut_call_is_never_presented_as_finished(http, favouring):
    fields = {
        "tools": [tool("save_memo", record(body=STRING))],
        "tool_choice": "required",
        "max_tokens": 40,
    } | favouring(" wet")
    *chunks, last = events_of(ask(http, stream=True, **fields))
    assert last["error"]["reason"] == refusal_of(ask(http, **fields))["reason"] == "truncated"
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    for on_length, reason in (("partial", "length"), ("close", "tool_calls")):
        chunks = events_of(ask(http, stream=True, json_options={"on_length": on_length}, **fields))
        assert chunks[-2]["choices"][0]["finish_reason"] == reason


@pytest.mark.parametrize(
    "parameters",
    [
        record(tags=array({"enum": ["red", "heavy", "wet"]}, uniqueItems=True, minItems=2)),
        record(code=STRING | {"pattern": r"\d"}),
    ],
    ids=["uniqueItems", "unanchored pattern"],
)
def test_tool_schemas_that_others_refuse(http, favouring, parameters):
    reply = ask(
        http, tools=[tool("f", parameters)], tool_choice="required", **favouring("red"), **CLOSE
    )
    assert calls_of(reply) and all(
        is_valid(parameters, arguments) for _, arguments in calls_of(reply)
    )


def tile(shape, size):
    return record(shape={"type": "string", "const": shape, "enum": [shape]}, **{size: INTEGER})


@pytest.mark.parametrize(
    "schema",
    [
        record(
            tile={
                "oneOf": [{"$ref": "#/$defs/Disc"}, {"$ref": "#/$defs/Square"}],
                "discriminator": {"propertyName": "shape"},
            }
        )
        | {"$defs": {"Disc": tile("disc", "radius"), "Square": tile("square", "side")}},
        record(price={"anyOf": [NUMBER, STRING | {"pattern": "^(?![.]$)[0-9]*[.]?[0-9]*$"}]}),
        {"allOf": [record(bolts=INTEGER | {"minimum": 50}), record(grade=STRING)]},
    ],
    ids=["tagged union", "decimal", "allOf"],
)
def test_schemas_that_others_refuse_or_drop(http, schema):
    reply = ask(http, n=4, **shaped(schema), **CLOSE)
    assert choice_of(reply)["json_report"]["checked_after"] == []
    assert all(is_valid(schema, choice["message"]["content"]) for choice in reply.json()["choices"])


def test_guided_json_is_honoured(http):
    assert is_valid(
        record(fact=STRING), content_of(ask(http, guided_json=record(fact=STRING), **CLOSE))
    )


@pytest.mark.parametrize("depth", [16, 60])
def test_nested_one_of_is_served_or_refused_but_never_hangs(http, depth):
    def level(number):
        below = {"$ref": f"#/$defs/n{number + 1}"}
        return {"oneOf": [below, array(below)]} if number < depth else INTEGER

    schema = {
        "$defs": {f"n{number}": level(number) for number in range(depth + 1)},
        "$ref": "#/$defs/n0",
    }
    reply = ask(http, **shaped(schema), **CLOSE)
    if reply.status_code == 200:
        assert isinstance(json.loads(content_of(reply)), int | list)
    else:
        assert refusal_of(reply)["code"] == "schema_too_complex"


def test_an_empty_enum_is_refused_with_its_path(http):
    error = refusal_of(ask(http, **shaped(record(open=BOOLEAN, gate={"enum": []}))))
    assert error["code"] == "unsatisfiable_schema" and "#/properties/gate" in error["message"]


def test_a_bounded_string_has_escapes_and_no_raw_tabs(http, favouring):
    schema = record(copy=STRING | {"maxLength": 10})
    text = content_of(ask(http, **shaped(schema), **favouring("\t", "\\")))
    assert json.loads(text)["copy"].endswith("\\" * 5) and is_valid(schema, text)


def test_no_control_token_enters_a_document(http):
    schema = record(text=STRING | {"maxLength": 30})
    text = content_of(
        ask(
            http,
            "Describe hail.",
            REAL,
            temperature=0,
            logit_bias={1: 100, 2: 100},
            **shaped(schema),
        )
    )
    assert is_valid(schema, text) and "<|im_" not in text


def test_stop_strings_fire_neither_in_thinking_nor_in_a_document(http, favouring):
    fields = shaped(record(water=BOOLEAN)) | THINK | favouring(" water")
    message = choice_of(ask(http, stop=["water"], **fields))["message"]
    assert "water" in message["reasoning"] and set(json.loads(message["content"])) == {"water"}


def test_with_thinking_off_the_constraint_starts_at_once(http, favouring):
    fields = shaped(record(ok=BOOLEAN)) | favouring("```")
    message = choice_of(ask(http, chat_template_kwargs={"enable_thinking": False}, **fields))[
        "message"
    ]
    assert "reasoning" not in message and message["content"].startswith('{"ok"')


def test_a_quoted_marker_stays_in_the_document(http):
    value = {"copy": "use <think> and </think> as markers"}
    assert json.loads(content_of(ask(http, **shaped({"const": value}), **THINK))) == value


def test_thinking_ends_in_time_for_the_answer(http):
    schema = record(count=INTEGER)
    reply = ask(http, max_tokens=200, **shaped(schema), **THINK)
    assert is_valid(schema, content_of(reply)) and choice_of(reply)["message"]["reasoning"]


def test_tool_choice_is_enforced(http):
    tools = [tool("other", record(x=BOOLEAN)), STOCK]
    named = {"type": "function", "function": {"name": "stock_level"}}
    for seed in range(4):
        reply = ask(http, tools=tools, tool_choice=named, seed=seed, max_tokens=200)
        assert [name for name, _ in calls_of(reply)] == ["stock_level"]
        assert choice_of(reply)["finish_reason"] == "tool_calls"
    assert not calls_of(ask(http, tools=tools, tool_choice="none"))


def test_tools_and_a_format_allow_either(http):
    schema = record(done=BOOLEAN)
    reply = ask(http, tools=[STOCK], n=12, **shaped(schema), **CLOSE)
    messages = [choice["message"] for choice in reply.json()["choices"]]
    assert {"tool_calls" in message for message in messages} == {True, False}
    assert all(
        "tool_calls" in message or is_valid(schema, message["content"]) for message in messages
    )


def test_parallel_calls_can_be_turned_off(http, favouring):
    fields = (
        {"tools": [STOCK], "tool_choice": "required", "max_tokens": 150} | favouring("\n") | CLOSE
    )
    assert len(calls_of(ask(http, **fields))) > 1
    assert len(calls_of(ask(http, parallel_tool_calls=False, **fields))) == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        ({"max_tokens": 50_000_000}, "context_length_exceeded", "max_tokens"),
        ({"text": "word " * 5000}, "context_length_exceeded", "messages"),
        ({"stop_token_ids": [9_999_999], "min_tokens": 2}, "invalid_value", "stop_token_ids"),
        ({"logit_bias": {9_999_999: 1}}, "invalid_value", "logit_bias"),
        ({"top_k": 0.5}, "invalid_type", "top_k"),
        ({"messages": "good morning"}, "invalid_type", "messages"),
        ({"min_tokens": 10} | shaped(BOOLEAN), "invalid_value", "min_tokens"),
        (
            {"response_format": {"type": "json_schema", "schema": {}}},
            "missing_required_parameter",
            "response_format.json_schema",
        ),
    ],
)
def test_what_is_known_up_front_is_a_400_streamed_or_not(http, stream, fields, code, param):
    error = refusal_of(ask(http, stream=stream, **fields))
    assert (error["code"], error["param"]) == (code, param)
    assert ask(http, max_tokens=1).status_code == 200


def test_json_object_streams_with_usage_in_a_last_chunk_of_its_own(http):
    fields = {"response_format": {"type": "json_object"}, "stream_options": {"include_usage": True}}
    *chunks, usage, done = events_of(ask(http, stream=True, **fields, **CLOSE))
    assert (usage["choices"], done) == ([], "[DONE]") and usage["usage"]["completion_tokens"] > 0
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert isinstance(json.loads(text), dict)


def test_the_first_token_is_sent_alone_and_later_ones_are_batched(http, favouring):
    chunks = events_of(ask(http, stream=True, max_tokens=200, **favouring(" wet")))[:-1]
    texts = [text for chunk in chunks if (text := chunk["choices"][0]["delta"].get("content"))]
    assert "".join(texts) == " wet" * 200 and len(texts) > 1
    real = events_of(ask(http, model=REAL, stream=True, max_tokens=4, **favouring(" wet")))
    assert real[1]["choices"][0]["delta"]["content"] == " wet"


def test_the_schema_is_shown_by_default_and_counted(http):
    fields = shaped(record(v=BOOLEAN | {"description": "Whether the lamp is green " * 10}))
    shown, hidden = (
        ask(http, **fields),
        ask(http, json_options={"schema_in_prompt": False}, **fields),
    )
    assert shown.json()["usage"]["prompt_tokens"] > hidden.json()["usage"]["prompt_tokens"] + 50
    assert [choice_of(each)["json_report"]["schema_in_prompt"] for each in (shown, hidden)] == [
        True,
        False,
    ]
