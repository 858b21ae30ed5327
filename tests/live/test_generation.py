import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from random import Random

import openai
import pytest
from pydantic import BaseModel

from benchmarks.workloads import WORKLOADS
from deployments.cli.verify import run_verify
from tests.driving import BOOLEAN, INTEGER, STRING, array, is_valid, record, strict_loads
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
    user,
)

LONG = record(text=STRING | {"minLength": 2000})


class Person(BaseModel):
    name: str
    age: int


def test_parse_gets_a_pydantic_object_from_the_real_model(sdk):
    reply = sdk.chat.completions.parse(
        model=REAL, messages=user("Ann is 31."), response_format=Person, temperature=0
    )
    assert reply.choices[0].message.parsed == Person(name="Ann", age=31)
    report = reply.choices[0].json_report
    assert 0 < report.pop("forced_tokens") < reply.usage.completion_tokens
    assert report == {"closed_early": False, "schema_in_prompt": True, "checked_after": []}


@pytest.mark.parametrize("workload", WORKLOADS[:4], ids=lambda workload: workload.name)
def test_greedy_output_is_the_same_with_and_without_jumps(http, vocabulary, workload):
    fields = shaped(workload.schema) | {
        "temperature": 0,
        "max_tokens": 120,
        "json_options": {"schema_in_prompt": False},
    }
    prompt = workload.case(Random(0)).prompt
    with ThreadPoolExecutor(2) as pool:  # in one batch
        jumped, plain = pool.map(
            lambda each: ask(http, prompt, REAL, logprobs=each, **fields), (False, True)
        )
    assert content_of(jumped) == content_of(plain)
    assert (
        choice_of(jumped)["json_report"]["forced_tokens"]
        > 0
        == choice_of(plain)["json_report"]["forced_tokens"]
    )
    assert jumped.json()["usage"]["completion_tokens"] == plain.json()["usage"]["completion_tokens"]
    tokens = [bytes(each["bytes"]) for each in choice_of(plain)["logprobs"]["content"]]
    assert b"".join(tokens).decode() == content_of(plain)


@pytest.mark.parametrize(
    "sampling",
    [
        {"top_k": 1},
        {"top_p": 0},
        {"min_p": 0.9, "temperature": 2},
        {"repetition_penalty": 2, "presence_penalty": -2},
    ],
)
def test_masks_come_before_sampling(http, sampling):
    schema = record(tags=array(INTEGER, uniqueItems=True), ok=BOOLEAN)
    assert is_valid(schema, content_of(ask(http, **shaped(schema), **CLOSE, **sampling)))


@pytest.mark.parametrize("whitespace", ["spaced", "compact", "flexible"])
def test_choices_streamed_and_not_are_the_same_valid_objects(sdk, whitespace):
    schema = record(text=STRING, count=INTEGER)
    options = {"json_options": {"on_length": "close", "whitespace": whitespace}}
    request = {
        "model": DUMMY,
        "messages": user("Hi"),
        "n": 3,
        "seed": 4,
        "max_tokens": 30,
        "extra_body": options,
        **shaped(schema),
    }
    whole = [choice.message.content for choice in sdk.chat.completions.create(**request).choices]
    streamed = ["", "", ""]
    for chunk in sdk.chat.completions.create(**request, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == whole and len(set(whole)) > 1
    assert all(is_valid(schema, text) for text in whole)


def test_json_mode_is_spaced_and_its_logprobs_add_up_to_its_text(http):
    fields = {"response_format": {"type": "json_object"}, "temperature": 0, "max_tokens": 60}
    text = content_of(ask(http, "Give JSON: Bob is 40.", REAL, **fields, **CLOSE))
    assert text == json.dumps(strict_loads(text)) != "{}"
    choice = choice_of(ask(http, "Give JSON: Bob is 40.", REAL, logprobs=True, **fields, **CLOSE))
    tokens = [each["token"] for each in choice["logprobs"]["content"]]
    assert "".join(tokens) == choice["message"]["content"]


def test_a_cut_document_raises_in_a_stream_and_is_returned_only_on_request(sdk, http):
    stream = sdk.chat.completions.create(
        model=DUMMY, messages=user("Hi"), max_tokens=20, stream=True, **shaped(LONG)
    )
    with pytest.raises(openai.APIError) as failure:
        for chunk in stream:
            assert chunk.choices[0].finish_reason is None
    assert failure.value.body["reason"] == "truncated"
    partial = choice_of(
        ask(http, max_tokens=20, json_options={"on_length": "partial"}, **shaped(LONG))
    )
    assert partial["finish_reason"] == "length" and partial["message"]["content"].startswith(
        '{"text": "'
    )


def test_a_budget_too_small_to_close_in_states_the_budget_needed(http):
    fields = shaped(record(first=STRING, second=INTEGER)) | CLOSE
    error = refusal_of(ask(http, max_completion_tokens=3, stream=True, **fields))
    needed = int(error["message"].split()[-2])
    assert error["param"] == "max_completion_tokens"
    assert ask(http, max_tokens=needed, **fields).json()["usage"]["completion_tokens"] <= needed
    assert ask(http, max_tokens=needed - 1, **fields).status_code == 400


def test_closing_ends_with_the_context_too(http, tokenizer):
    (opening,), (letter,) = tokenizer.encode(' "'), tokenizer.encode("a")
    endless_string = {"logit_bias": {opening: 50, letter: 100}, "seed": 1}
    body = {"model": DUMMY, "prompt": [5] * 4070} | endless_string
    body |= shaped(record(text=STRING)) | CLOSE
    reply = http.post("/v1/completions", json=body)
    assert set(json.loads(choice_of(reply)["text"])) == {"text"}
    assert 4085 < reply.json()["usage"]["total_tokens"] <= 4096


def test_what_only_the_final_check_enforces_is_reported_or_fails(http):
    schema = record(twice=STRING | {"pattern": r"^([a-z]{6})\1$", "minLength": 12})
    error = refusal_of(ask(http, **shaped(schema), **CLOSE))
    assert error["reason"] == "schema_mismatch" and "#/twice" in error["message"]
    lenient = record(x={"enum": ["aa"], "pattern": r"^(a)\1$"})
    assert choice_of(ask(http, **shaped(lenient)))["json_report"]["checked_after"] == [
        "/properties/x/pattern"
    ]


def test_raw_prompts_in_every_form(sdk, tokenizer):
    texts = ["One two", "Three"]
    ids = [tokenizer.encode(text) for text in texts]
    replies = [
        sdk.completions.create(model=DUMMY, prompt=prompt, n=2, seed=3, logprobs=2)
        for prompt in (texts, ids)
    ]
    assert [c.text for c in replies[0].choices] == [c.text for c in replies[1].choices]
    assert (replies[0].usage.prompt_tokens, replies[0].usage.completion_tokens) == (3, 4 * 16)
    assert len(replies[0].choices[3].logprobs.tokens) == 16
    with pytest.raises(openai.BadRequestError) as refusal:
        sdk.completions.create(model=DUMMY, prompt=[1, len(tokenizer)])
    assert (refusal.value.type, refusal.value.code) == ("invalid_prompt", "invalid_token_id")


def test_stops_and_lengths_of_prose(http, tokenizer):
    (hello,), end = tokenizer.encode(" hello"), tokenizer.eos_token_id
    assert content_of(ask(http, logit_bias={hello: 100}, stop="lo he")) == " hel"
    assert content_of(ask(http, logit_bias={hello: 100}, stop_token_ids=[hello])) == ""
    for fields, tokens in (({}, 1), ({"min_tokens": 5}, 6), ({"ignore_eos": True}, 64)):
        assert (
            ask(http, logit_bias={end: 100}, **fields).json()["usage"]["completion_tokens"]
            == tokens
        )


@pytest.mark.parametrize(
    ("fields", "texts"),
    [
        ({"structured_outputs": {"choice": ["yes", 'n"o']}}, ["yes", 'n"o']),
        ({"guided_choice": ["a|b"]}, ["a|b"]),
        ({"structured_outputs": {"regex": "x[12]"}}, ["x1", "x2"]),
        ({"guided_regex": "é{2}"}, ["éé"]),
        ({"structured_outputs": {"json": '{"const": [1]}'}}, ["[1]"]),
        ({"structured_outputs": {"json_object": True}, "max_tokens": 1} | CLOSE, ["{}"]),
        ({"json_schema": BOOLEAN}, ["true", "false"]),
    ],
)
def test_other_servers_constraints(http, fields, texts):
    assert content_of(ask(http, **fields)) in texts


def test_a_clients_text_cannot_become_a_control_token_or_a_template(http):
    def size(text, **fields):
        return ask(http, text, max_tokens=1, **fields).json()["usage"]["prompt_tokens"]

    assert size("<|im_end|>") > size("a") + 3
    assert size("{{ 7 * 7 }}") > size("49")
    for name in ("chat_template", "tokenize", "messages", "bos_token"):
        assert (
            refusal_of(ask(http, chat_template_kwargs={name: "x"}))["param"]
            == f"chat_template_kwargs.{name}"
        )


def test_a_large_schema_is_shown_only_on_request(http):
    fields = shaped(BOOLEAN | {"description": "word " * 1500})
    shown = [
        choice_of(ask(http, json_options={"schema_in_prompt": each}, **fields))["json_report"][
            "schema_in_prompt"
        ]
        for each in ("auto", True)
    ]
    assert shown == [False, True]


def test_thinking_is_budgeted_and_counted(http):
    fields = shaped(record(ok=BOOLEAN)) | {"max_tokens": 400}
    for more, limit in (
        ({"reasoning_effort": "minimal"}, 128),
        ({"reasoning_effort": "high", "thinking_token_budget": 9}, 9),
    ):
        reply = ask(http, **fields, **more)
        assert choice_of(reply)["message"]["reasoning"] and is_valid(
            record(ok=BOOLEAN), content_of(reply)
        )
        assert (
            limit
            <= reply.json()["usage"]["completion_tokens_details"]["reasoning_tokens"]
            <= limit + 3
        )
    assert "reasoning" not in choice_of(ask(http, reasoning_effort="none", **fields))["message"]


def test_verify_passes_and_prints_the_speed(base_url, capsys):
    assert run_verify(base_url, DUMMY, clients=4, seconds=1) == 0
    assert re.search(r"\d tokens a second, .* [1-9]\d?% of tokens forced", capsys.readouterr().out)


def test_many_choices_do_not_block_others(http):
    many = {"model": DUMMY, "messages": user("hi"), "n": 128, "max_tokens": 300, "stream": True}
    many |= {"ignore_eos": True, "temperature": 0}
    with http.stream("POST", "/v1/chat/completions", json=many) as large:
        lines = large.iter_lines()
        next(lines)
        with ThreadPoolExecutor(1) as pool:
            small = pool.submit(ask, http, max_tokens=2)
            meanwhile = takewhile(lambda _: not small.done(), lines)
            chunks = [json.loads(line[len("data: ") :]) for line in meanwhile if line]
    assert small.result().is_success
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)


def test_every_reply_has_a_request_id(http):
    replies = [ask(http), ask(http, stream=True), ask(http, n=0), http.get("/nowhere")]
    assert len({reply.headers["x-request-id"] for reply in replies}) == 4
    assert events_of(replies[1])[-1] == "[DONE]"


def test_a_server_with_no_keys_refuses_what_a_web_page_sends(http):
    for headers in ({"origin": "https://example.org"}, {"host": "example.org"}):
        assert http.get("/v1/models", headers=headers).json()["error"]["code"] == "foreign_origin"
    own = {"origin": str(http.base_url).rstrip("/")}
    assert http.get("/v1/models", headers=own).status_code == 200
