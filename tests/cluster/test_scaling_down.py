"""A cluster that gives up a replica while both are streaming."""

import pytest

from benchmarks.servers import cpu_model
from tests.cluster.watching import MODEL, assert_finished, eventually, running_cluster

SCALING = {
    "min_replicas": 1,
    "max_replicas": 2,
    "target_ongoing_requests": 3,
    "look_back_period_s": 2,
    "metrics_interval_s": 0.5,
    "upscale_delay_s": 4,
    "downscale_delay_s": 6,
}


@pytest.mark.timeout(900)
def test_scaling_down_finishes_the_requests_in_flight(scaling):
    with running_cluster({}, cpu_model(MODEL, autoscaling=SCALING)) as cluster:
        with cluster.busy(6) as growing:
            eventually(lambda: len(cluster.replicas()) == 2)
        with cluster.busy(2, tokens=3000) as shrinking:
            eventually(lambda: len(cluster.replicas()) == 1)
    assert_finished(growing + shrinking)
