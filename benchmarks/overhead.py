"""Measures the CPU time of the processes in front of the engine."""

import argparse
import runpy
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, NamedTuple

import psutil

from benchmarks import load, servers
from benchmarks.common import print_table
from benchmarks.rounds import median_and_range, ratios
from benchmarks.workloads import CLASSIFICATION
from deployments.local import SERVE_TUNING

# How the titles of each tier's processes start. A tier's child processes count too, except for the
# replica's, which are the engine.
TIERS = {
    "proxy": ("ray::ProxyActor", "ray::HAProxyManager"),
    "ingress": ("ray::ServeReplica:strictserve:ingress",),
    "replica": ("ray::ServeReplica:strictserve:model",),
}
DOCUMENTS, CLIENTS, STREAM_TOKENS = 400, 32, 256
FULL_BATCH, REPLY_TOKENS = 128, 100


class Scenario(NamedTuple):
    name: str
    run: Callable[[load.Target], int]  # It returns how many units, such as documents, it asked for.


def documents(target: load.Target, count: int = DOCUMENTS) -> int:
    cases = [CLASSIFICATION.case(Random(seed)) for seed in range(count)]
    if None in load.documents(target, CLASSIFICATION.schema, cases, CLIENTS).values:
        raise RuntimeError(f"{target.name} gave no valid document")
    return count


def streamed_tokens(target: load.Target) -> int:
    load.streamed_tokens_per_second(target, _stories(CLIENTS), STREAM_TOKENS)
    return CLIENTS * STREAM_TOKENS


def long_replies(target: load.Target, stream: bool) -> int:
    prompts = _stories(FULL_BATCH)
    if stream:
        load.streamed_tokens_per_second(target, prompts, REPLY_TOKENS)
    else:
        bodies = [target.body(each, max_tokens=REPLY_TOKENS, ignore_eos=True) for each in prompts]
        load.replies(target, bodies, FULL_BATCH)
    return FULL_BATCH


def _stories(count: int) -> list[str]:
    return [f"Tell story number {number}." for number in range(count)]


SCENARIOS = [
    Scenario("a document", documents),
    Scenario("a streamed token", streamed_tokens),
    Scenario("a reply of 100 tokens", partial(long_replies, stream=False)),
    Scenario("the same, streamed", partial(long_replies, stream=True)),
]


def cpu_seconds(server: servers.Server) -> list[float]:
    processes, totals = server.processes(), []
    for tier, titles in TIERS.items():
        group = [each for each in processes if "".join(each.cmdline()).startswith(titles)]
        if tier != "replica":
            group += [child for each in group for child in each.children()]
        totals.append(sum(sum(each.cpu_times()[:2]) for each in group))
    return totals


def cpu_ms_per_unit(server: servers.Server, target: load.Target, scenario: Scenario) -> list[float]:
    before = cpu_seconds(server)
    count = scenario.run(target)
    spent = zip(before, cpu_seconds(server), strict=True)
    return [(end - start) * 1000 / count for start, end in spent]


def start(
    stack: ExitStack, root: Path, env: Mapping[str, str | None], **settings: Any
) -> servers.Server:
    """Starts a server with the code and the config of the checkout at `root`."""
    engine = servers.DUMMY_ENGINE | {"max_num_seqs": FULL_BATCH}
    model = servers.cpu_model("m", engine, max_ongoing_requests=FULL_BATCH, **settings)
    config = servers.cpu_config({"models": [model]}, servers.free_port(), root)
    variables = {**servers.QUICK_START, "PYTHONPATH": str(root), **env}
    return stack.enter_context(servers.serve_run(config, variables))


def start_commit(stack: ExitStack, commit: str) -> servers.Server:
    root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    archive = subprocess.check_output(["git", "archive", commit], cwd=servers.ROOT)
    subprocess.run(["tar", "--extract"], input=archive, cwd=root, check=True)
    tuning = runpy.run_path(str(root / "deployments/local.py"))["SERVE_TUNING"]
    return start(stack, root, dict.fromkeys(SERVE_TUNING) | tuning)


def compare(running: dict[str, servers.Server], rounds: int) -> None:
    targets = {name: load.Target(name, each.url, "m", {}) for name, each in running.items()}
    for target in targets.values():
        documents(target, 2 * CLIENTS)  # Warm it up.
    for scenario in SCENARIOS:
        costs: dict[str, list[list[float]]] = {name: [] for name in running}
        for _ in range(rounds):
            for name, server in running.items():
                costs[name].append(cpu_ms_per_unit(server, targets[name], scenario))
        sums = {name: list(map(sum, each)) for name, each in costs.items()}
        baseline = next(iter(sums.values()))
        rows = [
            [
                name,
                *(f"{median(tier):.3g}" for tier in zip(*costs[name], strict=True)),
                f"{median(sums[name]):.3g}",
                median_and_range(ratios(sums[name], baseline)),
            ]
            for name in running
        ]
        print_table([f"ms of CPU time for {scenario.name}", *TIERS, "sum", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="also with this commit's code")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--gap", type=int, metavar="MS", help="also with this `stream_gap_ms`")
    parser.add_argument("--haproxy", action="store_true", help="also with Serve's HAProxy mode")
    arguments = parser.parse_args()
    if arguments.haproxy and set(psutil.net_if_addrs()) != {"lo"}:
        parser.error("HAProxy listens on every interface: use a network namespace with only `lo`")
    with ExitStack() as stack:
        running = {"this checkout": start(stack, servers.ROOT, {})}
        if arguments.against:
            running[arguments.against] = start_commit(stack, arguments.against)
        if (gap := arguments.gap) is not None:
            running[f"`stream_gap_ms: {gap}`"] = start(stack, servers.ROOT, {}, stream_gap_ms=gap)
        if arguments.haproxy:
            running["with HAProxy"] = start(stack, servers.ROOT, {"RAY_SERVE_ENABLE_HA_PROXY": "1"})
        compare(running, arguments.rounds)


if __name__ == "__main__":
    main()
