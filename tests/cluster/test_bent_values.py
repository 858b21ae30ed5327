"""The metric of bent values. It needs real weights, as a random model means no value."""

import re

from benchmarks import servers
from tests import hub
from tests.cluster.watching import MODEL, eventually, running_cluster
from tests.driving import INTEGER, record

METRIC = "ray_strictserve_bent_values_total"


def test_refused_and_accepted_values_are_counted_as_the_dashboard_expects(scaling):
    hub.download(servers.SMALL_MODEL)
    assert (
        f"by (model, outcome) (rate({METRIC}[" in (servers.ROOT / "deploy/grafana.json").read_text()
    )
    body = {
        "model": MODEL,
        "prompt": '{"amount": 2500}\n' * 3,
        "json_schema": record(amount=INTEGER | {"maximum": 1000}),
        "temperature": 0,
        "max_tokens": 20,
    }
    with running_cluster({}, servers.cpu_model(MODEL, servers.CPU_ENGINE)) as cluster:
        for on_altered, status in (("error", 400), ("accept", 200), ("accept", 200)):
            options = {"json_options": {"on_altered": on_altered}}
            assert cluster.http.post("/v1/completions", json=body | options).status_code == status

        def counts():
            line = rf'^{METRIC}\{{.*model="{MODEL}".*outcome="(\w+)".*\}} (\d+)'
            return dict(re.findall(line, cluster.metrics(), re.MULTILINE))

        eventually(lambda: counts() == {"refused": "1", "accepted": "2"}, 60)
