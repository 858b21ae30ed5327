"""Each value of some rich requests, replaced by one that does not belong there."""

import json
from copy import deepcopy

import pytest

FUNCTION = {"type": "function", "name": "f", "parameters": {"type": "object"}}
REGEX = {"syntax": "regex", "definition": "a"}
CUSTOM = {"type": "custom", "name": "c", "format": {"type": "grammar", **REGEX}}
NAMED = {"type": "custom", "custom": {"name": "c"}}
REQUESTS = {
    "/v1/responses": {
        "input": [
            {"type": "reasoning", "content": [{"text": "hm"}], "summary": []},
            {"type": "custom_tool_call", "call_id": "1", "name": "c", "input": "a"},
            {"type": "tool_search_call", "call_id": "2", "arguments": {"q": 1}},
            {"type": "tool_search_output", "call_id": "2", "tools": [FUNCTION]},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [CUSTOM]}, {"type": "web_search"}],
        "tool_choice": {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "n"}]},
    },
    "/v1/chat/completions": {
        "messages": [
            {"role": "assistant", "tool_calls": [{"id": "1", "custom": {"name": "c", "input": ""}}]}
        ],
        "tools": [
            NAMED | {"custom": {"name": "c", "format": {"type": "grammar", "grammar": REGEX}}}
        ],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [NAMED]},
        },
    },
}
STRANGERS = [None, 1, "\ud800", [], [None], {}, {"\ud800": 1}, {"type": ["function"]}]


def mutations(value):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for step, member in members:
        deeper = mutations(member) if isinstance(member, dict | list) else ()
        for other in (*STRANGERS, *deeper):
            changed = deepcopy(value)
            changed[step] = other
            yield changed


@pytest.mark.parametrize("path", REQUESTS)
def test_no_misplaced_value_is_a_server_error(http, path):
    assert http.post(path, json=REQUESTS[path]).status_code == 200
    with http:
        for request in map(json.dumps, mutations(REQUESTS[path])):
            assert http.post(path, content=request).status_code in (200, 400), request
