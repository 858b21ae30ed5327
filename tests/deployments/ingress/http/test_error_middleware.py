"""Each of our own faults is a 500 that is counted, and logged without clients' text."""

import logging
from unittest.mock import AsyncMock, patch

import pytest
from ray.exceptions import RayTaskError
from starlette.testclient import TestClient

from deployments.ingress.application import create_app
from deployments.protocol.errors import ApiError
from deployments.support.tracebacks import describe

SECRET = "PRIVATE"
CHAT = {"messages": [{"role": "user", "content": SECRET}], "max_tokens": 5}
REQUESTS = [
    ("POST", "/v1/chat/completions", CHAT),
    ("POST", "/v1/messages", CHAT),
    ("POST", "/v1/messages/count_tokens", CHAT),
    ("POST", "/tokenize", CHAT),
    ("POST", "/detokenize", {"tokens": [1]}),
    ("POST", "/playground/check", {"model": "m", "schema": {}}),
    ("GET", "/v1/models", None),
    ("GET", "/v1/responses/{response_id}", None),
    ("GET", "/health/ready", None),
]


@pytest.mark.parametrize("fault", [KeyError(SECRET), ApiError("internal_error", SECRET)])
@pytest.mark.parametrize(("method", "route", "body"), REQUESTS)
def test_a_fault_on_any_route(backend, method, route, body, fault):
    broken, backend.events = AsyncMock(side_effect=fault), [fault]
    for name in ("tokenize", "detokenize", "check_format", "card", "check_ready"):
        setattr(backend, name, broken)
    with (
        patch.object(backend, "count") as count,
        patch.object(logging.getLogger("ray.serve"), "error") as log,
    ):
        http = TestClient(create_app(backend, [], 1000, playground=True, ask_store=broken))
        reply = http.request(method, route.format(response_id=SECRET), json=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (500, "internal_error")
    assert [call.args[::2] for call in count.call_args_list] == [(route, "internal_error")]
    (line,) = (call.args[0] % call.args[1:] for call in log.call_args_list)
    assert type(fault).__name__ in line and 'File "' in line and SECRET not in line + reply.text


def test_causes_and_other_processes_are_described_by_their_frames_alone():
    remote = f'Traceback:\n  File "/app/model.py", line 7, in generate\nKeyError: {SECRET}'
    failure = ExceptionGroup(SECRET, [RayTaskError("generate", remote, KeyError(SECRET))])
    failure.__cause__ = ValueError(SECRET)
    assert describe(failure).splitlines() == [
        *("ExceptionGroup", "ValueError", "RayTaskError"),
        '  File "/app/model.py", line 7, in generate',
    ]
