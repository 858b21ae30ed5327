"""Which of a request's texts `x-verbatim` values may be copied from, in each dialect."""

import pytest

from deployments.ingress.sources import with_sources
from deployments.protocol.errors import ApiError

SCHEMA = {"type": "string", "x-verbatim": True}
TWO_PARTS = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
USE = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "found"}
BODIES = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "user", "content": TWO_PARTS},
            {"role": "assistant", "content": "said"},
            {"role": "tool", "tool_call_id": "c", "content": "found"},
        ],
        "json_schema": SCHEMA,
    },
    "/v1/responses": {
        "instructions": "Copy.",
        "input": [
            {"role": "user", "content": TWO_PARTS},
            {"role": "assistant", "content": "said"},
            {"type": "function_call_output", "call_id": "c", "output": "found"},
        ],
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
    "/v1/messages": {
        "system": "Copy.",
        "max_tokens": 9,
        "messages": [
            {"role": "user", "content": TWO_PARTS},
            {"role": "assistant", "content": [{"type": "text", "text": "said"}, USE]},
            {"role": "user", "content": [RESULT]},
        ],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
}


def sources(task, indices=None):
    return [(p.message, p.part, p.text) for p in with_sources(task, indices).source_parts(0)]


@pytest.mark.parametrize("route", BODIES)
def test_each_text_has_the_place_at_which_the_client_sent_it(http, backend, route):
    assert http.post(route, json=BODIES[route]).is_success
    (task,) = backend.tasks
    assert sources(task) == [(0, 0, "one"), (0, 1, "two"), (2, 0, "found")]
    assert sources(task, [2, 1]) == [(1, 0, "said"), (2, 0, "found")]
    with pytest.raises(ApiError, match="no message with text at the index 3"):
        sources(task, [0, 3])


def test_a_text_of_the_previous_response_has_no_message(http, backend):
    first = http.post("/v1/responses", json={"input": "earlier"}).json()
    body = BODIES["/v1/responses"] | {"input": "now", "previous_response_id": first["id"]}
    http.post("/v1/responses", json=body)
    assert sources(backend.tasks[-1]) == [(None, 0, "earlier"), (0, 0, "now")]
