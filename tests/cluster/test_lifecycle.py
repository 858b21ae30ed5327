"""One cluster's life, from no replicas to two and back. The tests run in order.

Starting an engine takes a minute of CPU time, so they share as few starts as they can, and those
that need more than one are left to `make test-scaling`.
"""

import json
import re
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import httpx
import pytest

from benchmarks.servers import ROOT, cpu_model
from tests.cluster.mixed_traffic import User, mixed_traffic
from tests.cluster.traffic.questions import Served
from tests.cluster.watching import (
    FRESH_METRICS,
    KEY,
    MODEL,
    assert_finished,
    engine_of,
    eventually,
    is_busy,
    is_idle,
    prose,
    running_cluster,
)

ROOM = 8  # requests on a replica, and again in the queue
SCALING = {
    "min_replicas": 0,
    "max_replicas": 2,
    "target_ongoing_requests": 40,  # sequences: more than ENDLESS has
    "look_back_period_s": 2,
    "metrics_interval_s": 0.5,
    "upscale_delay_s": 2,
    "downscale_delay_s": 1000,
}
KEYS = f"{KEY}, {KEY}-q name=quiet, {KEY}-o name=once requests_per_minute=1"
ENDLESS = {"tokens": 4000, "n": 32}


@pytest.fixture(scope="module")
def cluster():
    limits = {
        "max_ongoing_requests": ROOM,
        "max_queued_requests": ROOM,
        "stall_timeout_s": 8,
        "autoscaling": SCALING,
    }
    models = cpu_model(MODEL, **limits), cpu_model("unused", **limits)
    env = FRESH_METRICS | {"STRICTSERVE_API_KEYS": KEYS}
    with running_cluster({"queue_timeout_s": 3}, *models, env=env) as cluster:
        yield cluster


def code_of(reply):
    return reply.status_code, reply.json()["error"]["code"], "retry-after" in reply.headers


def test_at_zero_replicas_all_works_but_generating(cluster):
    assert not cluster.replicas()
    assert httpx.get(f"{cluster.server.url}/v1/models").status_code == 401
    assert len(cluster.http.get("/v1/models").json()["data"]) == 2
    assert code_of(cluster.post(0)) == (400, "invalid_value", False)
    assert code_of(cluster.post(1, ignore_eos=False, json_schema={"type": 1})) == (
        400,
        "invalid_schema",
        False,
    )
    assert code_of(cluster.post(1)) == (503, "no_replica", True)


def test_requests_wake_their_own_model_alone(cluster):
    eventually(lambda: cluster.post(1).is_success)
    assert not cluster.replicas("unused") + cluster.starting("unused")


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_stops_the_engine(cluster, stream):
    engine = engine_of(cluster.replicas()[0])
    if stream:
        with cluster.stream(**ENDLESS) as reply:
            assert reply.is_success
            eventually(lambda: is_busy(engine), 10)
    else:
        with pytest.raises(httpx.ReadTimeout):
            cluster.http.post("/v1/completions", json=prose(**ENDLESS), timeout=1)
    eventually(lambda: is_idle(engine), 5)


def test_past_the_queue_is_a_429(cluster):
    with ExitStack() as streams, ThreadPoolExecutor(2 * ROOM) as pool:
        assert all(streams.enter_context(cluster.stream(4000)).is_success for _ in range(ROOM))
        codes = [code_of(reply) for reply in pool.map(cluster.post, [1] * 2 * ROOM)]
    assert set(codes) == {(429, "overloaded", True), (503, "no_replica", True)}


def post_with(cluster, key):
    headers = {"Authorization": f"Bearer {key}"}
    return cluster.http.post("/v1/completions", json=prose(4), headers=headers)


def test_a_quiet_key_is_served_while_a_flood_fills_the_replica_and_the_queue(cluster):
    with ExitStack() as streams, ThreadPoolExecutor(2 * ROOM) as pool:
        assert all(streams.enter_context(cluster.stream(4000)).is_success for _ in range(ROOM))
        flood = [pool.submit(cluster.post, 1) for _ in range(2 * ROOM)]
        wait(flood, return_when=FIRST_COMPLETED)
        quiet = [post_with(cluster, f"{KEY}-q").status_code for _ in range(3)]
        wait(flood)
    assert quiet == [200] * 3
    assert {each.result().status_code for each in flood} == {429, 503}


def test_a_key_at_its_limit_gets_a_429_and_others_go_on(cluster):
    assert post_with(cluster, f"{KEY}-o").is_success
    assert code_of(post_with(cluster, f"{KEY}-o")) == (429, "rate_limit_exceeded", True)
    assert cluster.post(1).is_success


def test_mixed_traffic_gets_no_invalid_200(cluster):
    users = [User({"x-api-key": KEY}, frozenset({"overloaded", "no_replica"}))] * 4
    tally = mixed_traffic(cluster.server.url, users, Served((MODEL,)), range(100))
    assert tally.faults == []
    assert tally.outcomes["valid"] > 50
    assert tally.outcomes["cut by its budget"] and tally.outcomes["the client left"]


def test_one_request_with_many_choices_lets_others_by_and_adds_a_replica(scaling, cluster):
    with cluster.stream(4000, n=128) as reply:
        assert reply.is_success and cluster.post(2).is_success
        assert code_of(cluster.post(2, n=2)) == (429, "overloaded", True)
        eventually(cluster.starting, 60)
    eventually(lambda: len(cluster.replicas()) == 2)


def test_a_killed_replicas_requests_are_retried_elsewhere_and_its_engine_goes_too(scaling, cluster):
    first, second = map(engine_of, cluster.replicas())
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(cluster.post, [400] * 6)
        engine = eventually(lambda: next(filter(is_busy, (first, second)), None))
        engine.parent().kill()
        assert [reply.json()["usage"]["completion_tokens"] for reply in replies] == [400] * 6
    eventually(lambda: not engine.is_running() or engine.status() == "zombie", 20)
    eventually(cluster.starting, 60)


def test_the_dashboard_queries_real_metrics_and_labels(scaling, cluster):
    panels = json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]

    missing = {
        rf"^{name}\{{(.*,)?{label}="
        for query in queries
        for labels, name in re.findall(r"by \(([^)]+)\) \((?:rate\()?(\w+)", query)
        for label in labels.split(", ")
        if "bent_values" not in name  # test_bent_values.py has a model that can mean a value.
    } | {r"^ray_strictserve_jumps_enabled\{.*\} 1"}

    def has_seen_all():
        """Over several scrapes, for Ray exports a gauge only if it was set since the last."""
        cluster.post(2)
        text = cluster.metrics()
        missing.difference_update([each for each in missing if re.search(each, text, re.MULTILINE)])
        return not missing

    assert all(re.search(r"by \([^)]+\) \((rate\()?ray_", query) for query in queries)
    with suppress(AssertionError):
        eventually(has_seen_all, 60)
    assert missing == set()


@pytest.mark.timeout(700)
def test_an_update_loses_no_request(scaling, cluster):
    before = cluster.replicas() + cluster.replicas("ingress")
    arguments = cluster.config["applications"][0]["args"]
    arguments["ingress"]["request_timeout_s"] = 15
    arguments["models"][0]["autoscaling"] = SCALING | {
        "max_replicas": 1,
        "downscale_to_zero_delay_s": 15,
    }
    with cluster.busy(2, tokens=30, pause=2) as replies:
        cluster.deploy()
        eventually(lambda: not any(process.is_running() for process in before), 600)
    assert_finished(replies)


def test_a_deadline_ends_the_generation(scaling, cluster):
    (engine,) = map(engine_of, cluster.replicas())
    reply = cluster.post(**ENDLESS)
    assert code_of(reply) == (504, "deadline_exceeded", False)
    assert reply.headers["x-should-retry"] == "false"
    eventually(lambda: is_idle(engine), 8)


def test_a_stalled_engine_ends_its_streams_with_an_error_and_is_replaced(cluster):
    (stalled,) = cluster.replicas()
    with cluster.stream(**ENDLESS) as reply:
        lines = reply.iter_lines()
        next(lines)
        engine_of(stalled).suspend()
        last = [line for line in lines if line][-1]
    assert json.loads(last.removeprefix("data: "))["error"]["code"] == "replica_lost"
    eventually(lambda: cluster.starting() and not stalled.is_running(), 30)


def test_an_idle_model_scales_to_zero(scaling, cluster):
    eventually(lambda: not cluster.replicas() + cluster.starting(), 120)
    assert cluster.http.get("/health/ready").is_success


def test_logs_hold_request_ids_and_no_keys_or_prompts(cluster):
    logs = cluster.logs()
    assert KEY not in logs and "confidential" not in logs and "field_" not in logs
    assert re.search(r"proxy \S+ [\da-f-]{36} -- POST /v1/completions 200", logs)
    assert "key=quiet path=/v1/completions" in logs
    assert "Replacing this replica" in logs
