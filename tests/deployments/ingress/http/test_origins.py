"""What a loopback server with no keys does with requests that a web page may have sent."""

import json

import pytest
from starlette.testclient import TestClient

from deployments.ingress.application import create_app

CHAT = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5})
FOREIGN = [
    {"origin": "https://example.org"},
    {"origin": "null"},
    {"origin": "http://127.0.0.1:3000"},
    {"host": "example.org:8000"},
    {"host": "example.org:8000", "origin": "http://example.org:8000"},
    {"host": "localhost.example.org"},
    {"host": "127.0.0.1.example.org"},
    {"host": "[::1"},
]


@pytest.fixture
def http(backend, ask_store):
    app = create_app(backend, [], 1000, playground=True, ask_store=ask_store, local_only=True)
    return TestClient(app, "http://127.0.0.1:8000", headers={"content-type": "text/plain"})


@pytest.mark.parametrize("headers", FOREIGN, ids=str)
def test_a_foreign_origin_or_host_gets_a_403_that_names_the_remedies(http, backend, headers):
    stored = "/v1/responses/" + http.post("/v1/responses", json={"input": "Hi"}).json()["id"]
    for reply in (
        http.post("/v1/chat/completions", content=CHAT, headers=headers),
        http.get(stored, headers=headers),
        http.delete(stored, headers=headers),
    ):
        error = reply.json()["error"]
        assert (reply.status_code, error["code"]) == (403, "foreign_origin")
        assert "STRICTSERVE_API_KEYS" in error["message"] and "allow_anonymous" in error["message"]
    refused = http.post("/v1/messages", content=CHAT, headers=headers)
    assert refused.json()["error"]["type"] == "permission_error"
    assert len(backend.tasks) == 1 and http.get("/health", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "host", ["127.0.0.1:8000", "localhost:9000", "[::1]:9000", "llm.localhost", "0.0.0.0:8000"]
)
def test_programs_and_the_playground_work_directly_and_through_a_tunnel(http, host):
    assert http.get("/playground", headers={"host": host}).status_code == 200
    for headers in ({"host": host}, {"host": host, "origin": f"http://{host}"}):
        assert http.post("/v1/chat/completions", content=CHAT, headers=headers).status_code == 200
