"""`strictserve verify` against servers that break the promise. tests/live has one that keeps it."""

import json
import sys
from functools import partial

import httpx
import pytest

from deployments.cli import main, verify_requests


def reply_of(text):
    call = {"function": {"name": "add_person", "arguments": text}}
    message = {"content": text, "tool_calls": [call]}
    choice = {"message": message, "delta": message, "json_report": {"forced_tokens": 1}}
    return {"choices": [choice], "usage": {"completion_tokens": 5}}


@pytest.fixture
def verify(monkeypatch, capsys):
    def run(answer):
        client = partial(httpx.AsyncClient, transport=httpx.MockTransport(answer))
        monkeypatch.setattr(httpx, "AsyncClient", client)
        monkeypatch.setattr(sys, "argv", ["strictserve", "verify", "--seconds", "1"])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    return run


def serving(reply):
    models = httpx.Response(200, json={"data": [{"id": "m"}]})
    return lambda request: models if request.method == "GET" else reply(json.loads(request.content))


def test_each_check_is_judged_on_its_own(verify):
    def always_a_person(body):
        reply = reply_of('{"name": "Ann", "age": 31}')
        stream = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return httpx.Response(200, text=stream if body.get("stream") else json.dumps(reply))

    status, output = verify(serving(always_a_person))
    verdicts = [line.split()[0] for line in output.splitlines()[1:-1]]
    assert status == 1 and verdicts == ["ok", "FAILED", "ok", "ok", "FAILED", "FAILED"]
    assert "'ticket' is a required property" in output


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [(503, "no replica", "the status was 503"), (200, "<html>", "not in OpenAI's shape")],
)
def test_a_bad_reply_fails_with_its_cause(verify, status, body, cause):
    code, output = verify(serving(lambda _: httpx.Response(status, text=body)))
    assert code == 1 and output.count("FAILED") == 7 and output.count(cause) == 6


def test_a_server_that_cannot_be_asked_is_named(verify):
    def refuse(request):
        raise httpx.ConnectError("refused")

    assert verify(refuse) == (
        2,
        "strictserve: cannot list the models at http://127.0.0.1:8000/v1: refused\n",
    )


def test_the_first_key_is_sent_and_a_missing_one_is_named(verify, monkeypatch):
    sent = []

    def refuse(request):
        sent.append(request.headers["authorization"])
        return httpx.Response(401)

    monkeypatch.setenv("STRICTSERVE_API_KEYS", "one, two")
    status, output = verify(refuse)
    assert status == 2 and "STRICTSERVE_API_KEYS" in output and sent == ["Bearer one"]


@pytest.mark.parametrize("text", ['{"a": 1, "a": 2}', '{"a": NaN}', '{"a": 0.30000000000000001}'])
def test_the_judge_is_strict(text):
    schema = {"properties": {"a": {"not": {"exclusiveMinimum": 0.3, "exclusiveMaximum": 1}}}}
    verify_requests.validate_document('{"a": 0.3}', schema)
    with pytest.raises(verify_requests.ProbeError):
        verify_requests.validate_document(text, schema)


def test_keys_are_read_by_the_servers_rules(verify, monkeypatch):
    monkeypatch.setenv("STRICTSERVE_API_KEYS", "one # search team")
    status, output = verify(lambda _: httpx.Response(401))
    assert status == 2 and "a comment needs a line of its own" in output
