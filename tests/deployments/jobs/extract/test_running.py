"""What a job takes from the batch job: its order, its retries, its service and its resuming."""

import os
import signal
import tracemalloc
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from deployments.cli import batch
from deployments.jobs.batch import backlog, sender
from deployments.jobs.extract.output import OutputTable
from tests.deployments.jobs.batch.jobs import refusal
from tests.deployments.jobs.extract.mock_api import COPIED, read_invoice

TEXTS = [f"Invoice {number}" for number in range(5)]


def test_rows_keep_their_order_when_a_busy_server_answers_them_in_another(
    extract, server, monkeypatch
):
    monkeypatch.setattr(sender, "INITIAL_BACKOFF_S", 0.002)
    server.read = lambda text: (
        refusal(429, "overloaded") if len(server.prompts) < 3 else read_invoice(text)
    )
    assert extract([*TEXTS, TEXTS[0]]) == 0
    assert [row["number"] for row in extract.rows] == list("012340")
    assert len(server.prompts) == len(TEXTS) + 2


def test_a_job_that_was_stopped_writes_no_table_and_resumes(extract, server):
    def read(text):
        if text == TEXTS[3]:
            os.kill(os.getpid(), signal.SIGTERM)
            return refusal(429, "overloaded")
        return read_invoice(text)

    server.read = read
    assert extract(TEXTS, "--max-concurrency", 1) == 143 and not Path("out.jsonl").exists()
    assert sorted(os.listdir("out.jsonl.strictserve")) == ["replies.jsonl", "tables.sha256"]
    with open("out.jsonl.strictserve/replies.jsonl", "a") as replies:
        replies.write('{"id":"batch_req_cut')
    server.read, server.prompts = read_invoice, []
    assert extract(["Invoice new", *TEXTS]) == 0 and len(extract.rows) == 6
    assert sorted(server.prompts) == [*TEXTS[3:], "Invoice new"]


@pytest.mark.parametrize("change", ["schema", "prompt", "model", "served model", "text"])
def test_a_changed_request_is_never_answered_from_old_replies(extract, server, change):
    assert extract(TEXTS) == extract(TEXTS) == 0 and len(server.bodies) == 5
    flags = {"prompt": ["--prompt", "Read it."], "model": ["--model", "other"]}.get(change, [])
    if change == "schema":
        extract.use_schema({"properties": {"number": COPIED}})
    elif change == "served model":
        server.models = ["new"]
    texts = [text + " " for text in TEXTS] if change == "text" else TEXTS
    server.read = lambda _: read_invoice("Invoice new")
    assert extract(texts, *flags) == 0 and [row["number"] for row in extract.rows] == ["new"] * 5


def test_failed_rows_are_sent_again_only_when_asked(extract, server):
    server.read = lambda text: refusal(400, "invalid_value") if "2" in text else read_invoice(text)
    assert extract(TEXTS) == 1 and "row 3: invalid_value" in extract.said
    server.read = read_invoice
    assert extract(TEXTS) == 1 and extract(TEXTS, "--retry-failed") == 0
    assert server.prompts[5:] == [TEXTS[2]]


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_users_file_or_edit_is_overwritten_only_when_asked(extract, server, was_ours):
    if was_ours:
        extract(TEXTS[:1])
    Path("out.jsonl").write_text("my notes")
    assert extract(TEXTS) == 2 and "--overwrite" in extract.said and len(server.bodies) <= 1
    assert Path("out.jsonl").read_text() == "my notes"
    assert extract(TEXTS, "--overwrite") == 0 and len(extract.rows) == 5
    assert extract(TEXTS, "--overwrite", to="in.jsonl") == 2 and "is the input" in extract.said


def test_a_file_that_appears_during_the_job_is_not_overwritten(extract, server):
    server.read = lambda text: Path("out.jsonl").write_text("my notes") and read_invoice(text)
    assert extract(TEXTS) == 2 and Path("out.jsonl").read_text() == "my notes"


def test_a_second_job_on_one_output_stops(extract):
    with OutputTable(Path("out.jsonl"), may_overwrite=False).locked():
        assert extract(TEXTS) == 2 and "another job is writing" in extract.said


def test_an_unknown_model_is_named(extract):
    assert extract(TEXTS, "--model", "gpt") == 2 and "no model 'gpt', only ['m', " in extract.said


def test_without_a_url_the_service_starts_once_and_only_if_needed(extract, server, monkeypatch):
    events = []

    @asynccontextmanager
    async def start(arguments, model):
        events.append(f"start {model}")
        yield server.url
        events.append("stop")

    monkeypatch.setattr(batch, "_start_own_service", start)
    extract.url = None
    for _ in range(2):
        assert extract(["Invoice A " + "and so on " * 1000], "--model", "m") == 0
    assert events == ["start m", "stop"] and len(server.bodies) > 3


def test_memory_does_not_grow_with_the_input(extract, server, monkeypatch):
    monkeypatch.setattr(backlog, "WINDOW_MAX_BYTES", 100_000)
    server.context_chars = 10**6

    def read(text):
        server.bodies.clear()
        server.prompts.clear()
        return read_invoice(text[:20])

    server.read = read
    extract(TEXTS)  # This imports the command's modules.
    Path("in.csv").write_text(
        "text\n" + "".join(f"Invoice {n} {'x' * 100_000}\n" for n in range(200))
    )
    tracemalloc.start()
    try:
        assert extract("in.csv", "--max-concurrency", 2) == 0
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < Path("in.csv").stat().st_size / 3
