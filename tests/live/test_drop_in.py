"""What clients written for OpenAI's Responses API and for vLLM's server rely on."""

import json
import re
from pathlib import Path

import openai
import pytest

from tests.live.asking import CLOSE, DUMMY, REAL, ask, choice_of, content_of, refusal_of, user

ONCE_REFUSED = json.loads(Path(__file__).with_name("once-refused.json").read_text())
MUST_CALL = {"tool_choice": "required", "parallel_tool_calls": False, "max_output_tokens": 64}


def send(http, name, **changes):
    entry = ONCE_REFUSED[name]
    reply = http.post(entry["route"], json=entry["request"] | changes)
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize(
    "name", ["codex-namespace-tool", "codex-client-metadata", "codex-custom-tool", "vllm-fields"]
)
def test_a_request_that_was_once_refused_is_answered_by_the_first_model(http, name):
    assert send(http, name, **CLOSE)["model"] == REAL


def test_a_referenced_item_is_in_the_conversation(http, sdk):
    first = sdk.responses.create(model=REAL, input="Say hi.", max_output_tokens=8, temperature=0)
    before, reference, after = ONCE_REFUSED["ai-sdk-second-turn"]["request"]["input"]
    reference = reference | {"id": first.output[0].id}
    spelt_out = {"role": "assistant", "content": first.output_text}
    replies = [
        send(http, "ai-sdk-second-turn", input=[before, spelt_out, after]),
        send(http, "ai-sdk-second-turn", input=[before, reference, after]),
        send(http, "ai-sdk-second-turn", input=[after], previous_response_id=first.id),
    ]
    seen = {(r["usage"]["input_tokens"], r["output"][0]["content"][0]["text"]) for r in replies}
    assert len(seen) == 1


def test_a_stored_response_can_be_fetched_until_it_is_deleted(sdk):
    with sdk.responses.stream(model=DUMMY, input="Hi", max_output_tokens=4) as stream:
        made = list(stream)[-1].response
    assert sdk.responses.retrieve(made.id).output_text == made.output_text
    sdk.responses.delete(made.id)
    with pytest.raises(openai.NotFoundError):
        sdk.responses.retrieve(made.id)
    with pytest.raises(openai.BadRequestError) as caught:
        sdk.responses.create(model=DUMMY, input="Hi", previous_response_id=made.id)
    assert caught.value.code == "previous_response_not_found"


def test_allowed_tools_limits_the_calls_and_not_the_prompt(http):
    allowed = send(http, "allowed-tools-responses", **CLOSE)
    assert {item["name"] for item in allowed["output"]} == {"weather"}
    free = send(http, "allowed-tools-responses", tool_choice="required", **CLOSE)
    assert free["usage"]["input_tokens"] == allowed["usage"]["input_tokens"]


def test_a_tool_in_a_namespace_is_called(http):
    (call,) = send(http, "codex-namespace-tool", **MUST_CALL, **CLOSE)["output"]
    assert (call["type"], call["namespace"], call["name"]) == ("function_call", "files", "read")
    assert json.loads(call["arguments"]).keys() == {"path"}


@pytest.mark.parametrize(
    ("format", "language"),
    [
        ({"type": "text"}, "(?s).*"),
        ({"type": "grammar", "syntax": "regex", "definition": r'a"\d|b\n\d'}, r'a"\d|b\n\d'),
    ],
    ids=["text", "regex"],
)
def test_a_custom_tool_is_called_with_text_of_its_format(http, format, language):
    (tool,) = ONCE_REFUSED["codex-custom-tool"]["request"]["tools"]
    fields = MUST_CALL | CLOSE | {"tools": [tool | {"format": format}]}
    (call,) = send(http, "codex-custom-tool", **fields)["output"]
    assert (call["type"], call["name"]) == ("custom_tool_call", "edit")
    assert re.fullmatch(language, call["input"])


def test_token_ids_agree_with_the_routes_for_tokens(http):
    reply = ask(http, "Name a colour.", REAL, max_tokens=5, return_token_ids=True)
    asked = {"messages": user("Name a colour."), "return_token_strs": True}
    prompt = http.post("/tokenize", json=asked).json()
    assert prompt["tokens"] == reply.json()["prompt_token_ids"]
    assert prompt["count"] == len(prompt["token_strs"]) == reply.json()["usage"]["prompt_tokens"]
    text = http.post("/detokenize", json={"tokens": choice_of(reply)["token_ids"]}).json()["prompt"]
    assert text.removesuffix("<|im_end|>") == content_of(reply)
    assert http.get("/v1/models").json()["data"][0]["max_model_len"] == prompt["max_model_len"]
    assert refusal_of(http.post("/detokenize", json={"tokens": [10**7]}))["param"].startswith(
        "tokens"
    )


def test_a_raw_prompt_is_echoed_and_truncated(http):
    body = {"prompt": "one two three four", "max_tokens": 2, "return_token_ids": True}
    ids = http.post("/tokenize", json={"prompt": body["prompt"]}).json()["tokens"]
    echoed = choice_of(http.post("/v1/completions", json=body | {"echo": True}))
    assert echoed["text"].startswith(body["prompt"]) and echoed["prompt_token_ids"] == ids
    cut = choice_of(http.post("/v1/completions", json=body | {"truncate_prompt_tokens": 2}))
    assert cut["prompt_token_ids"] == ids[-2:]
