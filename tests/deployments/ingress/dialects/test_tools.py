"""How chat and Responses spell tools, and what the replica is asked for."""

import json

import jsonschema_rs
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deployments.ingress.dialects.common.tools import CustomInput
from deployments.protocol.events import Arguments, CallStart, Finish

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
USER = [{"role": "user", "content": "Hi"}]
TEXT = 'say "é😀"\n\\n'
LARK = 'start: "a"'


def function(name, **more):
    return {"type": "function", "name": name, **more}


def wrapped(tool):
    """As chat spells it."""
    members = {key: value for key, value in tool.items() if key != "type"}
    return {"type": tool["type"], tool["type"]: members}


def post(http, path, **fields):
    return http.post(path, json={"messages" if path == CHAT else "input": USER} | fields)


def task_of(http, backend, path, **fields):
    reply = post(http, path, **fields)
    assert reply.status_code == 200, reply.text
    return backend.tasks[-1]


def shown(task):
    return [tool["function"]["name"] for tool in task.generation.prompts.tools]


def callable_in(task):
    return [tool.name for tool in task.tools if tool.is_callable]


def custom(path, syntax, definition):
    grammar = {"syntax": syntax, "definition": definition}
    format = {"type": "grammar"} | ({"grammar": grammar} if path == CHAT else grammar)
    tool = {"type": "custom", "name": "edit", "format": format}
    return wrapped(tool) if path == CHAT else tool


@pytest.fixture
def sdk(http, backend):
    letters = json.dumps({"input": TEXT})
    pieces = [Arguments(0, letter) for letter in letters]
    backend.events = [CallStart(0, "c", "edit"), *pieces, Finish(0, "stop", 9)]
    return openai.OpenAI(base_url="http://testserver/v1", api_key="-", http_client=http)


@given(st.text(), st.booleans(), st.sampled_from([None, 2]), st.integers(1, 9))
def test_a_custom_input_is_read_whatever_its_spelling_and_pieces(text, is_ascii, indent, size):
    arguments = json.dumps({"input": text}, ensure_ascii=is_ascii, indent=indent)
    reader = CustomInput()
    read = [reader.read(arguments[at : at + size]) for at in range(0, len(arguments), size)]
    assert b"".join(piece.encode() for piece in read) == text.encode()


def test_a_custom_call_in_chat_is_text_whole_streamed_and_in_history(sdk, backend):
    asked = {"model": "m", "tools": [{"type": "custom", "custom": {"name": "edit"}}]}
    reply = sdk.chat.completions.create(messages=USER, **asked).choices[0].message
    (call,) = reply.tool_calls
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "edit", TEXT)
    chunks = sdk.chat.completions.create(messages=[*USER, reply], stream=True, **asked)
    pieces = [c.to_dict() for chunk in chunks for c in chunk.choices[0].delta.tool_calls or ()]
    assert "".join(piece["custom"]["input"] for piece in pieces) == TEXT
    (past,) = backend.tasks[-1].generation.prompts.messages[1]["tool_calls"]
    assert json.loads(past["function"]["arguments"]) == {"input": TEXT}


def test_a_custom_call_in_a_response_is_text_whole_and_streamed(sdk):
    asked = {"model": "m", "input": "Hi", "tools": [{"type": "custom", "name": "edit"}]}
    events = list(sdk.responses.create(stream=True, **asked))
    deltas = [e.delta for e in events if e.type == "response.custom_tool_call_input.delta"]
    (done,) = [e.input for e in events if e.type == "response.custom_tool_call_input.done"]
    assert "".join(deltas) == done == TEXT
    for response in (events[-1].response, sdk.responses.create(**asked)):
        assert [(item.type, item.input) for item in response.output] == [("custom_tool_call", TEXT)]


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
def test_a_custom_tools_format_holds_its_whole_input(http, backend, path):
    (tool,) = task_of(http, backend, path, tools=[custom(path, "regex", r"a|[)]\)")]).tools
    validator = jsonschema_rs.validator_for(json.loads(tool.parameters))
    inputs = ["a", "))", "ab", "b))"]
    assert [text for text in inputs if validator.is_valid({"input": text})] == inputs[:2]
    error = post(http, path, tools=[custom(path, "regex", "a)|(b")]).json()["error"]
    assert error["code"] == "invalid_schema" and error["param"].endswith(".format")
    task = task_of(http, backend, path, tools=[custom(path, "lark", LARK)])
    assert task.tools[0].grammar == LARK
    parameters = task.generation.prompts.tools[0]["function"]["parameters"]
    assert LARK in parameters["properties"]["input"]["description"]


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_leaves_the_prompt_as_it_was(http, backend, path, mode):
    names = ["a", "mcp.files:read/" + "x" * 200, "c"]

    def spelt(names):
        return [wrapped(function(name)) if path == CHAT else function(name) for name in names]

    def choice(names):
        allowed = {"mode": mode, "tools": spelt(names)}
        return {"type": "allowed_tools"} | ({"allowed_tools": allowed} if path == CHAT else allowed)

    task = task_of(http, backend, path, tools=spelt(names), tool_choice=choice(names[1:]))
    chat = task.generation.prompts
    assert (shown(task), callable_in(task)) == (names, names[1:])
    assert (chat.tool_choice, chat.parallel_calls) == (mode, True)
    error = post(http, path, tools=spelt(names), tool_choice=choice(["d"])).json()["error"]
    assert (error["param"], '"d"' in error["message"]) == ("tool_choice", True)


def test_namespaces_keep_tools_of_one_name_apart(http, backend):
    groups = [
        {"type": "namespace", "name": name, "description": "Ours.", "tools": [function("read")]}
        for name in ("files", "mail")
    ]
    backend.events = [CallStart(0, "c", "mail__read"), Arguments(0, "{}"), Finish(0, "stop", 1)]
    for choice in (
        function("read", namespace="mail"),
        {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "mail"}]},
    ):
        reply = post(http, RESPONSES, tools=[function("read"), *groups], tool_choice=choice).json()
        assert shown(backend.tasks[-1]) == ["read", "files__read", "mail__read"]
        assert callable_in(backend.tasks[-1]) == ["mail__read"]
        assert (reply["output"][0]["namespace"], reply["output"][0]["name"]) == ("mail", "read")
    error = post(http, RESPONSES, tools=[function("mail__read"), groups[1]]).json()["error"]
    assert error["param"] == "tools[1].tools[0].name"


def test_a_search_that_the_client_runs_brings_deferred_tools_in(http, backend):
    search = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
    rare = function("rare", defer_loading=True)
    backend.events = [CallStart(0, "c", "tool_search"), Arguments(0, '{"q": 1}')]
    backend.events.append(Finish(0, "stop", 1))
    first = post(http, RESPONSES, tools=[search, rare]).json()
    assert shown(backend.tasks[-1]) == ["tool_search"]
    (call,) = first["output"]
    assert (call["type"], call["arguments"]) == ("tool_search_call", {"q": 1})
    found = [
        {"type": "tool_search_output", "call_id": "c", "tools": [rare]},
        {"type": "additional_tools", "role": "developer", "tools": [function("more")]},
    ]
    asked = {"tools": [search, rare], "input": found, "previous_response_id": first["id"]}
    task = task_of(http, backend, RESPONSES, **asked)
    assert callable_in(task) == ["tool_search", "rare", "more"]
    assert "rare" in task.generation.prompts.messages[-1]["content"]
    assert shown(task_of(http, backend, RESPONSES, tools=[{"type": "tool_search"}, rare])) == [
        "rare"
    ]


def test_web_search_beside_other_tools_is_left_out_and_named(http, backend):
    tools = [function("f"), {"type": "web_search", "external_web_access": False}]
    reply = post(http, RESPONSES, tools=tools, stream=True)
    assert (reply.headers["x-ignored-fields"], shown(backend.tasks[0])) == ("tools[1]", ["f"])
