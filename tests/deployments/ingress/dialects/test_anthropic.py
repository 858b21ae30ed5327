"""Anthropic's SDK against the real routes, over a backend that replays events."""

import json

import anthropic
import pytest
from pydantic import BaseModel
from starlette.testclient import TestClient

from deployments.ingress.application import create_app
from deployments.protocol.content import Image
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Finish, Reasoning, Text, Tokenized
from tests.driving import BOOLEAN, record

FLAG = record(ok=BOOLEAN)
TOOL = {"name": "mcp__files.read", "description": "Reads.", "input_schema": FLAG}
FORMAT = {"type": "json_schema", "schema": FLAG}
HI = {"role": "user", "content": "Hi"}
ASK = {"model": "m", "max_tokens": 10, "messages": [HI]}
USE = {"type": "tool_use", "id": "c1", "name": TOOL["name"], "input": {"ok": True}}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
THINKS_AND_CALLS = [
    Reasoning(0, "Let me "),
    Reasoning(0, "look."),
    Text(0, "One moment."),
    CallStart(0, "c1", TOOL["name"]),
    Arguments(0, '{"ok": '),
    Arguments(0, "true}"),
    CallStart(0, "c2", TOOL["name"]),
    Arguments(0, '{"ok": false}'),
    Finish(0, "stop", 9, reasoning_tokens=3, cached_tokens=2),
]


def client(http, **credentials):
    return anthropic.Anthropic(
        base_url=str(http.base_url),
        http_client=http,
        max_retries=0,
        **credentials or {"api_key": "none"},
    )


@pytest.fixture
def sdk(http):
    return client(http)


@pytest.fixture(params=["whole", "streamed"])
def create(request, sdk):
    def streamed(**fields):
        with sdk.messages.stream(**ASK | fields) as stream:
            return stream.get_final_message()

    def whole(**fields):
        return sdk.messages.create(**ASK | fields)

    return streamed if request.param == "streamed" else whole


@pytest.fixture
def task_of(http, backend):
    def sent(**fields):
        reply = http.post("/v1/messages", json=ASK | fields)
        assert reply.status_code == 200, reply.text
        return backend.tasks[-1]

    return sent


@pytest.fixture
def chat_of(task_of):
    return lambda **fields: task_of(**fields).generation.prompts


def says(role, *blocks):
    return {"role": role, "content": list(blocks)}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def events_of(reply):
    frames = [frame.split("\n") for frame in reply.text.strip().split("\n\n")]
    events = [json.loads(data.removeprefix("data: ")) for _, data in frames]
    assert [f"event: {event['type']}" for event in events] == [name for name, _ in frames]
    return events


def test_a_reply_has_thinking_text_and_calls_in_the_sdks_own_types(create, backend):
    backend.events = THINKS_AND_CALLS
    reply = create(tools=[TOOL])
    anthropic.types.Message.model_validate(reply.to_dict())
    thinking, said, *calls = reply.content
    assert (thinking.thinking, said.text) == ("Let me look.", "One moment.")
    assert [(c.id, c.input) for c in calls] == [("c1", {"ok": True}), ("c2", {"ok": False})]
    usage = reply.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (1, 2, 9)
    assert (reply.stop_reason, reply.model) == ("tool_use", "m")


@pytest.mark.parametrize(("display", "shown"), [("summarized", "Let me look."), ("omitted", "")])
def test_a_reply_that_is_appended_reaches_the_next_prompt(create, backend, display, shown):
    backend.events = THINKS_AND_CALLS
    fields = {"tools": [TOOL], "thinking": {"type": "adaptive", "display": display}}
    reply = create(**fields)
    assert reply.content[0].thinking == shown
    results = [
        {"type": "tool_result", "tool_use_id": "c1", "content": [text("a"), text("b")]},
        {"type": "tool_result", "tool_use_id": "c2", "content": "gone", "is_error": True},
    ]
    turns = [HI, says("assistant", *reply.content), says("user", *results, text("Go on"))]
    create(messages=turns, **fields)
    _, assistant, *rest = backend.tasks[-1].generation.prompts.messages
    assert (assistant["reasoning"], assistant["content"]) == ("Let me look.", "One moment.")
    assert [call["function"]["arguments"] for call in assistant["tool_calls"]] == [
        '{"ok": true}',
        '{"ok": false}',
    ]
    assert rest == [
        {"role": "tool", "content": "a\nb", "tool_call_id": "c1"},
        {"role": "tool", "content": "Error:\ngone", "tool_call_id": "c2"},
        {"role": "user", "content": "Go on"},
    ]


@pytest.mark.parametrize(
    ("finish", "max_tokens", "ending"),
    [
        (Finish(0, "stop", 1), 10, ("end_turn", None)),
        (Finish(0, "stop", 1, stop="END"), 10, ("stop_sequence", "END")),
        (Finish(0, "length", 10), 10, ("max_tokens", None)),
        (Finish(0, "length", 10), 11, ("model_context_window_exceeded", None)),
    ],
)
def test_a_reply_says_why_it_ended(create, backend, finish, max_tokens, ending):
    backend.events = [finish]
    reply = create(max_tokens=max_tokens, stop_sequences=["END"])
    assert (reply.stop_reason, reply.stop_sequence) == ending
    assert reply.content[0].text == ""
    generation = backend.tasks[0].generation
    assert generation.budget_may_shrink and generation.sampling.stop == ("END",)


def test_the_sdk_parses_structured_output(sdk, backend):
    class Flag(BaseModel):
        ok: bool

    backend.events = [Text(0, '{"ok": true}'), Finish(0, "stop", 4)]
    assert sdk.messages.parse(**ASK, output_format=Flag).parsed_output == Flag(ok=True)
    assert json.loads(backend.tasks[0].format.text)["required"] == ["ok"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner_loops_though_no_thread_is_kept(sdk, backend, stream):
    @anthropic.beta_tool
    def count() -> str:
        """Counts the turns."""
        turn, done = len(backend.tasks), [Text(0, "Done"), Finish(0, "stop", 1)]
        backend.events = calling(f"c{turn}") if turn < 3 else done
        return str(turn)

    def calling(call_id):
        return [CallStart(0, call_id, "count"), Arguments(0, "{}"), Finish(0, "stop", 3)]

    backend.events = calling("c0")
    runner = sdk.beta.messages.tool_runner(**ASK, system="Count.", tools=[count], stream=stream)
    assert runner.until_done().content[0].text == "Done"
    last = backend.tasks[-1]
    said = [each["content"] for each in last.generation.prompts.messages]
    assert (said, len(last.tools)) == (["Count.", "Hi", "", "1", "", "2", "", "3"], 1)


def test_the_sdks_thread_sends_the_whole_conversation_when_it_is_told_to(sdk, backend):
    thread = sdk.beta.messages.thread(model="m", max_tokens=10)
    for words in "abc":
        thread.send({"role": "user", "content": words})
    said = [each["content"] for each in backend.tasks[-1].generation.prompts.messages]
    assert said == ["a", "hello", "b", "hello", "c"]


def test_arguments_go_out_as_the_text_that_was_checked(http, backend):
    arguments = '{"n": 0.1000000000000000000001, "big": 1e999}'
    backend.events = [CallStart(0, "c", "f"), Arguments(0, arguments), Finish(0, "stop", 4)]
    assert f'"input": {arguments}' in http.post("/v1/messages", json=ASK).text


@pytest.mark.parametrize(("cut", "members"), [("", {}), ('{"a": 1, "b": "x', {"a": 1})])
def test_a_call_that_is_returned_cut_is_still_an_object(create, backend, cut, members):
    backend.events = [CallStart(0, "c", "f"), Arguments(0, cut), Finish(0, "truncated", 10)]
    reply = create(tools=[TOOL], extra_body={"json_options": {"on_length": "partial"}})
    assert (reply.content[0].input, reply.stop_reason) == (members, "max_tokens")


@pytest.mark.parametrize(
    ("events", "fields"),
    [
        (THINKS_AND_CALLS[3:-1], {"tools": [TOOL]}),
        ([Text(0, '{"ok": 1}')], {"output_config": {"format": FORMAT}}),
    ],
)
def test_no_block_stops_before_it_has_passed_the_final_check(http, sdk, backend, events, fields):
    backend.events = [*events, ApiError("json_validate_failed", "It is wrong.", "tools")]
    streamed = events_of(http.post("/v1/messages", json=ASK | fields | {"stream": True}))
    assert {"content_block_stop", "message_stop"}.isdisjoint(event["type"] for event in streamed)
    assert streamed[-1]["error"]["code"] == "json_validate_failed"
    with pytest.raises(anthropic.APIStatusError, match="It is wrong"):
        list(sdk.messages.create(**ASK | fields, stream=True))


def test_system_blocks_are_one_message_without_the_block_that_varies(chat_of):
    system = [
        text("x-anthropic-billing-header: cc_version=2; cch=91a3f;"),
        text("Be brief.", cache_control={"type": "ephemeral"}),
        text("Be kind."),
    ]
    assert chat_of(system=system).messages == [
        {"role": "system", "content": "Be brief.\nBe kind."},
        HI,
    ]


def test_images_and_documents_keep_their_places(chat_of):
    source = {"type": "text", "media_type": "text/plain", "data": "Paid."}
    document = {"type": "document", "title": "Bill", "source": source}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [PNG]}
    turns = [
        says("user", document, PNG, text("And?")),
        says("assistant", USE),
        says("user", result),
    ]
    first, _, last = chat_of(messages=turns).messages
    url = "data:image/png;base64,AAAA"
    assert first["content"] == ["Bill\nPaid.", Image(url, "messages[0].content[1]"), "And?"]
    assert last["content"] == [Image(url, "messages[2].content[0].content[0]")]


@pytest.mark.parametrize(
    ("choice", "mode", "is_parallel", "callable"),
    [
        (None, "auto", True, [True, True]),
        ({"type": "any", "disable_parallel_tool_use": True}, "required", False, [True, True]),
        ({"type": "tool", "name": "g"}, "required", False, [False, True]),
        ({"type": "none"}, "none", True, [False, False]),
    ],
)
def test_tool_choice(task_of, choice, mode, is_parallel, callable):
    task = task_of(tools=[TOOL, TOOL | {"name": "g"}], tool_choice=choice)
    chat = task.generation.prompts
    assert (chat.tool_choice, chat.parallel_calls, len(chat.tools)) == (mode, is_parallel, 2)
    assert [tool.is_callable for tool in task.tools] == callable


def test_a_deferred_tool_is_offered_once_a_result_names_it(task_of):
    tools = [TOOL, TOOL | {"name": "g", "defer_loading": True}]
    assert [tool.param for tool in task_of(tools=tools).tools] == ["tools[0].input_schema"]
    found = [{"type": "tool_reference", "tool_name": "g"}]
    result = {"type": "tool_result", "tool_use_id": "c1", "content": found}
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": TOOL["name"]}}
    turns = [HI, says("assistant", USE), says("user", result), says("system", removal)]
    offered = task_of(tools=tools, messages=turns).tools
    assert [(tool.name, tool.param) for tool in offered] == [("g", "tools[1].input_schema")]


@pytest.mark.parametrize(
    ("fields", "thinks", "budget"),
    [
        ({}, False, 0),
        ({"output_config": {"effort": "high"}}, False, 0),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, True, 2000),
        ({"thinking": {"type": "adaptive"}}, True, None),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, True, 1024),
    ],
)
def test_thinking_is_off_unless_it_is_asked_for(chat_of, fields, thinks, budget):
    chat = chat_of(**fields)
    assert (chat.template_arguments["enable_thinking"], chat.thinking_budget) == (thinks, budget)


@pytest.mark.parametrize(("prefill", "is_continued"), [("It is", True), ("", False)])
def test_the_assistants_last_message_is_continued(chat_of, prefill, is_continued):
    chat = chat_of(messages=[HI, {"role": "assistant", "content": prefill}])
    assert (chat.continue_final_message, len(chat.messages)) == (is_continued, 1 + is_continued)


def test_betas_and_added_fields_change_nothing(sdk, backend):
    sdk.messages.create(**ASK, tools=[TOOL])
    reply = sdk.beta.messages.with_raw_response.create(
        **ASK,
        tools=[TOOL | {"cache_control": {"type": "ephemeral"}, "allowed_callers": ["direct"]}],
        betas=["context-management-2025-06-27", "not-invented-yet"],
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": None},
        mcp_servers=[],
        service_tier="auto",
        speed="fast",
        inference_geo="eu",
        extra_body={"next_years_field": {"on": True}},
    )
    plain, grown = backend.tasks
    assert grown == plain
    assert "next_years_field" in reply.headers["x-ignored-fields"]


@pytest.mark.parametrize(
    ("fields", "param", "code"),
    [
        ({"max_tokens": None}, "max_tokens", "missing_required_parameter"),
        ({"max_tokens": 0}, "max_tokens", "invalid_value"),
        ({"output_confg": {"format": FORMAT}}, "output_confg", "unknown_parameter"),
        ({"output_config": {"fromat": FORMAT}}, "output_config.fromat", "unknown_parameter"),
        ({"output_config": FORMAT}, "output_config.schema", "unknown_parameter"),
        ({"response_format": {"type": "json_object"}}, "response_format", "unsupported_parameter"),
        (
            {"output_config": {"format": FORMAT}, "output_format": FORMAT},
            "output_format",
            "invalid_value",
        ),
        ({"mcp_servers": [{"name": "x"}]}, "mcp_servers", "unsupported_parameter"),
        (
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "tools[0].type",
            "unsupported_parameter",
        ),
        ({"tools": [TOOL, TOOL]}, "tools[1].name", "invalid_value"),
        ({"tool_choice": {"type": "any"}}, "tool_choice", "invalid_value"),
        ({"system": [PNG]}, "system[0].type", "unsupported_parameter"),
        ({"messages": [says("user", USE)]}, "messages[0].content[0]", "invalid_value"),
        ({"messages": [says("user")]}, "messages", "invalid_value"),
        (
            {"messages": [says("user", {"type": "text"})]},
            "messages[0].content[0].text",
            "missing_required_parameter",
        ),
        (
            {"messages": [says("user", text(5))]},
            "messages[0].content[0].text",
            "invalid_type",
        ),
        (
            {"messages": [says("user", PNG | {"type": "document"})]},
            "messages[0].content[0].source.type",
            "unsupported_parameter",
        ),
        ({"messages": [HI, says("assistant", USE)]}, "messages[1]", "invalid_value"),
        (
            {
                "messages": [HI, says("assistant", text("{"))],
                "tools": [TOOL],
                "tool_choice": {"type": "any"},
            },
            "messages[1]",
            "invalid_value",
        ),
    ],
)
def test_a_refusal_names_its_field(http, fields, param, code):
    reply = http.post("/v1/messages", json=ASK | fields)
    assert (reply.status_code, reply.json()["type"]) == (400, "error")
    error = reply.json()["error"]
    assert (error["type"], error["param"], error["code"]) == ("invalid_request_error", param, code)


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
@pytest.mark.parametrize(
    ("key", "body", "status", "kind"),
    [
        ("wrong", json.dumps(ASK), 401, "authentication_error"),
        ("right", "{", 400, "invalid_request_error"),
        ("right", " " * 2000, 413, "request_too_large"),
        ("right", json.dumps(ASK | {"model": "other"}), 404, "not_found_error"),
    ],
    ids=["key", "body", "size", "model"],
)
def test_every_error_has_anthropics_shape(backend, path, key, body, status, kind):
    http = TestClient(create_app(backend, ["right"], 1000))
    reply = http.post(path, content=body, headers={"x-api-key": key})
    assert (reply.status_code, reply.json()["type"]) == (status, "error")
    assert reply.json()["error"]["type"] == kind


@pytest.mark.parametrize("credential", ["api_key", "auth_token"])
def test_the_sdk_sends_its_key_either_way(backend, credential):
    http = TestClient(create_app(backend, ["right"], 1000))
    sdk = client(http, **{credential: "right"})
    assert sdk.messages.create(**ASK).content[0].text == "hello"
    assert [model.id for model in sdk.models.list()] == list(backend.models)
    with pytest.raises(anthropic.AuthenticationError) as refused:
        client(http, **{credential: "wrong"}).models.list()
    assert refused.value.body["error"]["type"] == "authentication_error"


def test_a_route_that_is_not_served_is_anthropics_404(sdk):
    with pytest.raises(anthropic.NotFoundError) as refused:
        sdk.messages.batches.list()
    assert refused.value.body["error"]["type"] == "not_found_error"


def test_a_long_prompt_is_refused_in_the_words_that_clients_look_for(sdk, backend):
    backend.events = [ApiError("context_length_exceeded", "It has 9000 tokens.", "messages")]
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: It has 9000"):
        sdk.messages.create(**ASK)


def test_the_prompt_that_is_counted_is_the_one_that_would_be_sent(sdk, backend):
    async def tokenize(task):
        backend.tasks.append(task)
        return Tokenized([7] * 5, None, 100)

    backend.tokenize = tokenize
    fields = {"system": "Be brief.", "tools": [TOOL], "output_config": {"format": FORMAT}}
    assert sdk.messages.count_tokens(model="m", messages=[HI], **fields).input_tokens == 5
    sdk.messages.create(**ASK, **fields)
    counted, sent = backend.tasks
    assert (counted.generation.prompts, counted.format) == (sent.generation.prompts, sent.format)
