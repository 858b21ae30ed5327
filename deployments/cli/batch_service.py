"""The service of a batch job that was given no URL.

It runs in a process of its own, which holds one end of a socket. The job sends its arguments, and
gets a URL back. When the job's end closes, even by a kill, this process removes what it started,
so no GPU stays reserved.
"""

import argparse
import os
import pickle
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deployments.cli.console import Console
from deployments.cli.defaults import CPU_MODEL, GPU_MODEL
from deployments.cli.serve import settings_for
from deployments.cli.service import Service, check_model, check_port, on_signals, supervise, url_of

if TYPE_CHECKING:
    from deployments.config import Settings


def cluster_address() -> str | None:
    """Where `ray.init()` would look. Ray cannot be asked, for it reads its variables on import."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    folder = os.environ.get("RAY_TMPDIR", os.environ.get("TMPDIR", "/tmp"))
    with suppress(FileNotFoundError):
        return Path(folder, "ray", "ray_current_cluster").read_text().strip()
    return None


def replicas_that_fit(gpus: float, free_by_node: Iterable[Mapping[str, float]]) -> int:
    """A replica's GPUs must all be on one node."""
    if not gpus:
        return 1
    if count := sum(int(free.get("GPU", 0) // gpus) for free in free_by_node):
        return count
    raise ValueError(
        f"a replica needs {gpus:g} GPUs, and no node has so many free. "
        "With --replicas, the job waits for them"
    )


def _host(job: socket.socket) -> int:
    with job.makefile("rb") as messages:
        arguments = pickle.load(messages)
    address = cluster_address()

    def stop_with_the_job() -> None:
        with suppress(OSError):
            job.recv(1)
        os.kill(os.getpid(), signal.SIGINT)

    def work(console: Console) -> None:
        threading.Thread(target=stop_with_the_job, daemon=True).start()
        _serve(arguments, address, console, job)

    return supervise(work, arguments.verbose, is_local=not address)


def _serve(
    arguments: argparse.Namespace, address: str | None, console: Console, job: socket.socket
) -> None:
    """Under a name and a route of its own, so that it replaces no other application."""
    from ray import serve
    from ray.serve.context import _get_global_client

    from deployments.tenancy.api_keys import load_keys

    check_model(arguments.model)
    console.say(f"Using the Ray cluster at {address}." if address else "Starting Ray and vLLM.")
    settings = settings_for(arguments, CPU_MODEL, GPU_MODEL)
    name = f"strictserve-batch-{secrets.token_hex(4)}"
    service = Service(console, arguments.verbose, address or "local", name)
    _size(settings, arguments.replicas)
    # Serve has no public way to ask whether it runs, or where its proxies listen.
    starts_serve = not _get_global_client(raise_if_no_controller_running=False)
    try:
        if starts_serve:
            load_keys(settings, arguments.host)
            service.listen(arguments.host, check_port(arguments.host, arguments.port or 0))
        http = _get_global_client().http_config
        load_keys(settings, http.host)
        service.deploy(settings, f"/{name}")
        job.sendall(f"{url_of(http.host, http.port)}/{name}/v1\n".encode())
        service.watch()
    finally:
        on_signals(signal.SIG_IGN)
        if address:  # a cluster of our own ends with this process
            others = serve.status().applications.keys() - {name}
            if starts_serve and not others:
                serve.shutdown()
            elif name in serve.status().applications:
                serve.delete(name)


def _size(settings: "Settings", replicas: int | None) -> None:
    from ray._private.state import available_resources_per_node

    (model,) = settings.models
    replicas = replicas or replicas_that_fit(model.gpus, available_resources_per_node().values())
    model.autoscaling = {"min_replicas": replicas, "max_replicas": replicas}
    settings.ingress.autoscaling = {"min_replicas": -(-replicas // 4), "max_replicas": replicas}
    if cache := os.environ.get("VLLM_CPU_KVCACHE_SPACE"):  # a cluster's workers would not have it
        model.env["VLLM_CPU_KVCACHE_SPACE"] = cache


if __name__ == "__main__":
    job = socket.socket(fileno=int(sys.argv[1]))
    job.set_inheritable(False)
    sys.exit(_host(job))
