import json
import logging

import openai
import pytest

from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Finish, Reasoning, Text

MESSAGES = [{"role": "user", "content": "Hi"}]
EVERYTHING = [
    Reasoning(0, "hm"),
    Text(0, "Let me\u2028see."),
    *(CallStart(0, "c1", "f"), Arguments(0, '{"a"'), Arguments(0, ": 1}")),
    *(CallStart(0, "c2", "g"), Arguments(0, "{}")),
    Finish(0, "stop", 9, reasoning_tokens=2),
]


@pytest.fixture
def sdk(http):
    return openai.OpenAI(
        base_url="http://testserver/v1", api_key="-", http_client=http, max_retries=0
    )


def test_a_chat_stream_adds_up_to_the_whole_reply(sdk, backend):
    backend.events = EVERYTHING
    whole = sdk.chat.completions.create(model="m", messages=MESSAGES).choices[0]
    with sdk.chat.completions.stream(model="m", messages=MESSAGES) as stream:
        streamed = stream.get_final_completion().choices[0]
    for choice in (whole, streamed):
        calls = [(c.id, c.function.name, c.function.arguments) for c in choice.message.tool_calls]
        assert calls == [("c1", "f", '{"a": 1}'), ("c2", "g", "{}")]
        assert (choice.message.content, choice.message.reasoning) == ("Let me\u2028see.", "hm")
        assert choice.finish_reason == "tool_calls"


def test_a_response_stream_adds_up_to_the_whole_reply(sdk, backend):
    backend.events = EVERYTHING
    with sdk.responses.stream(model="m", input="Hi") as stream:
        numbers = [event.sequence_number for event in stream]
        streamed = stream.get_final_response()
    assert numbers == list(range(len(numbers)))
    for response in (sdk.responses.create(model="m", input="Hi"), streamed):
        assert [item.type for item in response.output] == [
            "reasoning",
            "message",
            *["function_call"] * 2,
        ]
        assert (response.output_text, response.output[2].arguments) == (
            "Let me\u2028see.",
            '{"a": 1}',
        )
        assert response.usage.output_tokens_details.reasoning_tokens == 2


@pytest.mark.parametrize(
    ("path", "body"), [("chat/completions", {"messages": MESSAGES}), ("responses", {"input": "Hi"})]
)
def test_a_failure_has_its_status_before_the_first_token_and_is_an_event_after(
    http, backend, path, body
):
    lost = ApiError("replica_lost", "Lost.")
    backend.events = [lost]
    reply = http.post(f"/v1/{path}", json=body | {"model": "m", "stream": True})
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    backend.events = [CallStart(0, "c", "f"), Arguments(0, "{}"), lost]
    reply = http.post(f"/v1/{path}", json=body | {"model": "m", "stream": True})
    events = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]
    if path == "responses":
        last = events.pop()
        assert (last["type"], last["response"]["status"]) == ("response.failed", "failed")
        assert (last["response"]["error"]["message"], last["response"]["output"]) == ("Lost.", [])
    assert events[-1]["error"]["code"] == "replica_lost"
    assert (
        ".done" not in reply.text
        and "[DONE]" not in reply.text
        and '"finish_reason":"' not in reply.text
    )
    assert backend.outcomes == ["replica_lost"] * 2


def test_a_bug_is_a_500_whose_log_line_quotes_no_prompt(http, backend, caplog):
    backend.events = [KeyError("a private prompt")]
    logger = logging.getLogger("ray.serve")
    logger.addHandler(caplog.handler)
    reply = http.post("/v1/completions", json={"model": "m", "prompt": "Hi"})
    logger.removeHandler(caplog.handler)
    assert (reply.status_code, reply.json()["error"]["type"]) == (500, "server_error")
    assert "KeyError" in caplog.text and "private" not in caplog.text + reply.text
