import json

import pytest

from deployments.ingress.dialects.registry import DIALECTS

CHAT, TEXT, RESPONSES = (dialect.path for dialect in DIALECTS[:3])
USER = {"role": "user", "content": "Hi"}
BODIES = {CHAT: {"messages": [USER]}, TEXT: {"prompt": "Hi"}, RESPONSES: {"input": "Hi"}}
OBJECT = {"response_format": {"type": "json_object"}}


def tool(name="f", **more):
    return {"type": "function", "function": {"name": name, **more}}


def post(http, path, fields):
    return http.post(path, content=json.dumps({"model": "m"} | BODIES[path] | fields))


REFUSALS = [
    (CHAT, {"messages": "good morning"}, "invalid_type", "messages"),
    (CHAT, {"messages": []}, "invalid_value", "messages"),
    (CHAT, {"messages": None}, "missing_required_parameter", "messages"),
    (CHAT, {"messages": [USER] * 10_001}, "invalid_value", "messages"),
    (
        CHAT,
        {"messages": [USER, {"role": "king", "content": ""}]},
        "invalid_value",
        "messages[1].role",
    ),
    (CHAT, {"messages": [{"content": ""}]}, "missing_required_parameter", "messages[0].role"),
    (CHAT, {"messages": [{"role": "user"}]}, "missing_required_parameter", "messages[0].content"),
    (CHAT, {"messages": [USER | {"content": 5}]}, "invalid_type", "messages[0].content"),
    (CHAT, {"messages": [USER | {"content": "\ud800"}]}, "invalid_value", "messages[0].content"),
    (
        CHAT,
        {"messages": [USER | {"content": [{"type": "text", "text": 1}]}]},
        "invalid_type",
        "messages[0].content[0].text",
    ),
    (
        CHAT,
        {"messages": [USER | {"content": [{"type": "input_audio"}]}]},
        "unsupported_parameter",
        "messages[0].content[0].type",
    ),
    (
        CHAT,
        {"messages": [{"role": "tool", "content": ""}]},
        "missing_required_parameter",
        "messages[0].tool_call_id",
    ),
    (CHAT, {"model": 1}, "invalid_type", "model"),
    (CHAT, {"max_tokens": True}, "invalid_type", "max_tokens"),
    (CHAT, {"max_tokens": 1.5}, "invalid_type", "max_tokens"),
    (CHAT, {"n_predict": 0}, "invalid_value", "n_predict"),
    (CHAT, {"n_predict": 5, "max_tokens": "5"}, "invalid_type", "max_tokens"),
    (CHAT, {"top_k": 0.5}, "invalid_type", "top_k"),
    (CHAT, {"temperature": float("nan")}, "invalid_value", "temperature"),
    (CHAT, {"temperature": True}, "invalid_type", "temperature"),
    (CHAT, {"presence_penalty": -2.1}, "invalid_value", "presence_penalty"),
    (CHAT, {"n": 129}, "invalid_value", "n"),
    (CHAT, {"stop": ["a"] * 65}, "invalid_value", "stop"),
    (CHAT, {"stop": ""}, "invalid_value", "stop"),
    (CHAT, {"stop_token_ids": [1, -1]}, "invalid_value", "stop_token_ids[1]"),
    (CHAT, {"logit_bias": {"-1": 1}}, "invalid_value", "logit_bias"),
    (CHAT, {"logit_bias": {"7": 101}}, "invalid_value", "logit_bias.7"),
    (CHAT, {"top_logprobs": 2}, "invalid_value", "top_logprobs"),
    (CHAT, {"chat_template": "{{ 1 }}"}, "unsupported_parameter", "chat_template"),
    (CHAT, {"vllm_xargs": {"strictserve": 1}}, "unsupported_parameter", "vllm_xargs"),
    (
        CHAT,
        {"chat_template_kwargs": {"x": [float("inf")]}},
        "invalid_value",
        "chat_template_kwargs.x[0]",
    ),
    (CHAT, {"json_options": {"on_lenght": "close"}}, "unknown_parameter", "json_options.on_lenght"),
    (CHAT, {"audio": {}}, "unsupported_parameter", "audio"),
    (CHAT, OBJECT | {"min_tokens": 100}, "invalid_value", "min_tokens"),
    (CHAT, OBJECT | {"ignore_eos": True}, "invalid_value", "ignore_eos"),
    (
        CHAT,
        {"response_format": {"type": "json_schema", "schema": {}}},
        "missing_required_parameter",
        "response_format.json_schema",
    ),
    (CHAT, {"json_schema": {"const": float("nan")}}, "invalid_value", "json_schema.const"),
    (CHAT, OBJECT | {"guided_regex": "a"}, "invalid_value", "guided_regex"),
    (
        CHAT,
        {"structured_outputs": {"regex": "a", "choice": ["a"]}},
        "invalid_value",
        "structured_outputs.choice",
    ),
    (
        CHAT,
        {"structured_outputs": {"structural_tag": "{}"}},
        "unsupported_parameter",
        "structured_outputs.structural_tag",
    ),
    (CHAT, OBJECT | {"grammar": "root ::= x"}, "invalid_value", "grammar"),
    (CHAT, OBJECT | {"allowed_token_ids": [1]}, "invalid_value", "allowed_token_ids"),
    (CHAT, {"truncate_prompt_tokens": 0}, "invalid_value", "truncate_prompt_tokens"),
    (CHAT, {"tools": [tool("a" * 257)]}, "invalid_value", "tools[0].function.name"),
    (CHAT, {"tools": [tool("a\n")]}, "invalid_value", "tools[0].function.name"),
    (CHAT, {"tools": [{"type": "custom"}]}, "missing_required_parameter", "tools[0].custom"),
    (CHAT, {"tools": [tool('a" | b')]}, "invalid_value", "tools[0].function.name"),
    (CHAT, {"tools": [tool(), tool()]}, "invalid_value", "tools[1].function.name"),
    (CHAT, {"tools": [tool(f"t{i}") for i in range(513)]}, "invalid_value", "tools"),
    (CHAT, {"tools": [{"type": "mcp"}]}, "unsupported_parameter", "tools[0].type"),
    (CHAT, {"tool_choice": "required"}, "invalid_value", "tool_choice"),
    (CHAT, {"tool_choice": "any"}, "invalid_value", "tool_choice"),
    (CHAT, {"tools": [tool()], "tool_choice": tool("g")}, "invalid_value", "tool_choice"),
    (TEXT, {"prompt": []}, "invalid_value", "prompt"),
    (TEXT, {"prompt": 5}, "invalid_type", "prompt"),
    (TEXT, {"prompt": ["a"] * 100, "n": 11}, "invalid_value", "n"),
    *(
        (TEXT, {"prompt": [1, bad]}, "invalid_token_id", "prompt[1]")
        for bad in (-1, 1.0, "a", None, True, [1])
    ),
    (TEXT, {"prompt": [[1], [2, 2.5]]}, "invalid_token_id", "prompt[1][1]"),
    (CHAT, {"echo": True, "logprobs": True}, "unsupported_parameter", "echo"),
    (TEXT, {"max_tokens": 0}, "invalid_value", "max_tokens"),
    (TEXT, {"json_options": {"sources": [0]}}, "invalid_value", "json_options.sources"),
    (TEXT, OBJECT | {"echo": True}, "invalid_value", "echo"),
    (
        TEXT,
        {"json_options": {"schema_in_prompt": True}},
        "unsupported_parameter",
        "json_options.schema_in_prompt",
    ),
    (
        RESPONSES,
        {"previous_response_id": "resp_1"},
        "previous_response_not_found",
        "previous_response_id",
    ),
    (RESPONSES, {"conversation": "c"}, "unsupported_parameter", "conversation"),
    (
        RESPONSES,
        {"input": [{"type": "item_reference"}]},
        "missing_required_parameter",
        "input[0].id",
    ),
    (RESPONSES, {"input": [{"type": "mesage"}]}, "unsupported_parameter", "input[0].type"),
    (RESPONSES, {"input": []}, "invalid_value", "input"),
    (RESPONSES, {"tools": [{"type": "mcp"}]}, "unsupported_parameter", "tools[0].type"),
    (RESPONSES, {"tools": [{"name": "f"}]}, "missing_required_parameter", "tools[0].type"),
    (RESPONSES, {"tools": [{"type": "custom"}]}, "missing_required_parameter", "tools[0].name"),
    (RESPONSES, {"tools": [5]}, "invalid_type", "tools[0]"),
    (RESPONSES, {"tools": [tool()]}, "unknown_parameter", "tools[0].function"),
    (RESPONSES, {"input": [{"type": "reasoning"}]}, "invalid_value", "input"),
    (RESPONSES, {"tools": [{"type": "web_search"}]}, "unsupported_parameter", "tools[0].type"),
    (
        RESPONSES,
        {"text": {"format": {"type": "json_schema"}}},
        "missing_required_parameter",
        "text.format.schema",
    ),
]


@pytest.mark.parametrize(
    ("path", "fields", "code", "param"), REFUSALS, ids=[r[3] for r in REFUSALS]
)
def test_a_refusal_names_its_field(http, backend, path, fields, code, param):
    reply = post(http, path, fields)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], error["param"]) == (400, code, param)
    assert error["type"] == (
        "invalid_prompt" if code == "invalid_token_id" else "invalid_request_error"
    )
    assert param in error["message"] or code == "previous_response_not_found"
    assert len(error["message"]) < 400
    assert not backend.tasks


@pytest.mark.parametrize(
    ("content", "status", "code"),
    [
        (b"", 400, "invalid_json"),
        (b'{"model": "m",}', 400, "invalid_json"),
        (b'{"model": "caf\xe9"}', 400, "invalid_json"),
        (b"[" * 201 + b"]" * 201, 400, "invalid_json"),
        (b"[" * 100_000, 400, "invalid_json"),
        (b"[]", 400, "invalid_type"),
        (b" " * (1 << 20) + b"{}", 413, "request_too_large"),
        ([b" " * 4096] * 300, 413, "request_too_large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_bodies(http, content, status, code):
    reply = http.post(CHAT, content=iter(content) if isinstance(content, list) else content)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_bodies_as_people_save_them(http, backend, encoding):
    text = json.dumps({"model": "m", "prompt": "café"}, indent=2, ensure_ascii=False).replace(
        "\n", "\r\n"
    )
    headers = {"content-type": f"application/json; charset={encoding}"}
    assert http.post(TEXT, content=text.encode(encoding), headers=headers).status_code == 200
    assert backend.tasks[0].generation.prompts == ["café"]


def test_aliases_have_one_precedence_whatever_the_key_order(http, backend):
    names = [("n_predict", 1), ("max_completion_tokens", 2), ("max_tokens", 3)]
    for sent in (names, names[::-1], names[1:], names[:0:-1], [("n_predict", None), names[2]]):
        post(http, CHAT, dict(sent))
    budgets = [(task.generation.budget_param, task.generation.max_tokens) for task in backend.tasks]
    assert budgets == [names[0], names[0], names[1], names[1], names[2]]


def test_only_an_unconstrained_raw_prompt_defaults_to_16_tokens(http, backend):
    for path, fields in ((TEXT, {}), (TEXT, OBJECT), (CHAT, {})):
        post(http, path, fields)
    assert [task.generation.max_tokens for task in backend.tasks] == [16, None, None]


def test_nulls_inert_fields_and_whatever_an_sdk_left_in_the_history_are_accepted(http, backend):
    call = {
        "id": "c",
        "index": 0,
        "type": "function",
        "function": {"name": "f", "arguments": "{}", "parsed_arguments": {}},
    }
    reply = {
        "role": "assistant",
        "content": None,
        "parsed": {"a": 1},
        "reasoning": "r",
        "reasoning_content": "r",
        "tool_calls": [call],
    }
    parts = {
        "role": "developer",
        "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}],
    }
    fields = {
        "messages": [parts, reply],
        "n": None,
        "stop": None,
        "user": "u",
        "store": True,
        "metadata": {"k": "v"},
    }
    assert post(http, CHAT, fields).status_code == 200
    first, second = backend.tasks[0].generation.prompts.messages
    assert first == {"role": "system", "content": "a\nb"}
    assert set(second) == {"role", "content", "reasoning", "tool_calls"}


def test_the_same_constraint_may_be_given_twice(http, backend):
    assert (
        post(
            http, CHAT, {"guided_json": {"type": "object"}, "json_schema": {"type": "object"}}
        ).status_code
        == 200
    )


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/models/nope", 404, "model_not_found"),
        ("GET", "/v2/nothing", 404, "unknown_url"),
        ("GET", CHAT, 405, "method_not_allowed"),
        ("GET", "/health/ready", 503, "no_replica"),
    ],
)
def test_every_layer_answers_in_one_shape(http, method, path, status, code):
    reply = http.request(method, path)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)
    assert set(reply.json()["error"]) == {"message", "type", "param", "code"}


def test_models(http):
    assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["m", "org/name"]
    assert http.get("/v1/models/org/name").json()["id"] == "org/name"
    assert post(http, CHAT, {"model": "nope"}).json()["error"]["code"] == "model_not_found"
