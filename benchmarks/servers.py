"""Starts real servers on loopback for the benchmarks and tests, and ends all their processes."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil
import yaml

from deployments.local import local_environment

ROOT = Path(__file__).parents[1]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CPU_ENGINE = {"dtype": "float32", "enforce_eager": True, "max_model_len": 4096}
ONE_LAYER = {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 64,
}
# A tiny model with random weights, for measuring or testing everything but the model.
DUMMY_ENGINE = CPU_ENGINE | {"load_format": "dummy", "hf_overrides": ONE_LAYER}
# With these, vLLM runs its worker inside its core process, so there is one fewer to start.
QUICK_START = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": "1"}
_ID_VARIABLE = "STRICTSERVE_STARTED_BY"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """A server's processes. In `env`, a value of None unsets the variable.

    Each process inherits the server's id in its environment, so even an orphan can be found.
    """

    def __init__(
        self, command: Sequence[str], port: int, home: Path, env: Mapping[str, str | None]
    ) -> None:
        self.url, self.home, self.log = f"http://127.0.0.1:{port}", home, home / "server.log"
        self._id = secrets.token_hex(8)
        defaults = {_ID_VARIABLE: self._id, "VLLM_CPU_KVCACHE_SPACE": "1", "RAY_TMPDIR": str(home)}
        variables = {**os.environ, **local_environment(home), **defaults, **env}
        self.env = {name: value for name, value in variables.items() if value is not None}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=home, env=self.env, stdout=log, stderr=log, start_new_session=True
            )

    def processes(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_ID_VARIABLE) == self._id:
                    found += [process, *process.children(recursive=True)]
        return list(set(found))

    def wait_for(self, path: str, timeout_s: float = 400) -> None:
        deadline = time.monotonic() + timeout_s
        with httpx.Client(base_url=self.url) as client:
            while time.monotonic() < deadline and self.process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get(path).status_code == 200:
                        return
                time.sleep(0.5)
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()[-6000:]}")

    def kill(self) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@contextmanager
def started(
    command: Sequence[str], port: int, env: Mapping[str, str | None] = {}
) -> Iterator[Server]:
    """Runs the command in a new home folder, and kills it on exit. It does not wait for it."""
    # The folder's name is short because the paths of Ray's sockets must be.
    with tempfile.TemporaryDirectory(prefix="ss", dir="/tmp", ignore_cleanup_errors=True) as home:
        server = Server(command, port, Path(home), env)
        try:
            yield server
        finally:
            server.kill()


def cpu_config(args: Mapping[str, Any], port: int, root: Path = ROOT) -> dict[str, Any]:
    """Loads serve_config.cpu.yaml, with another port and some of its arguments replaced."""
    config: dict[str, Any] = yaml.safe_load((root / "serve_config.cpu.yaml").read_text())
    config["http_options"]["port"] = port
    config["applications"][0]["args"] |= args
    return config


def cpu_model(
    name: str, engine: Mapping[str, Any] = DUMMY_ENGINE, **settings: Any
) -> dict[str, Any]:
    return {
        "model": SMALL_MODEL,
        "name": name,
        "engine": dict(engine),
        "resources": {"num_cpus": 0, "num_gpus": 0},
    } | settings


@contextmanager
def serve_run(
    config: Mapping[str, Any], env: Mapping[str, str | None] = {}, *options: str
) -> Iterator[Server]:
    """Runs `serve run` on the config, and yields once the server is ready for requests."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(config, file)
        file.flush()
        serve = str(Path(sys.executable).with_name("serve"))
        command = [serve, "run", "--address", "local", *options, file.name]
        with started(command, config["http_options"]["port"], env) as server:
            server.wait_for("/health/ready")
            yield server


def one_model(
    name: str, engine: Mapping[str, Any], env: Mapping[str, str | None]
) -> AbstractContextManager[Server]:
    return serve_run(cpu_config({"models": [cpu_model(name, engine)]}, free_port()), env)
