"""A job against a server that is full, limited, down or broken."""

import asyncio
import time
from collections import deque
from email.utils import formatdate

import pytest
from aiohttp import web

from benchmarks.servers import free_port
from deployments.cli.batch_service import cluster_address, replicas_that_fit
from deployments.jobs.batch import sender
from deployments.jobs.batch.client import _parse_retry_after
from deployments.jobs.batch.concurrency_limiter import INITIAL_LIMIT, SLOW_STEP, ConcurrencyLimiter
from deployments.jobs.batch.errors import RowError
from deployments.jobs.batch.progress import JobProgress
from tests.deployments.jobs.batch.jobs import refusal, row, rows


@pytest.mark.parametrize("capacities", [[4], [384], [15_000], [400, 4000, 400]], ids=str)
def test_the_limiter_finds_the_capacity_and_keeps_it_used(capacities):
    """Each step, the server answers its oldest request, and refuses all beyond its capacity."""

    async def simulate():
        limiter = ConcurrencyLimiter(20_000)
        for capacity in capacities:
            loads, refusals = deque(maxlen=8 * capacity), 0
            for step in range(max(14 * capacity, 1000)):
                while limiter.in_flight + 1 <= limiter.limit:
                    await limiter.acquire()
                while limiter.in_flight > capacity:
                    limiter.release_refused(0)
                    refusals += step > 0
                loads.append(limiter.in_flight)
                limiter.release_answered()
            assert min(loads) >= 0.75 * capacity and max(loads) == capacity
            assert 0 < refusals < 0.1 * step

    asyncio.run(simulate())


def test_the_limit_falls_while_the_job_itself_is_behind_and_then_rises_gently():
    async def limits():
        limiter = ConcurrencyLimiter(1000)
        for _ in range(INITIAL_LIMIT):
            await limiter.acquire()

        async def answer():
            limiter.release_answered()
            await limiter.acquire()
            return limiter.limit

        before = [await answer() for _ in range(10)][-1]
        watching = asyncio.create_task(limiter.monitor_event_loop_lag())
        await asyncio.sleep(0)
        for _ in range(20):
            time.sleep(0.03)
            await asyncio.sleep(0)
        lowest = behind = await answer()
        while (after := await answer()) < lowest:
            lowest = after
            await asyncio.sleep(0.02)
        watching.cancel()
        return behind - before, after - lowest

    assert asyncio.run(limits()) == pytest.approx((-SLOW_STEP, SLOW_STEP))


def test_a_limit_that_is_not_used_does_not_grow():
    async def one_at_a_time():
        limiter = ConcurrencyLimiter(1000)
        for _ in range(500):
            await limiter.acquire()
            limiter.release_answered()
        return limiter.limit

    assert asyncio.run(one_at_a_time()) == INITIAL_LIMIT


@pytest.mark.parametrize(("status", "code"), [(429, "overloaded"), (503, "no_replica")])
def test_a_full_server_is_backed_off_from_and_no_row_fails(batch, server, status, code):
    working = set()

    async def answer(prompt):
        if len(working) == 10:
            return refusal(status, code)
        working.add(prompt)
        await asyncio.sleep(0.005)
        return working.remove(prompt)

    server.answer = answer
    assert batch(rows(400)) == 0 and len(batch.lines) == 400
    assert 400 < len(server.prompts) < 400 + INITIAL_LIMIT + 100


def test_no_row_is_sent_before_a_keys_retry_after(batch, server):
    times = []

    async def answer(prompt):
        times.append(time.monotonic())
        return None if times[1:] else refusal(429, "rate_limit_exceeded", **{"Retry-After": "0.2"})

    server.answer = answer
    assert batch(rows(3), "--max-concurrency", 1) == 0
    assert len(times) == 4 and times[1] - times[0] >= 0.2


def test_retry_after_may_be_a_date_or_nonsense():
    assert _parse_retry_after(formatdate(time.time() + 3600, usegmt=True)) == pytest.approx(
        3600, abs=100
    )
    assert [_parse_retry_after(text) for text in ("7", "", "soon", "-1", "inf", "nan")] == [
        7,
        0,
        0,
        0,
        0,
        0,
    ]


FAILURES = {
    "internal_error": lambda server: refusal(500, "internal_error"),
    "replica_lost": lambda server: refusal(503, "replica_lost"),
    "deadline_exceeded": lambda server: refusal(504, "deadline_exceeded"),
    "http_502": lambda server: web.Response(status=502, body=b"<html>\n\xff"),
    "http_200": lambda server: web.Response(text="<html>"),
    "connection_lost": lambda server: server.request.transport.abort(),
}


@pytest.mark.parametrize("code", FAILURES)
def test_a_row_that_fails_on_a_working_server_gets_an_error(batch, server, code):
    async def answer(prompt):
        return FAILURES[code](server) if prompt == "r1" else None

    server.answer = answer
    assert batch(rows(3)) == 1
    assert batch.outcomes == [("r0", None), ("r1", code), ("r2", None)]
    assert server.prompts.count("r1") == 1 + sender.MAX_FAILED_RETRIES


@pytest.mark.parametrize("code", FAILURES)
def test_a_server_that_fails_for_a_while_fails_no_row(batch, server, code):
    async def answer(prompt):
        return FAILURES[code](server) if len(server.prompts) < 40 else None

    server.answer = answer
    assert batch(rows(3)) == 0 and len(batch.lines) == 3


@pytest.mark.parametrize(("status", "cause"), [(401, "needs a key"), (500, "answered no row for")])
def test_a_server_that_stops_working_stops_the_job_and_fails_no_row(batch, server, status, cause):
    async def answer(prompt):
        return None if prompt == "r0" else refusal(status, "broken")

    server.answer = answer
    assert batch(rows(500), "--patience", 1, "--max-concurrency", 1) == 2
    assert cause in batch.said and batch.outcomes == [("r0", None)]
    del server.answer
    assert batch(rows(3)) == 0 and len(batch.lines) == 3


@pytest.mark.parametrize("url", ["http://127.0.0.1:{}/v1", "127.0.0.1:{}", "http://[", ""])
def test_a_url_with_no_server_is_named_at_once(batch, url):
    assert batch(rows(3), "--url", url.format(free_port())) == 2
    assert "cannot reach" in batch.said and batch.lines == []


def test_a_file_for_another_model_is_not_turned_into_errors(batch, server):
    assert batch(rows(100, model="gpt")) == 2 and batch.lines == server.prompts == []
    assert "'gpt', and it has ['m']" in batch.said
    assert batch([*rows(100, model="gpt"), row("ours")]) == 0


def test_large_rows_wait_for_room_in_memory(batch, server, monkeypatch):
    monkeypatch.setattr(sender, "MAX_PENDING_BYTES", 2 * len(row("r0")))
    working, loads = set(), []

    async def answer(prompt):
        working.add(prompt)
        await asyncio.sleep(0.01)
        loads.append(len(working))
        working.remove(prompt)

    server.answer = answer
    assert batch(rows(9)) == 0 and max(loads) <= 2


def test_progress_counts_earlier_runs_and_a_rows_text_cannot_steer_the_terminal():
    progress = JobProgress(
        1000, bytes_skipped=500, bytes_answered=250, done_before=2000, succeeded=999
    )
    progress.add_failure(RowError("bad", "a\x1b[2J\nb"))
    assert progress.status_line(7).startswith("3,000 rows (75%), 1 failed, ")
    assert "  1 bad, such as: a [2J b\n" in progress.summary()


def test_a_services_flags_are_refused_beside_a_url(batch):
    assert batch(rows(1), "--replicas", 2) == 2 and "not for --url" in batch.said


def test_a_replica_is_counted_only_where_one_node_holds_it():
    nodes = [{"GPU": 8}, {"GPU": 3}, {"GPU": 3}, {"CPU": 64}]
    assert [replicas_that_fit(gpus, nodes) for gpus in (0, 1, 4)] == [1, 14, 2]
    with pytest.raises(ValueError, match="no node has so many free"):
        replicas_that_fit(16, nodes)


def test_the_cluster_is_the_one_that_ray_would_join(tmp_path, monkeypatch):
    from ray._private.utils import write_ray_address

    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert cluster_address() is None
    (tmp_path / "ray").mkdir()
    write_ray_address("127.0.0.1:1")  # as `ray start` does
    assert cluster_address() == "127.0.0.1:1"
    for given, found in (("127.0.0.1:2", "127.0.0.1:2"), ("local", None)):
        monkeypatch.setenv("RAY_ADDRESS", given)
        assert cluster_address() == found
