"""One odd thing in an agent's tools or history is left out and named, and the run goes on."""

import anthropic
import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses import input_token_count_params, response_create_params
from openai.types.responses.custom_tool_param import CustomToolParam
from openai.types.responses.function_tool_param import FunctionToolParam
from openai.types.shared_params.reasoning import Reasoning

from deployments.ingress.dialects.chat.request import ChatRequest
from deployments.ingress.dialects.responses.request import (
    InputTokensRequest,
    ReasoningOptions,
    ResponsesRequest,
)
from deployments.ingress.dialects.responses.tools import CustomTool, FunctionTool
from deployments.protocol.events import Finish, Logprob, Text

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
HI = {"role": "user", "content": "Hi"}
BODIES = {
    CHAT: {"messages": [HI]},
    RESPONSES: {"input": "Hi"},
    MESSAGES: {"messages": [HI], "max_tokens": 9},
}
HOSTED = {
    CHAT: {"type": "web_search", "web_search": {"enable": True}},
    RESPONSES: {"type": "image_generation", "output_format": "png"},
    MESSAGES: {"type": "web_search_20250305", "name": "web_search", "max_uses": 3},
}
OMITTED = "[A part of this result cannot be shown.]"


def function(route, name, schema=None):
    schema = {"type": "object"} if schema is None else schema
    if route == MESSAGES:
        return {"name": name, "input_schema": schema}
    members = {"name": name, "parameters": schema}
    return {"type": "function"} | ({"function": members} if route == CHAT else members)


def forcing(route, name):
    if route == CHAT:
        return {"type": "function", "function": {"name": name}}
    return {"type": "tool" if route == MESSAGES else "function", "name": name}


def post(http, route, **fields):
    return http.post(route, json=BODIES[route] | fields)


def sent_chat(backend):
    return backend.tasks[-1].generation.prompts


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", BODIES)
def test_hosted_and_malformed_tools_are_left_out_and_the_others_keep_their_paths(
    http, backend, route, stream
):
    tools = [
        HOSTED[route],
        function(route, "a b"),
        function(route, "f"),
        7,
        function(route, "g", []),
    ]
    reply = post(http, route, tools=tools, stream=stream)
    assert reply.status_code == 200
    assert reply.headers["x-ignored-fields"] == "tools[0], tools[1], tools[3], tools[4]"
    assert [(tool.name, tool.param[:8]) for tool in backend.tasks[0].tools] == [("f", "tools[2]")]
    assert [tool["function"]["name"] for tool in sent_chat(backend).tools] == ["f"]


@pytest.mark.parametrize("route", BODIES)
def test_a_malformed_tool_is_refused_if_it_is_forced_or_alone(http, route):
    broken, sound = function(route, "g", []), function(route, "f")
    forced = post(http, route, tools=[sound, broken], tool_choice=forcing(route, "g"))
    assert forced.status_code == 400 and forced.json()["error"]["param"].startswith("tools[1]")
    alone = post(http, route, tools=[broken, HOSTED[route]])
    assert alone.status_code == 400 and alone.json()["error"]["param"].startswith("tools[")
    assert post(http, route, tools=[sound, broken], tool_choice=forcing(route, "f")).is_success


def test_another_fault_beside_a_hosted_tool_is_still_reported(http):
    reply = post(http, CHAT, tools=[HOSTED[CHAT], function(CHAT, "f")], top_k=0.5)
    assert reply.json()["error"]["param"] == "top_k"


def test_a_template_is_shown_a_required_flag_as_a_list(http, backend):
    inner = {"properties": {"id": {"required": True}, "required": {"required": False}}}
    post(
        http, CHAT, tools=[function(CHAT, "f", {"properties": {"who": inner | {"required": True}}})]
    )
    who = {"properties": {"id": {}, "required": {}}, "required": ["id"]}
    shown = sent_chat(backend).tools[0]["function"]["parameters"]
    assert shown == {"properties": {"who": who}, "required": ["who"]}


def test_a_response_lists_only_the_tools_that_were_offered(http):
    reply = post(http, RESPONSES, tools=[function(RESPONSES, "f"), HOSTED[RESPONSES]])
    assert [tool["name"] for tool in reply.json()["tools"]] == ["f"]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "thinking", "thinking": "Add them.", "signature": "x"},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Add them."}]},
        {"type": "reasoning", "text": "Add them."},
    ],
)
def test_a_past_thinking_part_is_that_turns_reasoning(http, backend, part):
    past = {"role": "assistant", "content": [part, {"type": "text", "text": "4"}]}
    reply = post(http, CHAT, messages=[HI, past, HI])
    assert reply.is_success and "x-ignored-fields" not in reply.headers
    expected = {"role": "assistant", "content": "4", "reasoning": "Add them."}
    assert sent_chat(backend).messages[1] == expected


def test_a_chats_unreadable_history_is_left_out_but_a_users_own_file_is_refused(http, backend):
    file = {"type": "file", "file": {"file_id": "f"}}
    past = {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}]}
    result = {"role": "tool", "tool_call_id": "c", "content": [file]}
    reply = post(http, CHAT, messages=[HI, past, result])
    assert reply.headers["x-ignored-fields"] == "messages[1].content[0], messages[2].content[0]"
    assert [each["content"] for each in sent_chat(backend).messages] == ["Hi", "", OMITTED]
    assert post(http, CHAT, messages=[HI | {"content": [file]}]).status_code == 400


def test_a_hosted_tools_items_are_left_out(http, backend):
    items = [
        HI,
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {}},
        {"type": "mcp_list_tools", "tools": [{"name": 1}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_file"}]},
    ]
    reply = post(http, RESPONSES, input=items)
    assert reply.headers["x-ignored-fields"] == "input[1], input[2], input[4].output[0]"
    assert [each["content"] for each in sent_chat(backend).messages] == ["Hi", "", OMITTED]


def test_a_server_tools_blocks_and_a_pdf_in_a_result_are_left_out(http, backend):
    pdf = {"type": "document", "source": {"type": "base64", "data": ""}}
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        {"type": "text", "text": "Found."},
        {"type": "tool_use", "id": "c", "name": "read", "input": {}},
    ]
    result = {"type": "tool_result", "tool_use_id": "c", "content": [pdf]}
    turns = [HI, {"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    reply = post(http, MESSAGES, messages=turns)
    assert reply.headers["x-ignored-fields"].split(", ") == [
        "messages[1].content[0]",
        "messages[1].content[1]",
        "messages[2].content[0].content[0]",
    ]
    assert [each["content"] for each in sent_chat(backend).messages] == ["Hi", "Found.", OMITTED]


@pytest.mark.parametrize(
    ("fields", "is_on", "budget"),
    [
        ({"thinking": {"type": "disabled"}}, False, 0),
        ({"thinking": {"type": "enabled", "budget_tokens": 50}}, True, 50),
        ({"thinking": True, "reasoning_effort": "low"}, True, 1024),
        ({"enable_thinking": False, "reasoning_effort": "low"}, False, 0),
    ],
)
def test_chat_takes_other_providers_switches_for_thinking(http, backend, fields, is_on, budget):
    assert post(http, CHAT, **fields).is_success
    chat = sent_chat(backend)
    assert (chat.template_arguments["enable_thinking"], chat.thinking_budget) == (is_on, budget)


def test_stream_options_change_nothing_in_a_whole_reply(http, backend):
    options = {"include_usage": True, "continuous_usage_stats": True}
    assert post(http, CHAT, stream_options=options, stop=list(map(str, range(64)))).is_success
    generation = backend.tasks[0].generation
    assert not generation.return_token_ids and len(generation.sampling.stop) == 64


@pytest.mark.parametrize(
    ("in_sdk", "ours"),
    [
        (response_create_params.ResponseCreateParamsBase, ResponsesRequest),
        (input_token_count_params.InputTokenCountParams, InputTokensRequest),
        (CompletionCreateParamsBase, ChatRequest),
        (Reasoning, ReasoningOptions),
        (FunctionToolParam, FunctionTool),
        (CustomToolParam, CustomTool),
    ],
)
def test_every_field_of_the_sdk_is_known(in_sdk, ours):
    known = {name for names in ours.spellings().values() for name in names}
    assert in_sdk.__annotations__.keys() <= known


def test_a_responses_input_is_counted_with_the_response_that_it_continues(http, backend):
    body = {"previous_response_id": post(http, RESPONSES).json()["id"], "instructions": "Be brief."}
    reply = http.post("/v1/responses/input_tokens", json=body)
    assert reply.json() == {"object": "response.input_tokens", "input_tokens": 3}
    assert [each["content"] for each in sent_chat(backend).messages] == ["Be brief.", "Hi", "hello"]


def test_anthropics_sdk_gets_models_in_its_own_shape(http):
    headers = {"anthropic-version": "2023-06-01"}
    page = http.get("/v1/models", headers=headers).json()
    one = anthropic.types.ModelInfo.model_validate(page["data"][1])
    assert (one.id, one.max_input_tokens) == ("org/name", 4096)
    assert (page["has_more"], page["first_id"], page["last_id"]) == (False, "m", "org/name")
    assert http.get("/v1/models/org/name", headers=headers).json() == page["data"][1]
    assert http.get("/v1/models").json()["object"] == "list"


@pytest.mark.parametrize("path", ["/v1/files", "/v1/batches/b/cancel", "/v1/messages/batches"])
def test_the_routes_of_batches_name_our_command(http, path):
    reply = http.post(path, json={})
    assert reply.status_code == 404 and "`strictserve batch`" in reply.json()["error"]["message"]


def test_the_tokens_of_one_character_share_its_offset(http, backend):
    entries = tuple(Logprob(bytes([byte]), -1.0) for byte in "鬱鬱a".encode())
    backend.events = [Text(0, "鬱鬱a", entries), Finish(0, "stop", 7)]
    reply = http.post("/v1/completions", json={"prompt": "鬱", "logprobs": 0})
    assert reply.json()["choices"][0]["logprobs"]["text_offset"] == [0, 0, 0, 1, 1, 1, 2]
