"""Compares our router with Serve's default on the same four dummy replicas, then kills one.

Serve fixes a deployment's router when a caller first uses it. So the default router is measured
through a second application, whose own ingress replicas call the first one's model.
"""

import argparse
import asyncio
import re
import time
from collections import Counter
from collections.abc import Sequence
from random import Random
from statistics import quantiles
from typing import Any, NamedTuple

import aiohttp
import httpx
from ray import serve
from ray.serve._private.request_router import PowerOfTwoChoicesRequestRouter

from benchmarks import servers
from benchmarks.common import print_table
from benchmarks.load import Target
from benchmarks.workloads import BOOLEAN, CITIES, EXTRACTION, GOODS, JOBS, one_of, record
from deployments import app
from deployments.config import Settings
from deployments.replica.deployment import Replica
from deployments.routing.router import ModelRouter

MODEL, REPLICAS, INGRESS_REPLICAS, CLIENTS = "dummy", 4, 2, 16
SCHEMAS, RULES_PER_PROMPT = 48, 100  # Each schema has its own system prompt, of about 1,400 tokens.
# This KV cache holds half of the system prompts.
KV_CACHE = {"block_size": 32, "num_gpu_blocks_override": 1100}
OURS, DEFAULT = "strictserve", "default"  # the names of the two applications
BUILDS_METRIC, REQUESTS_METRIC = (
    "strictserve_grammar_builds_total",
    "serve_deployment_request_counter_total",
)

Body = dict[str, Any]


class RouterByApplication:
    def __new__(cls, **arguments: Any) -> Any:
        is_ours = serve.get_replica_context().app_name == OURS
        return (ModelRouter if is_ours else PowerOfTwoChoicesRequestRouter)(**arguments)


def build_ours(args: Settings) -> serve.Application:
    (model,) = args.models
    options = app.replica_options(model, args)
    options["request_router_config"]["request_router_class"] = RouterByApplication
    return app.build_ingress({MODEL: serve.deployment(Replica, **options).bind(model)}, args)


def build_default(args: Settings) -> serve.Application:
    name = app.deployment_name(args.models[0], args)
    handle = serve.get_deployment_handle(name, OURS, _check_exists=False)
    return app.build_ingress({MODEL: handle}, args)


def config() -> dict[str, Any]:
    def fixed_replicas(replicas: int) -> dict[str, Any]:
        return {"autoscaling": {"min_replicas": replicas, "max_replicas": replicas}}

    model = servers.cpu_model(MODEL, servers.DUMMY_ENGINE | KV_CACHE, **fixed_replicas(REPLICAS))
    ingress = {"num_cpus": 0, "stored_responses": {"enabled": False}} | fixed_replicas(
        INGRESS_REPLICAS
    )
    config = servers.cpu_config({"models": [model], "ingress": ingress}, servers.free_port())
    ours = config["applications"][0] | {"import_path": "benchmarks.routing:build_ours"}
    default = {"name": DEFAULT, "route_prefix": f"/{DEFAULT}"}
    default["import_path"] = "benchmarks.routing:build_default"
    return config | {"applications": [ours, ours | default]}


def zipf_requests(label: str, seed: int, requests: int, schemas: int = SCHEMAS) -> list[Body]:
    """Requests whose nth schema is n times as rare as the first. A `label` has its own schemas."""
    random, target = Random(seed), Target("", "", MODEL, {"max_tokens": 64})

    def body(number: int) -> Body:
        own, name = Random(number), f"{label}_{number}"
        rules = (
            f"A {own.choice(JOBS)} in {own.choice(CITIES)} may order {own.randrange(99)} "
            f"{own.choice(GOODS)} a year."
            for _ in range(RULES_PER_PROMPT)
        )
        schema = record(**{name: BOOLEAN}, city=one_of(*own.sample(CITIES, 4)))
        body = target.body(EXTRACTION.case(random).prompt, schema)
        body["messages"].insert(0, {"role": "system", "content": " ".join(rules)})
        return body

    weights = [1 / rank for rank in range(1, schemas + 1)]
    return list(map(body, random.choices(range(schemas), weights, k=requests)))


class Reply(NamedTuple):
    is_ok: bool
    seconds: float
    prefilled_tokens: int


async def send(url: str, bodies: Sequence[Body]) -> list[Reply]:
    free_clients = asyncio.Semaphore(CLIENTS)
    async with aiohttp.ClientSession() as session:

        async def send_one(body: Body) -> Reply:
            async with free_clients:
                started = time.perf_counter()
                async with session.post(f"{url}/v1/chat/completions", json=body) as reply:
                    content = await reply.json()
                seconds = time.perf_counter() - started
            if not reply.ok:
                print(content)
                return Reply(False, seconds, 0)
            usage = content["usage"]
            cached = usage["prompt_tokens_details"]["cached_tokens"]
            return Reply(True, seconds, usage["prompt_tokens"] - cached)

        return await asyncio.gather(*map(send_one, bodies))


class Run(NamedTuple):
    replies: list[Reply]
    seconds: float
    builds: int
    by_replica: list[int]  # the calls that each model replica got
    by_ingress: list[int]  # the requests that each ingress replica got


class Cluster:
    def __init__(self, server: servers.Server, metrics_port: int) -> None:
        self._server, self._metrics_url = server, f"http://127.0.0.1:{metrics_port}/metrics"
        self._token = (server.home / ".ray" / "auth_token").read_text().strip()
        self.urls = {DEFAULT: f"{server.url}/{DEFAULT}", OURS: server.url}

    def counters(self) -> Counter[tuple[str, str]]:
        """Reads the counters, by name and replica. A count of requests is named after its tier."""
        time.sleep(4)  # Let Ray export the latest values.
        headers = {"Authorization": f"Bearer {self._token}"}
        text = httpx.get(self._metrics_url, headers=headers, timeout=60).text
        counts: Counter[tuple[str, str]] = Counter()
        pattern = rf"ray_({BUILDS_METRIC}|{REQUESTS_METRIC})\{{(.*)\}} (\S+)"
        for name, tags, value in re.findall(pattern, text):
            labels = dict(re.findall(r'(\w+)="(.*?)"', tags))
            if name == REQUESTS_METRIC:
                name = "ingress" if labels["deployment"] == "ingress" else "replica"
            counts[name, labels["replica"]] += round(float(value))
        return counts

    def run(self, application: str, bodies: Sequence[Body]) -> Run:
        before, started = self.counters(), time.perf_counter()
        replies = asyncio.run(send(self.urls[application], bodies))
        seconds, added = time.perf_counter() - started, self.counters() - before

        def counts_of(wanted: str) -> list[int]:
            return sorted(count for (name, _), count in added.items() if name == wanted)

        return Run(
            replies,
            seconds,
            sum(counts_of(BUILDS_METRIC)),
            counts_of("replica"),
            counts_of("ingress"),
        )

    def wait_for_every_replica(self) -> None:
        for _ in range(40):
            if len(self.run(OURS, zipf_requests("warm", 0, 32)).by_replica) == REPLICAS:
                return
        raise RuntimeError("A replica got no traffic.")

    def kill_a_replica(self) -> None:
        processes = self._server.processes()
        next(each for each in processes if f":model0-{MODEL}" in "".join(each.cmdline())).kill()


def combined(runs: list[Run]) -> Run:
    replies = [reply for run in runs for reply in run.replies]
    return Run(replies, sum(run.seconds for run in runs), sum(run.builds for run in runs), [], [])


def row(name: str, run: Run) -> list[object]:
    percentiles = quantiles([reply.seconds * 1000 for reply in run.replies], n=100)
    return [
        name,
        run.builds,
        f"{sum(reply.prefilled_tokens for reply in run.replies):,}",
        f"{percentiles[49]:,.0f}",
        f"{percentiles[98]:,.0f}",
        f"{len(run.replies) / run.seconds:.1f}",
        sum(not reply.is_ok for reply in run.replies),
        " ".join(map(str, run.by_replica)),
        " ".join(map(str, run.by_ingress)),
    ]


def report(runs: dict[str, Run]) -> None:
    header = ["", "grammar builds", "prefilled tokens", "p50 ms", "p99 ms", "requests/s", "failed"]
    header += ["calls by replica", "requests by ingress replica"]
    print_table(header, [row(name, run) for name, run in runs.items()])


def compare(cluster: Cluster, name: str, rounds: int, requests: int, schemas: int) -> None:
    """Sends both routers the same requests, under different labels. They alternate to go first."""
    runs: dict[str, list[Run]] = {DEFAULT: [], OURS: []}
    for seed in range(rounds):
        for application in (OURS, DEFAULT) if seed % 2 else (DEFAULT, OURS):
            label = f"{name}_{seed}_{application[0]}"
            runs[application].append(
                cluster.run(application, zipf_requests(label, seed, requests, schemas))
            )
    rows: dict[str, Run] = {}
    for application, own in runs.items():
        rows |= {f"{name} {number}, {application}": run for number, run in enumerate(own, 1)}
        if rounds > 1:
            rows[f"{name} in all, {application}"] = combined(own)
    report(rows)


def lose_a_replica(cluster: Cluster, requests: int) -> None:
    """Kills a replica under load, and then shows that its replacement gets its share."""

    async def send_and_kill() -> list[Reply]:
        asyncio.get_running_loop().call_later(2, cluster.kill_a_replica)
        return await send(cluster.urls[OURS], zipf_requests("loss", 0, requests))

    replies = asyncio.run(send_and_kill())
    print(f"\nA replica was killed: {sum(not r.is_ok for r in replies)} of {requests} failed.")
    cluster.wait_for_every_replica()
    report({"after its replacement": cluster.run(OURS, zipf_requests("loss", 1, requests))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=600, help="in a round of the skewed mix")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    port = servers.free_port()
    env = servers.QUICK_START | {
        "PYTHONPATH": str(servers.ROOT),
        "RAY_metrics_report_interval_ms": "1000",
    }
    with servers.serve_run(config(), env, "--metrics-export-port", str(port)) as server:
        server.wait_for(f"/{DEFAULT}/v1/models")
        cluster = Cluster(server, port)
        cluster.wait_for_every_replica()
        cluster.run(DEFAULT, zipf_requests("warm", 0, 32))
        compare(cluster, "skewed", arguments.rounds, arguments.requests, SCHEMAS)
        compare(cluster, "hot", 1, arguments.requests // 2, 1)
        lose_a_replica(cluster, arguments.requests // 3)


if __name__ == "__main__":
    main()
