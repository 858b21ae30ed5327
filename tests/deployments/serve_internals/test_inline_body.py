"""A body's way from the proxy's middleware, through Serve's own classes, to the application."""

import asyncio
import pickle
from unittest.mock import patch

import pytest
from ray.serve._private.common import StreamingHTTPRequest
from ray.serve._private.http_util import ASGIReceiveProxy
from ray.serve._private.proxy_request_response import ASGIProxyRequest
from starlette.requests import Request

from deployments.serve_internals.inline_body import (
    MAX_INLINE_BODY_BYTES,
    InlineBodyMiddleware,
    accept_inline_bodies,
)

GONE = {"type": "http.disconnect"}


def chunk(body, more=False):
    return {"type": "http.request", "body": body, "more_body": more}


def through_the_proxy(headers, messages):
    """What Serve would send to the ingress, and the messages that it could still be asked for."""
    sent, left = [], []

    async def receive():
        return messages.pop(0)

    async def proxy(scope, receive, send):
        sent.append(ASGIProxyRequest(scope, receive, send).serialized_replica_arg("proxy"))
        while GONE not in left:
            left.append(await receive())

    asyncio.run(InlineBodyMiddleware(proxy)({"type": "http", "headers": headers}, receive, None))
    return [pickle.loads(each) for each in sent], left


@pytest.fixture
def get_actor(monkeypatch):
    name = "receive_asgi_messages"
    monkeypatch.setattr(StreamingHTTPRequest, name, vars(StreamingHTTPRequest)[name])
    accept_inline_bodies()
    with patch("ray.get_actor") as get_actor:
        yield get_actor


def test_the_ingress_reads_a_body_without_calling_the_proxy(get_actor):
    messages = [chunk(b"ab", more=True), chunk(b"c"), GONE]
    (request,), left = through_the_proxy([(b"content-length", b"3")], messages)

    async def read():
        receive = ASGIReceiveProxy(request.asgi_scope, None, request.receive_asgi_messages)
        fetching = asyncio.create_task(receive.fetch_until_disconnect())
        return await Request(request.asgi_scope, receive).body(), fetching.cancel()

    assert asyncio.run(read()) == (b"abc", True) and not get_actor.called
    assert left == [chunk(b"abc"), GONE]  # for an application that is not ours


@pytest.mark.parametrize(
    "headers", [[], [(b"content-length", b"%d" % (MAX_INLINE_BODY_BYTES + 1))]]
)
def test_a_body_that_may_be_large_goes_serves_own_way(get_actor, headers):
    messages = [chunk(b"ab", more=True), chunk(b"c"), GONE]
    (request,), left = through_the_proxy(headers, list(messages))
    assert request.receive_asgi_messages == get_actor().receive_asgi_messages.remote
    assert left == messages


def test_a_client_that_leaves_halfway_is_not_passed_on():
    assert through_the_proxy([(b"content-length", b"3")], [chunk(b"a", True), GONE]) == ([], [])
