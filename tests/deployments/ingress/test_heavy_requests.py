"""The ingress's work on one request is bounded, is not repeated, and leaves room for others."""

import asyncio
import json
import threading
from unittest.mock import AsyncMock, patch

import httpx
import pytest

from deployments.ingress import final_check, offload
from deployments.ingress.application import create_app
from deployments.ingress.dialects.chat.request import ChatRequest
from deployments.ingress.dialects.common import completion_writer, formats
from deployments.ingress.dialects.responses.tools import ToolReference
from deployments.ingress.http import request_body, request_handler
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Finish, Logprob, Text, Transcript
from deployments.protocol.requests import GenerateRequest
from deployments.protocol.tenant import Tenant
from deployments.tenancy.request_context import REQUEST_CONTEXT, RequestContext

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}
LARGE_CHAT = CHAT | {"user": "x" * offload.LARGE_BYTES}


def parsed(fields, encoding="utf-8"):
    return request_body.parse(json.dumps(CHAT | fields).encode(encoding), ChatRequest).request


def spying(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_objects_and_arrays_are_limited_and_brackets_in_text_are_not(encoding):
    text = '\\"[{' * request_body.MAX_CONTAINERS + "\\"
    assert parsed({"user": text}, encoding).user == text
    with pytest.raises(ApiError, match="250000 objects and arrays") as refusal:
        parsed({"user": text, "prediction": {"a": [[]] * request_body.MAX_CONTAINERS}}, encoding)
    assert refusal.value.status == 413


def test_a_deep_fault_is_found_without_encoding_the_body_at_each_level():
    deep = json.loads("[" * 20 + "0, NaN" + "]" * 20)
    data = json.dumps(CHAT | {"prediction": {"a": deep}}).encode()
    with spying(json, "dumps") as dumps, pytest.raises(ApiError) as refusal:
        request_body.parse(data, ChatRequest)
    assert refusal.value.param == "prediction.a" + "[0]" * 19 + "[1]"
    assert dumps.call_count == 2  # the body, and the value for the message


def test_validation_stops_at_a_documents_first_fault():
    with spying(request_body, "first_error") as first_error, pytest.raises(ApiError):
        parsed({"documents": [dict.fromkeys("abc", 0)]})
    assert len(first_error.call_args.args[0]) == 1


def test_too_many_tools_are_refused_before_they_are_searched(http):
    members = [{"type": "function", "name": f"f{number}"} for number in range(300)]
    tools = [{"type": "namespace", "name": name, "tools": members} for name in "ab"]
    choice = {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "a"}]}
    request = {"input": "Hi", "tools": tools, "tool_choice": choice}
    with spying(ToolReference, "names") as names:
        assert "512 tools in all" in http.post("/v1/responses", json=request).text
    names.assert_not_called()


@pytest.mark.parametrize("field", ["echo", "return_token_ids"])
def test_the_prompts_that_a_reply_repeats_are_limited(http, backend, field):
    request = {"prompt": ["x" * 100_000] * 2, "n": 128, field: True}
    error = http.post("/v1/completions", json=request).json()["error"]
    assert error["param"] == field and "16000000" in error["message"] and not backend.tasks
    assert http.post("/v1/completions", json=request | {field: False}).status_code == 200


def test_a_schema_is_serialised_once_however_long_the_stream(http, backend):
    backend.events = [*[Text(0, "1")] * 20, Finish(0, "stop", 20)]
    request = CHAT | {"stream": True, "output_format": {"type": "json_schema", "schema": {}}}
    with spying(formats, "serialise") as serialise:
        assert "message_stop" in http.post("/v1/messages", json=request).text
    assert serialise.call_count == 1


def test_running_usage_is_added_up_for_each_batch_and_not_for_each_choice(http):
    options = {"include_usage": True, "continuous_usage_stats": True}
    request = CHAT | {"n": 128, "stream": True, "stream_options": options}
    with spying(completion_writer, "usage") as usage:
        assert http.post("/v1/chat/completions", json=request).text.count('"usage"') > 256
    assert usage.call_count == 3


def test_the_texts_that_choices_copy_from_are_gathered_once():
    task = parsed({"n": 128, "json_schema": {"type": "string", "x-verbatim": True}}).task({})
    transcript, pool = Transcript(128), AsyncMock(**{"run.return_value": None})
    for choice in range(128):
        transcript.add(Finish(choice, "stop", 1))
    with spying(GenerateRequest, "source_texts") as source_texts:
        asyncio.run(final_check.check(task, transcript, "error", pool))
    assert [each.verbatim_sources for each in pool.run.call_args.args[1]] == [["Hi"]] * 128
    assert source_texts.call_count == 1


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/v1/chat/completions", CHAT | {"logprobs": True}), ("/v1/responses", {"input": "Hi"})],
)
@pytest.mark.parametrize(("tokens", "is_offloaded"), [(2, False), (100, True)])
def test_only_a_large_reply_is_written_on_a_thread(
    http, backend, path, fields, tokens, is_offloaded
):
    threads = set()

    class Token(bytes):
        def decode(self, **options):
            threads.add(threading.current_thread().name.startswith("offload"))
            return super().decode(**options)

    backend.events = [*[Text(0, "a", (Logprob(Token(b"a"), -1),))] * tokens]
    backend.events.append(Finish(0, "stop", tokens))
    assert http.post(path, json=fields | {"top_logprobs": 20}).text.count('"bytes"') == tokens
    assert threads == {is_offloaded}


def test_a_long_run_of_frames_is_no_longer_made_once_its_client_has_left():
    async def scenario():
        frames, send = iter(["x" * offload.LARGE_BYTES] * 100), AsyncMock()
        sending = asyncio.create_task(request_handler._send(send, frames, more=False))
        await asyncio.sleep(0)
        sending.cancel()
        await asyncio.wait([sending])
        return send.await_count, len(list(frames))

    assert asyncio.run(scenario()) == (1, 97)


async def offloaded_by(tenant_id, work):
    REQUEST_CONTEXT.set(RequestContext(Tenant("key", tenant_id)))
    return await offload.offload(work)


def test_one_key_cannot_take_every_thread_even_by_leaving():
    async def scenario():
        gate, started = threading.Event(), []

        def work():
            started.append(1)
            gate.wait(30)

        running, waiting = (asyncio.create_task(offloaded_by(1, work)) for _ in range(2))
        while not started:
            await asyncio.sleep(0.001)
        running.cancel()
        assert await asyncio.create_task(offloaded_by(2, lambda: "other")) == "other"
        waiting.cancel()
        await asyncio.wait([waiting])
        gate.set()
        await asyncio.wait([running])
        return started

    assert asyncio.run(scenario()) == [1]


def test_a_keys_large_requests_that_wait_are_limited_and_small_ones_pass(backend, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_LARGE_WAITING", 1)
    transport = httpx.ASGITransport(create_app(backend, [], 1 << 20))

    async def scenario():
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            async with offload.semaphore.take():
                waiting = asyncio.create_task(http.post("/v1/messages", json=LARGE_CHAT))
                while not offload.semaphore.tenant_queue_len:
                    await asyncio.sleep(0)
                refused = await http.post("/v1/messages", json=LARGE_CHAT)
                small = await http.post("/v1/messages", json=CHAT)
            assert "1 large requests" in refused.text
            return [reply.status_code for reply in (refused, small, await waiting)]

    assert asyncio.run(scenario()) == [429, 200, 200]
