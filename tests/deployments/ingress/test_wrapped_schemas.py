"""A wrapper in place of a schema, through the real routes, service and sandbox."""

from contextlib import ExitStack
from unittest.mock import Mock, patch

import pytest
from anyio.from_thread import start_blocking_portal
from starlette.testclient import TestClient

from deployments.config import Settings
from deployments.ingress import service
from deployments.ingress.application import create_app
from tests.driving import STRING, record

CITY = record(city=STRING)
NAMED = {"name": "place", "schema": CITY}
FUNCTION = {"name": "find", "parameters": CITY}
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 20}


@pytest.fixture(scope="module")
def http():
    with ExitStack() as stack:
        stack.enter_context(patch.object(service, "Metrics"))
        portal = stack.enter_context(start_blocking_portal())
        backend = portal.call(
            service.IngressService, Settings(models=[{"model": "m"}]), {"m": Mock()}
        )
        stack.callback(portal.call, backend.close)
        client = TestClient(create_app(backend, [], 1 << 20))
        client.portal = portal  # one event loop for all requests, as the sandbox's pipes need
        yield client


def places(given):
    """Each route's fields for a schema, and the name that an error gives to that place."""
    flat = {"type": "json_schema", "schema": given}
    nested = {"type": "json_schema", "json_schema": {"name": "n", "schema": given}}
    function = {"name": "f", "parameters": given}
    chat_tools = [{"type": "function", "function": function}]
    return [
        ("chat/completions", CHAT | {"response_format": nested}, "response_format.json_schema"),
        ("chat/completions", CHAT | {"response_format": nested, "stream": True}, "json_schema"),
        ("chat/completions", CHAT | {"structured_outputs": {"json": given}}, "outputs.json"),
        ("chat/completions", CHAT | {"tools": chat_tools}, "tools[0].function.parameters"),
        ("completions", {"prompt": "Hi", "guided_json": given}, "guided_json"),
        ("completions", {"prompt": "Hi", "json_schema": given}, "json_schema"),
        ("responses", {"input": "Hi", "text": {"format": flat | {"name": "n"}}}, "format.schema"),
        ("responses", {"input": "Hi", "tools": [{"type": "function"} | function]}, "parameters"),
        ("messages", CHAT | {"output_config": {"format": flat}}, "format.schema"),
        ("messages", CHAT | {"tools": [{"name": "f", "input_schema": given}]}, "input_schema"),
    ]


@pytest.mark.parametrize(
    ("wrapper", "kind", "pointer"),
    [
        (NAMED, "a response format", "/schema"),
        ({"type": "json_schema", "json_schema": NAMED}, "a response format", "/json_schema/schema"),
        (FUNCTION, "a tool", "/parameters"),
        (
            {"tools": [{"name": "f", "inputSchema": CITY}]},
            "a list of tools",
            "/tools/0/inputSchema",
        ),
        (CHAT | {"guided_json": CITY}, "a request", "/guided_json"),
    ],
)
def test_every_route_names_the_mistake(http, wrapper, kind, pointer):
    for route, body, place in places(wrapper):
        reply = http.post(f"/v1/{route}", json={"model": "m"} | body)
        message = reply.json()["error"]["message"]
        assert reply.status_code == 400 and place in message, (route, message)
        assert f"this is {kind}," in message and f"'#{pointer}'" in message
