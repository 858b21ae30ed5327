"""Stored responses, through the routes and then in the store alone."""

import asyncio
import tracemalloc

import pytest
from starlette.testclient import TestClient

from deployments.config import StoredResponses
from deployments.ingress.application import create_app
from deployments.ingress.stored_responses.store import ResponseStore
from deployments.protocol.errors import ApiError
from deployments.protocol.events import Arguments, CallStart, Finish, Reasoning, Text
from deployments.protocol.stored_responses import StoredItem, StoredResponse

PATH = "/v1/responses"


def respond(http, **fields):
    reply = http.post(PATH, json={"input": "Hi"} | fields)
    assert reply.status_code == 200, reply.text
    return reply.json()


def failure(reply):
    return reply.status_code, reply.json()["error"]["code"]


def said(backend):
    return [(m["role"], m["content"]) for m in backend.tasks[-1].generation.prompts.messages]


def ways_to_use(http, response):
    """Fetching, continuing, referring and deleting."""
    return [
        http.get(f"{PATH}/{response['id']}"),
        http.post(PATH, json={"input": "Hi", "previous_response_id": response["id"]}),
        http.post(PATH, json={"input": [{"id": response["output"][0]["id"]}]}),
        http.delete(f"{PATH}/{response['id']}"),
    ]


UNKNOWN = [(404, "not_found"), (400, "previous_response_not_found"), *[(404, "not_found")] * 2]


def test_a_chain_inherits_the_conversation_but_not_the_instructions(http, backend):
    first = respond(http, input="one", instructions="Be brief.")
    second = respond(http, input="two", previous_response_id=first["id"])
    assert http.delete(f"{PATH}/{first['id']}").json()["deleted"]
    respond(http, input="three", previous_response_id=second["id"], instructions="Be kind.")
    assert said(backend) == [
        ("system", "Be kind."),
        *(("user", "one"), ("assistant", "hello")),
        *(("user", "two"), ("assistant", "hello")),
        ("user", "three"),
    ]
    assert http.get(f"{PATH}/{second['id']}").json() == second
    assert second["previous_response_id"] == first["id"]


def test_a_turn_comes_back_alike_by_chain_by_reference_and_spelt_out(http, backend):
    calls = [CallStart(0, "c1", "ns__f"), Arguments(0, "{}")]
    calls += [CallStart(0, "c2", "edit"), Arguments(0, '{"input": "a\\nb"}')]
    backend.events = [Reasoning(0, "hm"), Text(0, "Wait."), *calls, Finish(0, "stop", 9)]
    group = {"type": "namespace", "name": "ns", "tools": [{"type": "function", "name": "f"}]}
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
    question = {"role": "user", "content": [{"type": "input_text", "text": "Hi"}, image]}
    first = respond(http, input=[question], tools=[group, {"type": "custom", "name": "edit"}])
    results = [
        {"type": "function_call_output", "call_id": "c1", "output": "1"},
        {"type": "custom_tool_call_output", "call_id": "c2", "output": "2"},
    ]
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    respond(http, input=results, previous_response_id=first["id"])
    respond(http, input=[question, *references, *results])
    respond(http, input=[question, *first["output"], *results])
    for task in backend.tasks[1:]:
        asked, turn, *answers = task.generation.prompts.messages
        assert asked["content"][1].source == image["image_url"]
        assert (turn["reasoning"], turn["content"]) == ("hm", "Wait.")
        assert [call["function"] for call in turn["tool_calls"]] == [
            {"name": "ns__f", "arguments": "{}"},
            {"name": "edit", "arguments": '{"input": "a\\nb"}'},
        ]
        assert [each["tool_call_id"] for each in answers] == ["c1", "c2"]


def test_only_the_key_that_made_a_response_sees_it_on_any_ingress(backend, ask_store):
    def client(key):
        app = create_app(backend, ["one", "two"], 1 << 20, ask_store=ask_store)
        return TestClient(app, headers={"x-api-key": key})

    made = respond(client("one"))
    assert list(map(failure, ways_to_use(client("two"), made))) == UNKNOWN
    assert [reply.status_code for reply in ways_to_use(client("one"), made)] == [200] * 4


def test_nothing_is_left_of_a_response_that_is_deleted_or_not_stored(http):
    deleted, unstored = respond(http), respond(http, store=False)
    http.delete(f"{PATH}/{deleted['id']}")
    assert (deleted["store"], unstored["store"]) == (True, False)
    for response in (deleted, unstored):
        assert list(map(failure, ways_to_use(http, response))) == UNKNOWN


def test_a_response_that_fails_its_check_is_not_stored(http, backend):
    backend.events = [Text(0, "{"), ApiError("json_validate_failed", "Cut.")]
    http.post(PATH, json={"input": "Hi", "stream": True, "request_id": "mine"})
    assert failure(http.get(f"{PATH}/mine")) == (404, "not_found")


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_id_that_is_in_use_is_refused_before_generating(http, backend, stream):
    first = respond(http, request_id="job-1")
    second = http.post(PATH, json={"input": "Other", "request_id": "job-1", "stream": stream})
    assert failure(second) == (400, "invalid_value") and len(backend.tasks) == 1
    assert second.json()["error"]["param"] == "request_id"
    respond(http, request_id="job-1", store=False)
    assert http.get(f"{PATH}/job-1").json() == first
    http.delete(f"{PATH}/job-1")
    assert respond(http, request_id="job-1")["store"]


def test_of_two_requests_at_once_with_one_id_the_later_fails(http, backend, ask_store):
    generate = backend.run

    async def overtaken(task, transcript):
        await ask_store("save", "", record("job-1"))
        async for deltas in generate(task, transcript):
            yield deltas

    backend.run = overtaken
    late = http.post(PATH, json={"input": "Hi", "request_id": "job-1"})
    assert failure(late) == (400, "invalid_value") and http.get(f"{PATH}/job-1").json() == {}


def test_a_server_that_stores_nothing_says_so(backend):
    http = TestClient(create_app(backend, [], 1 << 20))
    made = respond(http)
    assert made["store"] is False
    codes = [failure(reply)[1] for reply in ways_to_use(http, made)]
    assert codes == ["not_found", "unsupported_parameter", "unsupported_parameter", "not_found"]


def test_a_store_that_is_down_fails_only_the_requests_that_read_it(backend):
    async def ask_store(*arguments):
        raise ApiError("no_replica", "Down.")

    http = TestClient(create_app(backend, [], 1 << 20, ask_store=ask_store))
    made = respond(http)
    assert made["store"] is respond(http, request_id="job-1")["store"] is False
    assert list(map(failure, ways_to_use(http, made))) == [(503, "no_replica")] * 4


def test_references_cannot_make_a_request_larger_than_a_body(http, backend):
    backend.events = [Text(0, "a" * 100_000), Finish(0, "stop", 1)]
    reference = {"id": respond(http)["output"][0]["id"]}
    assert failure(http.post(PATH, json={"input": [reference] * 11})) == (413, "request_too_large")


def record(name, *items):
    return StoredResponse(name, b"{}", tuple(StoredItem(item) for item in items))


class ClockedStore:
    def __init__(self, **limits):
        self.now = 0
        self.store = ResponseStore(StoredResponses(**limits), lambda: self.now)

    def save(self, record, tenant=""):
        return asyncio.run(self.store.save(tenant, record))

    def has(self, name, tenant=""):
        return asyncio.run(self.store.body(tenant, name)) == b"{}"


def test_a_record_expires_even_with_no_traffic():
    clocked = ClockedStore(max_age_s=10)
    clocked.save(record("early", b"a"))
    clocked.now = 5
    clocked.save(record("late", b"a", b"b"))
    clocked.now = 10
    assert (clocked.has("early"), clocked.has("late")) == (False, True)
    clocked.now = 15
    asyncio.run(clocked.store.check_health())
    assert clocked.store.size == 0


def test_a_busy_key_loses_its_oldest_and_a_quiet_one_loses_nothing():
    clocked = ClockedStore(max_mb=1)
    clocked.save(record("quiet", b"q" * 100_000), "quiet")
    for number in range(30):
        assert clocked.save(record(str(number), bytes([number]) * 100_000), "busy")
    assert not clocked.save(record("huge", b"h" * 2**20), "busy")
    assert clocked.has("quiet", "quiet")
    assert [number for number in range(30) if clocked.has(str(number), "busy")] == [*range(21, 30)]


@pytest.mark.parametrize(("turns", "length"), [(1, 20), (100, 2000)])
def test_the_size_that_is_counted_covers_the_memory_that_is_used(turns, length):
    store = ResponseStore(StoredResponses())

    async def converse(name):
        for turn in range(turns):
            texts = (f"{name}-{each}".encode().ljust(length) for each in range(turn + 1))
            await store.save("", record(f"resp_{name:012}{turn:012}", *texts))

    async def fill():
        for name in range(1000 // turns):
            await converse(name)

    tracemalloc.start()
    asyncio.run(fill())
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < store.size < 2 * used
    assert store.size < 1000 * (length + 2000)  # each item is held once, by many records
