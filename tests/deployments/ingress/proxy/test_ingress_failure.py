"""A reply that Serve's proxy leaves unfinished, as it does when an ingress replica dies."""

import pydoc

import pytest
from ray.serve._private.http_util import _apply_middlewares
from starlette.testclient import TestClient

from deployments.ingress.application import create_app
from deployments.ingress.dialects.registry import DIALECTS
from deployments.ingress.proxy.ingress_failure import INGRESS_LOST
from deployments.local import SERVE_TUNING
from tests.live.asking import events_of, user

BODIES = {
    "/v1/chat/completions": {"messages": user("Hi")},
    "/v1/completions": {"prompt": "Hi"},
    "/v1/responses": {"input": "Hi", "store": False},
    "/v1/messages": {"messages": user("Hi"), "max_tokens": 9},
    "/v1/systemone": {"state": "Hi", "questions": {"polite": {"type": "noul"}}},
}


def client_of(backend, passed):
    """Of the ingress's messages, only the first so many get through."""
    ingress = create_app(backend, [], 1 << 20)

    async def proxy(scope, receive, send):
        messages = []

        async def keep(message):
            messages.append(message)

        await ingress(scope, receive, keep)
        for message in messages[:passed]:
            await send(message)

    middlewares = pydoc.locate(SERVE_TUNING["RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"])()
    return TestClient(_apply_middlewares(proxy, middlewares))


@pytest.mark.parametrize("path", [dialect.path for dialect in DIALECTS])
def test_no_reply_becomes_a_503_in_the_dialects_shape(backend, path):
    reply = client_of(backend, 0).post(path, json=BODIES[path])
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert reply.headers["x-request-id"]
    assert reply.json()["error"]["code"] == "replica_lost"
    assert (reply.json().get("type") == "error") == (path == "/v1/messages")


@pytest.mark.parametrize("path", [dialect.path for dialect in DIALECTS if dialect.event])
def test_a_cut_stream_ends_with_the_event_that_the_ingress_would_send(backend, path):
    body = BODIES[path] | {"stream": True}
    cut = client_of(backend, 2).post(path, json=body)
    backend.events[-1] = INGRESS_LOST
    failed = client_of(backend, None).post(path, json=body)
    assert events_of(cut)[-1]["error"]["code"] == "replica_lost"
    assert cut.text.split("\n\n")[-2] in failed.text.split("\n\n")


@pytest.mark.parametrize("stream", [False, True])
def test_a_whole_reply_is_left_alone(backend, stream):
    path = "/v1/completions"
    reply = client_of(backend, None).post(path, json=BODIES[path] | {"stream": stream})
    assert reply.is_success and "hello" in reply.text and "error" not in reply.text
