"""The long scenarios of `make soak`."""

import threading
from collections import Counter

import httpx
import pytest

from benchmarks.servers import cpu_model
from tests.cluster.mixed_traffic import mixed_traffic
from tests.cluster.watching import (
    MODEL,
    assert_finished,
    engine_of,
    eventually,
    is_idle,
    running_cluster,
)

ROUNDS, REQUESTS, CLIENTS = 10, 1000, 64
KILLS = (1, 3)  # rounds


@pytest.fixture(scope="module")
def cluster(soak):
    model = cpu_model(MODEL, autoscaling={"min_replicas": 2, "max_replicas": 2}, grammar_cache_mb=4)
    with running_cluster({"schema_cache_mb": 1}, model) as cluster:
        eventually(lambda: len(cluster.replicas()) == 2)
        yield cluster


def megabytes(cluster):
    replicas = cluster.replicas()
    groups = {
        "ingress": cluster.replicas("ingress"),
        "replicas": replicas,
        "engines": map(engine_of, replicas),
    }
    return {
        name: sum(p.memory_full_info().uss for p in group) >> 20 for name, group in groups.items()
    }


def test_ten_thousand_mixed_requests(cluster):
    outcomes, memory = Counter(), []
    for number in range(ROUNDS):
        if number in KILLS:
            threading.Timer(5, cluster.replicas()[0].kill).start()
        outcomes += mixed_traffic(
            cluster.http, range(number * REQUESTS, (number + 1) * REQUESTS), CLIENTS
        )
        eventually(lambda: len(cluster.replicas()) == 2)
        memory.append(megabytes(cluster))
        print(dict(outcomes), memory[-1], flush=True)
    assert outcomes["valid"] > ROUNDS * REQUESTS / 3 and outcomes["replica_lost"]
    assert all(memory[-1][name] < 1.05 * warm + 10 for name, warm in memory[-4].items())


def test_a_killed_ingress_breaks_its_streams_frees_the_engines_and_is_replaced(cluster):
    engines = list(map(engine_of, cluster.replicas()))
    with pytest.raises(httpx.RemoteProtocolError), cluster.stream(4000, n=32) as reply:
        lines = reply.iter_lines()
        next(lines)
        for ingress in cluster.replicas("ingress"):
            ingress.kill()
        list(lines)
    eventually(lambda: cluster.post(1).is_success)
    eventually(lambda: all(map(is_idle, engines)), 10)


def test_scaling_down_finishes_the_requests_in_flight(cluster):
    cluster.config["applications"][0]["args"]["models"][0]["autoscaling"] = {
        "min_replicas": 1,
        "max_replicas": 2,
        "target_ongoing_requests": 3,
        "look_back_period_s": 2,
        "metrics_interval_s": 0.5,
        "upscale_delay_s": 4,
        "downscale_delay_s": 6,
    }
    before = cluster.replicas()
    with cluster.busy(6) as updating:
        cluster.deploy()
        eventually(lambda: not any(process.is_running() for process in before), 900)
        eventually(lambda: len(cluster.replicas()) == 2)
    with cluster.busy(2, tokens=3000) as scaling:
        eventually(lambda: len(cluster.replicas()) == 1)
    assert_finished(updating + scaling)
