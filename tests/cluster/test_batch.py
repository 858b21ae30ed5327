"""`strictserve batch` with no URL: on a cluster of its own, and beside another application."""

import json
import subprocess
import sys

import httpx
import psutil

from benchmarks import servers
from tests import hub
from tests.cluster.watching import eventually
from tests.deployments.jobs.batch.jobs import row

SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
ENGINE = [f"--engine={key}={json.dumps(value)}" for key, value in servers.DUMMY_ENGINE.items()]
BATCH = [sys.executable, "-m", "deployments.cli", "batch"]
ENVIRONMENT = servers.QUICK_START | {"PYTHONPATH": str(servers.ROOT)}

NEIGHBOUR = """
import sys, time, ray
from ray import serve
from ray._private.utils import write_ray_address

cluster = ray.init(address="local", include_dashboard=False)
write_ray_address(cluster.address_info["gcs_address"])  # as `ray start` does
serve.start(http_options={"port": int(sys.argv[1])})

@serve.deployment(ray_actor_options={"num_cpus": 0})
def neighbour():
    return serve.get_replica_context().replica_id.unique_id

serve.run(neighbour.bind())
time.sleep(3600)
"""


def rows(count):
    model = hub.download(servers.SMALL_MODEL, hub.CONFIGS)
    fields = {"model": model, "response_format": FORMAT, "max_tokens": 20}
    return b"".join(row(f"r{number}", **fields) + b"\n" for number in range(count))


def documents(path):
    replies = [json.loads(line)["response"]["body"] for line in path.read_text().splitlines()]
    return [json.loads(reply["choices"][0]["message"]["content"]) for reply in replies]


def test_it_serves_the_model_that_the_rows_name_and_leaves_nothing(scaling, tmp_path):
    source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_bytes(rows(20))
    with servers.started([*BATCH, source, target, *ENGINE], 0, ENVIRONMENT) as job:
        status = job.process.wait()
        print(job.log.read_text())
        assert status == 0
        eventually(lambda: not job.processes(), 5)
    assert [type(each["ok"]) for each in documents(target)] == [bool] * 20


def test_on_a_cluster_it_leaves_another_application_alone_even_when_killed(scaling, tmp_path):
    port, target = servers.free_port(), tmp_path / "out.jsonl"
    with servers.started(
        [sys.executable, "-c", NEIGHBOUR, str(port)], port, ENVIRONMENT
    ) as cluster:
        cluster.wait_for("/")
        replica = httpx.get(cluster.url).text

        def routes():
            return list(httpx.get(f"{cluster.url}/-/routes").json())

        def replicas(application):
            titles = (each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]))
            return [title for title in titles if application in " ".join(title)]

        command = [*BATCH, "-", target, *ENGINE]
        job = subprocess.Popen(command, stdin=subprocess.PIPE, env=cluster.env, bufsize=0)
        job.stdin.write(rows(20))
        eventually(lambda: job.poll() or (target.exists() and len(documents(target)) == 20), 300)
        (application,) = (route.strip("/") for route in routes() if route != "/")
        assert job.poll() is None and replicas(application)
        job.kill()
        eventually(lambda: routes() == ["/"] and not replicas(application), 60)
        assert httpx.get(cluster.url).text == replica
