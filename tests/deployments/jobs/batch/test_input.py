"""What a job makes of its input."""

import codecs
import gzip
import os
import threading
import time
from itertools import groupby

import pytest
import uvicorn
from aiohttp import web

from deployments.ingress.application import create_app
from deployments.ingress.dialects.registry import DIALECTS
from deployments.jobs.batch import backlog, line_reader
from deployments.jobs.batch.rows import ROUTES, SCHEMA_FIELDS
from tests.deployments.ingress.conftest import Replay
from tests.deployments.jobs.batch.jobs import Scripted, row, rows

BAD = {
    b"not json": (None, "invalid_json_line"),
    b"[1]": (None, "invalid_json_line"),
    row("cut")[:-9]: (None, "invalid_json_line"),
    row("latin").replace(b'"m"', b'"\xe9"'): (None, "invalid_json_line"),
    row("nan", seed=float("nan")): (None, "invalid_json_line"),
    b'{"body": ' + b"[" * 3000 + b"]" * 3000 + b"}": (None, "invalid_json_line"),
    b'{"url": "/v1/completions", "body": {}}': (None, "invalid_custom_id"),
    row("seven").replace(b'"seven"', b"7"): (None, "invalid_custom_id"),
    row(""): (None, "invalid_custom_id"),
    row("long", user="x" * 20_000): (None, "request_too_large"),
    row("get").replace(b"POST", b"GET"): ("get", "invalid_method"),
    row("embed", url="/v1/embeddings"): ("embed", "invalid_url"),
    row("away", url="/v1/../-/routes"): ("away", "invalid_url"),
    b'{"custom_id": "bare", "url": "/v1/completions"}': ("bare", "invalid_body"),
    b'{"custom_id": "text", "url": "/v1/completions", "body": "{}"}': ("text", "invalid_body"),
    row("stream", stream=True): ("stream", "unsupported_parameter"),
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(line_reader, "MAX_LINE_BYTES", 10_000)
    monkeypatch.setattr(line_reader, "READ_CHUNK_BYTES", 1000)


@pytest.mark.parametrize("line", BAD, ids=lambda line: BAD[line][1])
def test_a_bad_row_gets_its_own_line_and_stops_nothing(batch, server, line):
    assert batch([row("y"), b"", line, row("z")]) == 1
    assert batch.outcomes == [BAD[line], ("y", None), ("z", None)]
    assert batch.lines[0]["error"]["message"].startswith("Line 3: ")
    assert sorted(server.prompts) == ["y", "z"]


def test_a_bad_row_keeps_one_line_when_rows_are_added_moved_and_saved_on_windows(batch):
    given = [*BAD, b"not json", row("a"), row("a", seed=1), row("a")]
    assert batch(given) == 1
    before = batch.target.read_bytes()
    assert len({line["id"] for line in batch.lines}) == len(given)
    assert batch.outcomes.count((None, "duplicate_custom_id")) == 2
    assert batch([row("new"), *(codecs.BOM_UTF8 + line + b"\r" for line in reversed(given))]) == 1
    assert batch.target.read_bytes().startswith(before)
    assert [line["custom_id"] for line in batch.lines[len(given) :]] == ["new"]


def test_a_byte_order_mark_crlf_blank_lines_and_no_last_newline_change_nothing(batch, server):
    batch.source.write_bytes(codecs.BOM_UTF8 + b"\r\n \t\r\n\r\n".join(rows(3)))
    assert batch() == 0
    assert batch.outcomes == [("r0", None), ("r1", None), ("r2", None)]
    assert "3 succeeded and 0 failed" in batch.said and "9 tokens in, 6 tokens out" in batch.said


@pytest.mark.parametrize("route", ROUTES)
def test_a_url_without_v1_as_azure_writes_it_is_the_same_request(batch, server, route):
    assert batch([row("a", route.removeprefix("/v1"))]) == 0 and server.request.path == route
    assert batch([row("a", route)]) == 0 and server.prompts == ["a"]


def test_numbers_and_line_separators_pass_unchanged_both_ways(batch, server):
    numbers, text = b"[0.10000000000000000001,1e999,123456789012345678901234567890]", "a\u2028\x85b"
    line = row(text, x="NUMBERS").replace(b'"NUMBERS"', numbers)

    async def answer(prompt):
        return web.Response(body=b'{\r\n"x": %s,\n"echo": "%s"}\n' % (numbers, prompt.encode()))

    server.answer = answer
    assert batch([line]) == 0
    assert server.bodies[0] in line and numbers in batch.target.read_bytes()
    (written,) = batch.lines
    assert written["custom_id"] == written["response"]["body"]["echo"] == text
    assert batch() == 0 and len(server.bodies) == 1


@pytest.mark.parametrize(
    ("data", "kind"), [(gzip.compress(row("a")), "gzip"), ("{}\n".encode("utf-16"), "UTF-16")]
)
def test_a_file_that_is_not_text_is_named_and_makes_no_lines(batch, data, kind):
    batch.source.write_bytes(data)
    assert batch() == 2 and f"the input is {kind}" in batch.said and batch.lines == []


def test_rows_are_grouped_by_schema_and_none_leaves_its_window(batch, server, monkeypatch):
    monkeypatch.setattr(backlog, "WINDOW_MAX_ROWS", 10)
    kinds = ["rare" if number == 3 else "ab"[number % 2] for number in range(30)]
    given = [row(f"{n} {kind}", response_format={"x": kind}) for n, kind in enumerate(kinds)]
    assert batch(given, "--max-concurrency", 1) == 0
    sent = [prompt.split() for prompt in server.prompts]
    assert [kind for kind, _ in groupby(kind for _, kind in sent)] == ["a", "b", "rare", *"abab"]
    assert [int(number) // 10 for number, _ in sent] == [place // 10 for place in range(30)]


def test_a_pipes_rows_are_sent_while_it_is_open(batch, server, monkeypatch):
    monkeypatch.setattr(backlog, "WINDOW_MAX_WAIT_S", 0)
    os.mkfifo(batch.source)

    def feed():
        with batch.source.open("wb", buffering=0) as pipe:
            pipe.write(row("a") + b"\n" + row("b")[:20])
            while not server.prompts:
                time.sleep(0.01)
            pipe.write(row("b")[20:])

    threading.Thread(target=feed, daemon=True).start()
    assert batch() == 0 and batch.outcomes == [("a", None), ("b", None)]


def test_the_routes_and_the_fields_that_group_rows_are_the_ingresss():
    assert set(ROUTES) == {dialect.path for dialect in DIALECTS}
    fields = {name for dialect in DIALECTS for name in dialect.request.model_fields}
    assert set(SCHEMA_FIELDS) <= fields


@pytest.fixture
def ingress():
    """The real routes, with a key."""
    place = Scripted()
    config = uvicorn.Config(create_app(Replay(), ["key"], 2000), log_config=None, ws="none")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([place.listener],))
    thread.start()
    yield place.url
    server.should_exit = True
    thread.join()


def test_each_route_of_the_ingress_with_its_errors_and_its_key(batch, ingress, monkeypatch):
    given = [
        row("chat"),
        row("text", "/v1/completions", prompt="a"),
        b'{"custom_id": "raw", "url": "/v1/completions", "body": {"prompt": "a"}}',
        b'{"custom_id": "response", "url": "/v1/responses", "body": {"input": "a"}}',
        row("message", "/v1/messages", max_tokens=9),
        row("other", model="x"),
        row("other message", "/v1/messages", model="x", max_tokens=9),
        row("large", user="x" * 3000),
    ]
    batch.url = ingress
    assert batch(given) == 2 and "STRICTSERVE_API_KEYS" in batch.said
    monkeypatch.setenv("STRICTSERVE_API_KEYS", "key name=team, another name=other")
    batch.url = ingress.removesuffix("/v1")
    assert batch() == 2 and "ends in /v1" in batch.said and batch.lines == []
    batch.url = ingress + "/"
    assert batch() == 1 and "12 tokens in, 4 tokens out" in batch.said
    assert dict(batch.outcomes) == dict.fromkeys(["chat", "raw", "response", "message"]) | {
        "text": "unknown_parameter",
        "other": "model_not_found",
        "other message": "model_not_found",
        "large": "request_too_large",
    }
    replies = {line["custom_id"]: line["response"] for line in batch.lines}
    assert replies["chat"]["body"]["choices"][0]["message"]["content"] == "hello"
    assert replies["large"]["status_code"] == 413
