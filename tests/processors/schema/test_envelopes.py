import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.common import read_cases
from processors import SchemaError
from processors.schema.source.envelopes import refuse_wrapper, unwrap, wrapper_kind
from tests.driving import STRING, record

CITY = record(city=STRING)
NAMED = {"name": "place", "strict": True, "schema": CITY}
FUNCTION = {"name": "find", "description": "Finds it.", "parameters": CITY}
CHAT_FORMAT = {"type": "json_schema", "json_schema": NAMED}
FLAT_FORMAT = {"type": "json_schema"} | NAMED
CHAT_TOOL = {"type": "function", "function": FUNCTION}
ANTHROPIC_TOOL = {"name": "find", "input_schema": CITY}
MCP_TOOL = {"name": "find", "title": "Find", "inputSchema": CITY}
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
NAMESPACE = {"type": "namespace", "name": "maps", "tools": [{"type": "function"} | FUNCTION]}

WRAPPERS = {  # by their kind, and where the schema is
    "a response format": {
        "/schema": [NAMED, {"schema": CITY}, FLAT_FORMAT, {"type": "json_object", "schema": CITY}],
        "/json_schema/schema": [CHAT_FORMAT, {"json_schema": NAMED}],
        "/format/schema": [{"format": FLAT_FORMAT, "verbosity": "low"}],
    },
    "a tool": {
        "/parameters": [FUNCTION, {"parameters": CITY}, {"type": "function"} | FUNCTION],
        "/function/parameters": [CHAT_TOOL, CHAT_TOOL | {"required": ["city"]}],
        "/input_schema": [ANTHROPIC_TOOL, {"type": "custom"} | ANTHROPIC_TOOL],
        "/inputSchema": [MCP_TOOL],
    },
    "a list of tools": {
        "/1/function/parameters": [[{"type": "web_search"}, CHAT_TOOL]],
        "/tools/0/parameters": [NAMESPACE],
        "/0/tools/0/parameters": [[NAMESPACE]],
        "/tools/0/inputSchema": [{"tools": [MCP_TOOL]}],
        "/result/tools/0/inputSchema": [{"id": 1, "result": {"tools": [MCP_TOOL]}}],
    },
    "a request": {
        "/response_format/json_schema/schema": [
            CHAT | {"response_format": CHAT_FORMAT},
            {"response_format": CHAT_FORMAT},
        ],
        "/text/format/schema": [{"input": "Hi", "text": {"format": FLAT_FORMAT}}],
        "/output_config/format/schema": [CHAT | {"output_config": {"format": FLAT_FORMAT}}],
        "/output_format/schema": [CHAT | {"output_format": FLAT_FORMAT}],
        "/tools/0/input_schema": [CHAT | {"tools": [ANTHROPIC_TOOL], "response_format": None}],
        "/json_schema": [{"prompt": "Hi", "json_schema": CITY}],
        "/guided_json": [{"prompt": "Hi", "guided_json": CITY}],
        "/structured_outputs/json": [CHAT | {"structured_outputs": {"json": CITY}}],
        "/body/functions/0/parameters": [{"url": "/", "body": CHAT | {"functions": [FUNCTION]}}],
    },
}


@pytest.mark.parametrize(
    ("kind", "pointer", "wrapper"),
    [
        (kind, pointer, wrapper)
        for kind, places in WRAPPERS.items()
        for pointer, wrappers in places.items()
        for wrapper in wrappers
    ],
)
def test_a_wrapper_is_refused_by_name_and_its_schema_is_found(kind, pointer, wrapper):
    with pytest.raises(SchemaError) as refusal:
        refuse_wrapper(json.dumps(wrapper), "owner")
    assert (refusal.value.code, refusal.value.tool) == ("invalid_schema", "owner")
    assert f"this is {kind}," in refusal.value.detail and f"'#{pointer}'" in refusal.value.detail
    assert [(each.pointer, each.schema) for each in unwrap(wrapper)] == [(pointer, CITY)]


@pytest.mark.parametrize("wrapper", [CHAT, {"type": "json_object"}, {"type": "function"}])
def test_a_wrapper_with_no_schema_points_at_none(wrapper):
    with pytest.raises(SchemaError, match=r"where a JSON Schema belongs$"):
        refuse_wrapper(json.dumps(wrapper))


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {},
        CITY | {"name": "place", "schema": {"version": 2}},
        {"$ref": "#/parameters", "name": "find", "parameters": CITY},
        {"type": ["object", "null"], "tools": []},
        record(name=STRING, schema=CITY, parameters=CITY, messages=STRING),
        {"name": STRING, "parameters": CITY, "schema": CITY},
        {"name": "place", "format": "email"},
        {"result": {"schema": CITY}},
    ],
)
def test_a_schema_that_only_looks_like_a_wrapper_is_none(schema):
    assert wrapper_kind(schema) is None


@pytest.mark.parametrize("name", ["real-schemas.jsonl.xz", "json-schema-test-suite.jsonl.xz"])
def test_no_public_schema_is_taken_for_a_wrapper(public_data, name):
    cases = read_cases(public_data(name))
    assert [case["id"] for case in cases if wrapper_kind(case["schema"])] == []


WORDS = st.sampled_from(
    [
        *("name", "type", "schema", "json_schema", "json_object", "format", "text", "function"),
        *("parameters", "tools", "messages", "response_format", "output_config", "body"),
        *("structured_outputs", "json", "custom", "outputSchema"),
    ]
)
JUMBLES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300)
@given(st.dictionaries(WORDS, JUMBLES, max_size=3))
def test_any_jumble_of_a_wrappers_words_is_read_or_refused(value):
    for wrapped in unwrap(value):
        if wrapped.schema is not None and not wrapped.is_implied:
            target = value
            for step in wrapped.pointer.split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step]
            assert target is wrapped.schema


@pytest.mark.parametrize("text", ["{", "[" * 100_000, '{"body":' * 900 + "0" + "}" * 900], ids=len)
def test_a_text_that_cannot_be_read_is_left_to_the_compiler(text):
    assert refuse_wrapper(text) is None
