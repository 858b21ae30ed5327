"""Measures `strictserve batch`: its throughput against a plain client's, and its memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random
from socket import create_server, socket
from typing import Any, NamedTuple

from aiohttp import web

from benchmarks import load, servers
from benchmarks.common import print_table
from benchmarks.load import Target
from benchmarks.rounds import interleave, median_and_range, ratios
from benchmarks.serving import SAME_PROMPT
from benchmarks.workloads import CLASSIFICATION

CLIENTS = 100  # enough to fill the engine


class Run(NamedTuple):
    succeeded: int
    seconds: float  # for the whole command, including Python's start
    cpu_seconds: float
    peak_mb: float


def run_job(url: str, folder: Path) -> Run:
    files = [str(folder / name) for name in ("in.jsonl", "out.jsonl")]
    command = [sys.executable, "-m", "deployments.cli", "batch", *files, "--url", f"{url}/v1"]
    started = time.perf_counter()
    job = subprocess.Popen(command)
    _, status, usage = os.wait4(job.pid, 0)
    seconds, job.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
    if job.returncode not in (0, 1):
        raise RuntimeError(f"the job exited with {job.returncode}")
    with open(files[1]) as lines:
        succeeded = sum(json.loads(line)["error"] is None for line in lines)
    return Run(succeeded, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


@contextmanager
def input_folder(bodies: Iterable[dict[str, Any]]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        with open(Path(folder, "in.jsonl"), "w") as file:
            for number, body in enumerate(bodies):
                row = {"custom_id": f"row-{number}", "url": "/v1/chat/completions", "body": body}
                print(json.dumps(row | {"method": "POST"}), file=file)
        yield Path(folder)


def _documents_per_second(count: int, target: Target, random: Random) -> float:
    cases = [CLASSIFICATION.case(random) for _ in range(count)]
    if target.name == "client":
        return load.documents(target, CLASSIFICATION.schema, cases, CLIENTS).rate
    budget = {"max_tokens": load.DOCUMENT_BUDGET_TOKENS}
    with input_folder(
        target.body(c.prompt, CLASSIFICATION.schema, **budget) for c in cases
    ) as folder:
        run = run_job(target.url, folder)
    return run.succeeded / run.seconds


def compare_throughput(url: str, rounds: int, count: int) -> None:
    targets = [Target(name, url, "m", SAME_PROMPT) for name in ("batch", "client")]
    _documents_per_second(2 * CLIENTS, targets[1], Random(-1))
    ours, theirs = interleave(targets, rounds, partial(_documents_per_second, count))
    cells = [
        median_and_range(ours, 1),
        median_and_range(theirs, 1),
        median_and_range(ratios(ours, theirs)),
    ]
    print_table([f"{count} rows", "batch", f"{CLIENTS} clients", "ratio"], [["a second", *cells]])


def _serve_fixed_replies(listener: socket) -> None:
    """Stands in for a cluster, because an engine on a CPU is too slow for so many rows."""
    reply = json.dumps({"choices": [{"message": {"content": "x" * 500}}]})

    async def answer(request: web.Request) -> web.Response:
        await request.read()
        return web.Response(text=reply)

    async def models(request: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "m"}]})

    app = web.Application()
    app.add_routes([web.get("/v1/models", models), web.post("/v1/chat/completions", answer)])
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=4096)


@contextmanager
def _stub_server() -> Iterator[str]:
    with create_server(("127.0.0.1", 0)) as listener:
        server = get_context("fork").Process(target=_serve_fixed_replies, args=(listener,))
        server.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.kill()


def compare_memory(count: int) -> None:
    table = []
    with _stub_server() as url:
        for rows, size in ((count, 1000), (count, 10_000), (10 * count, 1000)):
            body = Target("", url, "m", {}).body("x" * size, CLASSIFICATION.schema)
            with input_folder(body for _ in range(rows)) as folder:
                run, rerun = run_job(url, folder), run_job(url, folder)
            cells = [f"{run.peak_mb:.0f}", f"{run.cpu_seconds / rows * 1000:.2f}"]
            table.append([f"{run.succeeded:,}", f"{size:,}", *cells, f"{rerun.seconds:.0f}"])
    print_table(["rows", "bytes a prompt", "peak MiB", "CPU ms a row", "s for a rerun"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("throughput", "memory"))
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--rows", type=int, default=3000, help="in a turn of the throughput")
    parser.add_argument("--memory-rows", type=int, default=30_000, help="in the smallest file")
    arguments = parser.parse_args()
    if arguments.only != "memory":
        with servers.one_model("m", servers.DUMMY_ENGINE, {}) as server:
            compare_throughput(server.url, arguments.rounds, arguments.rows)
    if arguments.only != "throughput":
        compare_memory(arguments.memory_rows)


if __name__ == "__main__":
    main()
