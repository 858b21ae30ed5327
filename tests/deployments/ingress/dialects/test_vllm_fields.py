"""Requests written for vLLM's server, and unknown fields."""

import json

import pytest
from starlette.testclient import TestClient

from benchmarks.servers import ROOT
from deployments.ingress.application import create_app
from deployments.ingress.dialects.registry import DIALECTS
from deployments.protocol.events import Finish, Logprob, Reasoning, Started, Text, TokenIds

CHAT, TEXT, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
USER = [{"role": "user", "content": "Hi"}]
BODIES = {CHAT: {"messages": USER}, TEXT: {"prompt": "Hi"}, RESPONSES: {"input": "Hi"}}
MISSPELT = {
    "temprature": 1,
    "json_options": {"on_lenght": "close"},
    "tools": [{"type": "function", "function": {"name": "f", "é\r\n": 1}}],
}


def post(http, path, **fields):
    return http.post(path, json=BODIES[path] | fields)


def chunks_of(reply):
    lines = (line for line in reply.text.splitlines() if line.startswith("data: {"))
    return [json.loads(line.removeprefix("data: ")) for line in lines]


@pytest.fixture(scope="module")
def vllm_requests():
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest
    from vllm.entrypoints.openai.responses.protocol import ResponsesRequest

    return {CHAT: ChatCompletionRequest, TEXT: CompletionRequest, RESPONSES: ResponsesRequest}


@pytest.mark.parametrize("path", BODIES)
def test_every_field_of_vllms_is_known_and_accepted_at_its_default(http, vllm_requests, path):
    theirs = vllm_requests[path]
    (ours,) = (dialect.request for dialect in DIALECTS if dialect.path == path)
    known = {name for names in ours.spellings().values() for name in names}
    assert theirs.model_fields.keys() - known == set()
    reply = http.post(path, json=theirs(**BODIES[path]).model_dump(mode="json", by_alias=True))
    assert (reply.status_code, reply.json()["model"]) == (200, "m")


@pytest.mark.parametrize("path", BODIES)
def test_the_migration_page_lists_each_field_of_vllms_that_is_refused(vllm_requests, path):
    (ours,) = (dialect.request for dialect in DIALECTS if dialect.path == path)
    page = (ROOT / "docs/migrating.md").read_text()
    refused = {name for name, f in ours.model_fields.items() if f.description.startswith("Refused")}
    refused &= vllm_requests[path].model_fields.keys()
    assert refused and [name for name in refused if f"`{name}`" not in page] == []


def test_fields_reach_the_replica(http, backend):
    sampling = {"include_stop_str_in_output": True, "skip_special_tokens": False}
    general = {"priority": -3, "cache_salt": "s"}
    completion = {"truncate_prompt_tokens": 7, "truncation_side": "right", "echo": True}
    completion |= {"add_special_tokens": True}
    chat = {"continue_final_message": True, "add_generation_prompt": False}
    more = {"bad_words": ["no"], "allowed_token_ids": [4], "documents": [{"text": "t"}]}
    post(http, CHAT, **sampling, **general, **completion, **chat, **more)
    post(http, RESPONSES, **sampling, **general, stop="x", truncation="auto")
    first, second = (task.generation for task in backend.tasks)
    for generation in (first, second):
        assert sampling.items() <= vars(generation.sampling).items()
        assert general.items() <= vars(generation).items()
    assert completion.items() <= vars(first).items() and chat.items() <= vars(first.prompts).items()
    assert (first.sampling.bad_words, first.sampling.allowed_token_ids) == (("no",), (4,))
    assert first.prompts.template_arguments == {"documents": more["documents"]}
    assert (second.sampling.stop, second.truncate_prompt_tokens) == (("x",), -1)


def test_each_grammar_field_says_which_notations_it_takes(http, backend):
    post(http, CHAT, grammar="g")
    post(http, TEXT, guided_grammar="g", grammar="")
    post(http, RESPONSES, structured_outputs={"grammar": "g", "disable_any_whitespace": True})
    assert [task.format.kind for task in backend.tasks] == ["gbnf", "grammar", "grammar"]
    assert backend.tasks[2].options == {"whitespace": "spaced"}


@pytest.mark.parametrize("path", [CHAT, TEXT])
def test_token_ids_and_the_stop_are_reported_whole_and_streamed(http, backend, path):
    backend.events = [
        Started(2, 10, False, ([1, 2],)),
        *(Text(0, "a", (Logprob(b"a", -1.0, (), 5),)), TokenIds(0, [5])),
        *(Text(0, "b"), TokenIds(0, [6, 7])),
        Finish(0, "stop", 3, stop="."),
    ]
    asked = {"return_token_ids": True, "return_tokens_as_token_ids": True, "request_id": "mine"}
    whole = post(http, path, **asked)
    streamed = chunks_of(post(http, path, stream=True, **asked))
    assert '"token_id:5"' in whole.text
    for chunks in ([whole.json()], streamed):
        choices = [chunk["choices"][0] for chunk in chunks]
        assert (chunks if path == CHAT else choices)[0]["prompt_token_ids"] == [1, 2]
        assert [id for choice in choices for id in choice.get("token_ids", ())] == [5, 6, 7]
        assert choices[-1]["stop_reason"] == "." and chunks[0]["id"].endswith("cmpl-mine")
    running = {"include_usage": True, "continuous_usage_stats": True}
    counted = post(http, path, stream=True, stream_options=running)
    counts = [chunk["usage"]["completion_tokens"] for chunk in chunks_of(counted)]
    assert counts == sorted(counts) and {1, 3} <= set(counts) and "token_ids" not in counted.text


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
@pytest.mark.parametrize("stream", [False, True])
def test_thinking_can_be_left_out_of_the_reply(http, backend, path, stream):
    backend.events = [Reasoning(0, "pondering"), Text(0, "hello"), Finish(0, "stop", 2)]
    text = post(http, path, include_reasoning=False, stream=stream).text
    assert "hello" in text and "pondering" not in text


@pytest.mark.parametrize("others", [{}, {"messages": None}])
def test_one_error_names_every_unknown_field(http, others):
    error = post(http, CHAT, **MISSPELT, **others).json()["error"]
    assert (error["code"], error["param"]) == ("unknown_parameter", "temprature")
    for name in ("temprature", "json_options.on_lenght", "tools[0].function.é\r\n"):
        assert f"'{name}'" in error["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_operator_can_have_unknown_fields_ignored_and_named(backend, stream):
    http = TestClient(create_app(backend, [], 1 << 20, ignores_unknown=True))
    assert post(http, CHAT, stream=stream, **MISSPELT).headers["x-ignored-fields"] == (
        "temprature, json_options.on_lenght, tools[0].function.%C3%A9%0D%0A"
    )
    assert "x-ignored-fields" not in post(http, CHAT, stream=stream).headers
    assert post(http, CHAT, use_beam_search=True).json()["error"]["param"] == "use_beam_search"
    flood = post(http, CHAT, **{f"{n}{'😀' * 500}": 1 for n in range(100)})
    assert flood.status_code == 200 and len(flood.headers["x-ignored-fields"]) < 2100
