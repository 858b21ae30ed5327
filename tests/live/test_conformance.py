"""Replies against OpenAI's API description and our own, and schemathesis against ours."""

import json
import lzma
from itertools import product

import jsonschema
import pytest
import schemathesis
from hypothesis import given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from deployments.ingress.dialects.registry import DIALECTS
from tests.driving import BOOLEAN, record
from tests.live.asking import DUMMY, events_of, shaped, tool, user

FLAG = record(ok=BOOLEAN)
CALLS = {"tool_choice": "required", "parallel_tool_calls": False}
BUDGETS = ("n_predict", "max_output_tokens", "max_tokens")
CHAT = ("CreateChatCompletionResponse", "CreateChatCompletionStreamResponse")
TEXT = ("CreateCompletionResponse",) * 2
RESPONSE = ("Response", "ResponseStreamEvent")
REQUESTS = [
    (
        0,
        CHAT,
        {"messages": user("Hi"), "max_tokens": 4, "logprobs": True, "top_logprobs": 2, "n": 2},
    ),
    (
        0,
        CHAT,
        {"messages": user("Hi"), "tools": [tool("f", FLAG)], "reasoning_effort": "minimal"} | CALLS,
    ),
    (1, TEXT, {"prompt": "Hi", "logprobs": 1} | shaped(FLAG)),
    (2, RESPONSE, {"input": "Hi", "max_output_tokens": 4, "top_logprobs": 1}),
    (
        2,
        RESPONSE,
        {
            "input": "Hi",
            "reasoning": {"effort": "minimal"},
            "text": {"format": {"type": "json_schema", "name": "out", "schema": FLAG}},
        },
    ),
    (
        2,
        RESPONSE,
        {"input": "Hi", "tools": [{"type": "function", "name": "f", "parameters": FLAG}]} | CALLS,
    ),
]


def with_nulls(node):
    """OpenAI's description mixes in OpenAPI 3.0's `nullable`."""
    if isinstance(node, list):
        return [with_nulls(each) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: with_nulls(value) for key, value in node.items()}
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node


def validate(value, document, name):
    jsonschema.Draft202012Validator(
        {"$ref": f"#/components/schemas/{name}", "components": document["components"]}
    ).validate(value)


@pytest.fixture(scope="module")
def openai_document(public_data):
    return with_nulls(
        json.loads(lzma.decompress(public_data("openai-openapi.json.xz").read_bytes()))
    )


def replies(http, dialect, body):
    whole, stream = (
        http.post(dialect.path, json=body | {"model": DUMMY, "stream": each})
        for each in (False, True)
    )
    assert whole.status_code == 200, whole.text
    return whole.json(), [event for event in events_of(stream) if event != "[DONE]"]


@pytest.mark.parametrize(("dialect", "names", "body"), REQUESTS)
def test_replies_fit_openais_description(http, openai_document, dialect, names, body):
    whole, events = replies(http, DIALECTS[dialect], body)
    validate(whole, openai_document, names[0])
    for event in events:
        if names is TEXT:  # it forgets that a stream's reason is null until the end
            event["choices"][0]["finish_reason"] = event["choices"][0]["finish_reason"] or "stop"
        validate(event, openai_document, names[1])


def test_models_and_errors_fit_openais_description(http, openai_document):
    validate(http.get("/v1/models").json(), openai_document, "ListModelsResponse")
    validate(http.get("/v1/models/nope").json(), openai_document, "ErrorResponse")


@pytest.mark.parametrize(("dialect", "names", "body"), REQUESTS)
def test_replies_fit_our_description(http, dialect, names, body):
    document, dialect = http.get("/openapi.json").json(), DIALECTS[dialect]
    whole, events = replies(http, dialect, body)
    validate(whole, document, dialect.reply.__name__)
    for event in events:
        validate(event, document, dialect.event.__name__)
    assert "422" not in document["paths"][dialect.path]["post"]["responses"]


@pytest.mark.parametrize(
    ("path", "mode"),
    [
        *product((d.path for d in DIALECTS), GenerationMode),
        ("/v1/models/{id}", GenerationMode.POSITIVE),
    ],
)
def test_schemathesis_finds_no_500_and_no_undocumented_reply(server, http, path, mode):
    """The description is narrowed to our model and small budgets, so that requests get through."""
    document = http.get("/openapi.json").json()
    for dialect in DIALECTS:
        request = document["components"]["schemas"][dialect.request.__name__]
        request["properties"]["model"] = {"const": DUMMY}
        if budget := next((name for name in BUDGETS if name in request["properties"]), None):
            request["properties"][budget] = {"type": "integer", "minimum": 1, "maximum": 8}
            request["required"] = sorted({*request["required"], budget})
        else:  # A decision has no budget. Its work grows with its questions.
            request["properties"]["questions"]["maxProperties"] = 2
    (operation,) = (
        each.ok()
        for each in schemathesis.openapi.from_dict(document).include(path=path).get_all_operations()
    )
    conformance = [
        not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]

    @settings(max_examples=25)
    @given(operation.as_strategy(generation_mode=mode))
    def run(case):
        response = case.call(base_url=server.url, timeout=120)
        case.validate_response(response, checks=conformance)
        assert "internal_error" not in response.text

    run()
