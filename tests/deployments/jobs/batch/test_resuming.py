"""The output is stored data, and all that a job remembers."""

import asyncio
import hashlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from deployments.jobs.batch import line_reader
from deployments.jobs.batch.completed_rows import CompletedRows
from deployments.jobs.batch.output_file import OutputFile
from tests.deployments.jobs.batch.jobs import refusal, row, rows

# Written by release 0.1.0, which was then killed. Never write these files again: add new ones.
STORED = Path(__file__).with_name("stored")


def test_the_first_releases_output_is_resumed(batch, server):
    shutil.copy(STORED / "0.1.0-in.jsonl", batch.source)
    shutil.copy(STORED / "0.1.0-out.jsonl", batch.target)
    whole, _, _ = batch.target.read_bytes().rpartition(b"\n")
    assert batch() == 1
    assert sorted(server.prompts) == ["cut short", "never sent"]
    assert batch.target.read_bytes().startswith(whole + b"\n")
    assert len(batch.lines) == len(batch.source.read_bytes().splitlines())


def test_an_output_of_openai_is_resumed(batch, server):
    response = {"status_code": 200, "request_id": "req_1", "body": {}}
    line = {"id": "batch_req_1", "custom_id": "r0", "response": response, "error": None, "new": 1}
    batch.target.write_text("\ufeff" + json.dumps(line) + "\r\n\r\n")
    assert batch(rows(2)) == 0 and server.prompts == ["r1"]


def test_a_kill_at_any_byte_keeps_each_whole_line_and_nothing_else(batch, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    batch([row("é\u2028😀"), b"bad"])
    data = batch.target.read_bytes()

    async def resume_from_each_byte():
        for size in range(len(data) + 1):
            batch.target.write_bytes(data[:size])
            with closing(OutputFile(batch.target)) as output, closing(CompletedRows()) as completed:
                await output.read_completed_rows(completed, retry_failed=False)
                output.remove_stale_lines()
            assert batch.target.read_bytes() == data[: data.rfind(b"\n", 0, size + 1) + 1]

    asyncio.run(resume_from_each_byte())


@pytest.mark.parametrize(("cut", "tail", "again"), [(1, b"", 0), (9, b"", 1), (9, b"\0" * 99, 1)])
def test_only_a_half_written_row_is_done_again(batch, server, cut, tail, again):
    batch(rows(3))
    batch.target.write_bytes(batch.target.read_bytes()[:-cut] + tail)
    assert batch(rows(4)) == 0
    assert batch.outcomes == [(f"r{number}", None) for number in range(4)]
    assert len(server.prompts) == 4 + again


@pytest.mark.parametrize(
    ("done", "tail"), [(0, b'{"id": "batch_req_1", "cus'), (2, b'{"custom_id": "r2", "resp')]
)
def test_another_programs_half_written_line_is_removed_too(batch, done, tail):
    batch(rows(done))
    batch.target.write_bytes(batch.target.read_bytes() + tail)
    assert batch(rows(3)) == 0
    assert batch.outcomes == [(f"r{number}", None) for number in range(3)]


def test_a_whole_last_line_of_another_kind_is_not_removed(batch):
    batch(rows(2))
    batch.target.write_bytes(text := batch.target.read_bytes() + row("a"))
    assert batch(rows(3)) == 2 and batch.target.read_bytes() == text


@pytest.mark.parametrize(
    "text", [b"notes", b"notes\n", row("a"), b'{"id": 1}', b'{"id":"batch_req_1","cus\n{']
)
@pytest.mark.parametrize("flags", [(), ("--retry-failed",)])
def test_a_file_that_is_no_batch_output_is_left_as_it_is(batch, server, text, flags):
    batch.target.write_bytes(text)
    assert batch(rows(1), *flags) == 2 and "is not a batch output" in batch.said
    assert batch.target.read_bytes() == text and server.prompts == []


def test_files_that_cannot_be_used_are_named(batch):
    assert batch() == 2 and str(batch.source) in batch.said and not batch.target.exists()
    batch.target.symlink_to(batch.source)
    assert batch(rows(1)) == 2 and "both the input and the output" in batch.said
    batch.target = Path(os.devnull)
    assert batch() == 2 and "not a regular file" in batch.said
    batch.source = batch.source.parent
    assert batch() == 2 and "is a folder" in batch.said


def test_failed_rows_are_done_again_only_when_asked(batch, server):
    async def answer(prompt):
        return refusal(400, "invalid_value") if prompt == "r1" else None

    server.answer = answer
    assert batch([*rows(2), b"bad", b"worse"]) == 1 and "1 invalid_value, such as" in batch.said
    del server.answer
    assert batch() == 1 and len(server.prompts) == 2
    batch.target.chmod(0o600)
    assert batch([*rows(2), b"bad"], "--retry-failed") == 1
    assert batch.outcomes == [(None, "invalid_json_line"), ("r0", None), ("r1", None)]
    assert server.prompts[2:] == ["r1"] and batch.target.stat().st_mode & 0o777 == 0o600
    assert set(batch.target.parent.iterdir()) == {batch.source, batch.target}


def test_a_line_records_its_request_as_the_manual_says(batch):
    batch([row("a")])
    asked = b'/v1/chat/completions {"model":"m","messages":[{"role":"user","content":"a"}]}'
    assert batch.lines[0]["request_sha256"] == hashlib.sha256(asked).hexdigest()
    spaced_otherwise = json.dumps(json.loads(row("a")), separators=(" ,", " :")).encode()
    assert batch([spaced_otherwise]) == 0 and len(batch.lines) == 1


@pytest.mark.parametrize("flags", [(), ("--retry-failed",)])
@pytest.mark.parametrize(
    "changed", [row("r1", seed=1), row("r1", "/v1/messages"), row("r1", stream=True)]
)
def test_a_new_request_under_an_old_id_stops_the_job_and_changes_nothing(
    batch, server, monkeypatch, changed, flags
):
    monkeypatch.setattr(line_reader, "READ_CHUNK_BYTES", 100)
    batch([*rows(3), b"bad"])
    batch.target.write_bytes(before := batch.target.read_bytes() + b'{"id":"batch_req_cut')
    assert batch([row("new"), b"worse", row("r0"), row("r2"), changed], *flags) == 2
    assert "--redo-changed" in batch.said and "'r1', on line 5" in batch.said
    assert batch.target.read_bytes() == before and len(server.prompts) == 3


@pytest.mark.parametrize("is_pipe", [False, True])
def test_only_changed_rows_are_done_again_when_asked(batch, server, monkeypatch, is_pipe):
    monkeypatch.setattr(line_reader, "READ_CHUNK_BYTES", 100)
    batch([*rows(2), row("left out"), row("mended", stream=True)])
    kept = [line for line in batch.lines if line["custom_id"] in ("r0", "left out")]
    given = [row("first"), row("r1", seed=1), row("mended"), row("r0"), row("last")]
    if is_pipe:
        batch.source.unlink()
        os.mkfifo(batch.source)
        threading.Thread(target=batch.source.write_bytes, args=[b"\n".join(given)]).start()
    assert batch(None if is_pipe else given, "--redo-changed") == 0
    assert "2 had changed" in batch.said
    assert sorted(server.prompts[3:]) == ["first", "last", "mended", "r1"]
    assert batch.lines[:2] == kept and len(batch.lines) == 6
    batch.source.unlink()
    assert batch(given) == 0 and len(server.prompts) == 7


def test_a_failed_row_that_was_corrected_needs_only_retry_failed(batch):
    assert batch([row("a", stream=True)]) == 1
    assert batch([row("a")], "--retry-failed") == 0 and batch.outcomes == [("a", None)]


@contextmanager
def files_of_at_most(size):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def test_a_write_error_names_the_output_which_then_resumes(batch):
    batch.source.write_bytes(b"\n".join(rows(20)))
    with files_of_at_most(1000):
        status = batch()
    assert status == 2 and f"cannot write {batch.target}: " in batch.said
    assert batch() == 0 and len(batch.lines) == 20


def test_a_failed_rewrite_keeps_the_output_and_leaves_no_temporary_file(batch):
    batch([*rows(20), b"bad"])
    before = batch.target.read_bytes()
    with files_of_at_most(1000):
        status = batch(None, "--retry-failed")
    assert status == 2 and f"cannot write {batch.target}: " in batch.said
    assert batch.target.read_bytes() == before
    assert set(batch.target.parent.iterdir()) == {batch.source, batch.target}


def test_a_job_with_nothing_to_do_starts_no_service(batch):
    batch(rows(2))
    batch.url = None
    assert batch(None, "/no/such/model") == 0 and "2 were done before" in batch.said


@pytest.fixture
def children_obey_ctrl_c():
    """A shell's background job ignores SIGINT, and so do its children, unless it has a handler."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("children_obey_ctrl_c")
def test_a_running_job_holds_its_output_and_ctrl_c_loses_no_line(batch, server):
    async def answer(prompt):
        await asyncio.sleep(600 if prompt == "r2" else 0)

    server.answer = answer
    batch.target.touch()
    command = [sys.executable, "-m", "deployments.cli", "batch", "-", batch.target, "--url"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, server.url], **pipes) as job:
        job.stdin.write(b"\n".join(rows(3)))
        job.stdin.close()
        while batch.target.read_bytes().count(b"\n") < 2 and job.poll() is None:
            time.sleep(0.02)
        second = batch(rows(3))
        job.send_signal(signal.SIGINT)
        assert job.wait() == 130 and b"Traceback" not in job.stderr.read()
    assert second == 2 and "another job is writing" in batch.said
    del server.answer
    assert batch() == 0 and batch.outcomes == [("r0", None), ("r1", None), ("r2", None)]
    assert sorted(server.prompts) == ["r0", "r1", "r2", "r2"]
