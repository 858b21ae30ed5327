"""Runs the service for a job that was given no URL.

It runs in a process of its own, which holds one end of a socket. The job sends its arguments, and
gets a URL back. When the job's end closes, even by a kill, this process removes what it started,
so no GPU stays reserved.
"""

import argparse
import math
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

MODEL_REPLICAS_PER_INGRESS = 4  # The ingress starts at this ratio, and grows to one for each.


def cluster_address() -> str | None:
    """Returns the address of the cluster that `ray.init()` would join, or None if there is none.

    Ray itself cannot be asked, because it must not be imported before its variables are set.
    """
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    folder = os.environ.get("RAY_TMPDIR", os.environ.get("TMPDIR", "/tmp"))
    with suppress(FileNotFoundError):
        return Path(folder, "ray", "ray_current_cluster").read_text().strip()
    return None


def replicas_that_fit(gpus_per_replica: float, free_by_node: Iterable[Mapping[str, float]]) -> int:
    """Counts the replicas that the free GPUs hold. A replica's GPUs must all be on one node."""
    if not gpus_per_replica:
        return 1
    if count := sum(int(free.get("GPU", 0) // gpus_per_replica) for free in free_by_node):
        return count
    raise ValueError(
        f"a replica needs {gpus_per_replica:g} GPUs, and no node has so many free. "
        "With --replicas, the job waits for them"
    )


def _serve_until_job_ends(job_socket: socket.socket) -> int:
    with job_socket.makefile("rb") as messages:
        arguments = pickle.load(messages)
    address = cluster_address()

    def stop_with_the_job() -> None:
        with suppress(OSError):
            job_socket.recv(1)
        os.kill(os.getpid(), signal.SIGINT)

    def start_and_serve(console: Console) -> None:
        threading.Thread(target=stop_with_the_job, daemon=True).start()
        _run_service(arguments, address, console, job_socket)

    return supervise(start_and_serve, arguments.verbose, is_local=not address)


def _run_service(
    arguments: argparse.Namespace, address: str | None, console: Console, job_socket: socket.socket
) -> None:
    """Deploys the service under a name and a route of its own, to replace no other application."""
    from ray import serve

    from deployments.serve_internals.cluster_state import is_serve_running, proxy_http_options
    from deployments.tenancy.api_keys import load_keys

    check_model(arguments.model)
    console.say(f"Using the Ray cluster at {address}." if address else "Starting Ray and vLLM.")
    settings = settings_for(arguments, CPU_MODEL, GPU_MODEL)
    name = f"strictserve-batch-{secrets.token_hex(4)}"
    service = Service(console, arguments.verbose, address or "local", name)
    _set_replica_counts(settings, arguments.replicas)
    starts_serve = not is_serve_running()
    try:
        if starts_serve:
            load_keys(settings, arguments.host)
            service.listen(arguments.host, check_port(arguments.host, arguments.port or 0))
        http = proxy_http_options()
        load_keys(settings, http.host)
        service.deploy(settings, f"/{name}")
        job_socket.sendall(f"{url_of(http.host, http.port)}/{name}/v1\n".encode())
        service.watch()
    finally:
        on_signals(signal.SIG_IGN)
        if address:  # A private cluster needs no cleanup, because it ends with this process.
            others = serve.status().applications.keys() - {name}
            if starts_serve and not others:
                serve.shutdown()
            elif name in serve.status().applications:
                serve.delete(name)


def _set_replica_counts(settings: "Settings", replicas: int | None) -> None:
    from deployments.serve_internals.cluster_state import free_resources_by_node

    (model,) = settings.models
    replicas = replicas or replicas_that_fit(model.gpus, free_resources_by_node())
    model.autoscaling = {"min_replicas": replicas, "max_replicas": replicas}
    settings.ingress.autoscaling = {
        "min_replicas": math.ceil(replicas / MODEL_REPLICAS_PER_INGRESS),
        "max_replicas": replicas,
    }
    # The workers of an existing cluster do not inherit this process's variables.
    if cache_gib := os.environ.get("VLLM_CPU_KVCACHE_SPACE"):
        model.env["VLLM_CPU_KVCACHE_SPACE"] = cache_gib


if __name__ == "__main__":
    inherited_socket = socket.socket(fileno=int(sys.argv[1]))
    inherited_socket.set_inheritable(False)
    sys.exit(_serve_until_job_ends(inherited_socket))
