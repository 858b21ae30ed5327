"""Ways to watch a running cluster, and to keep it busy."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil

from benchmarks import servers

KEY = "sk-a-key-for-tests"
MODEL = "elastic"
WINDOW_S = 0.5
FRESH_METRICS = {
    "RAY_metrics_report_interval_ms": "1000",
    "RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
    "RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
}


def eventually(condition, seconds=280):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.25)
    return result


class Cluster:
    def __init__(self, server, config, metrics_port):
        self.server, self.config, self._metrics_port = server, config, metrics_port
        headers = {"Authorization": f"Bearer {KEY}"}
        self.http = httpx.Client(base_url=server.url, headers=headers, timeout=150)
        dashboard = re.search(r"http://127\.0\.0\.1:\d+", server.log.read_text())[0]
        token = (server.home / ".ray" / "auth_token").read_text().strip()
        self._serve = httpx.Client(
            base_url=f"{dashboard}/api/serve",
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
        )

    def replicas(self, name=MODEL):
        """The processes of those that are running."""
        found = []
        for replica in self._details(name, "RUNNING"):
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(replica["pid"]))
        return found

    def proxies(self):
        return [each for each in self.server.processes() if "ProxyActor" in each.name()]

    def starting(self, name=MODEL):
        return self._details(name, "STARTING")

    def _details(self, name, state):
        application = self._serve.get("/applications/").json()["applications"]["strictserve"]
        return [
            replica
            for key, deployment in application["deployments"].items()
            for replica in deployment["replicas"]
            if key.endswith(name) and replica["state"] == state
        ]

    def deploy(self):
        self._serve.put("/applications/", json=self.config).raise_for_status()

    def metrics(self):
        return self._serve.get(f"http://127.0.0.1:{self._metrics_port}/metrics").text

    def logs(self):
        paths = [self.server.log, *(self.server.home / "ray/session_latest/logs").rglob("*.*")]
        return "".join(path.read_text(errors="replace") for path in paths if path.is_file())

    def post(self, tokens, **fields):
        return self.http.post("/v1/completions", json=prose(tokens, **fields))

    def stream(self, tokens, **fields):
        return self.http.stream(
            "POST", "/v1/completions", json=prose(tokens, stream=True, **fields)
        )

    @contextmanager
    def busy(self, clients, tokens=300, pause=0):
        """Streams from so many clients, for ten minutes at most. Yields their replies so far."""
        stop, replies, deadline = threading.Event(), [], time.monotonic() + 600

        def client():
            while not stop.is_set() and time.monotonic() < deadline:
                replies.append(self.post(tokens, stream=True))
                time.sleep(pause if replies[-1].is_success else 0.5)

        with ThreadPoolExecutor(clients) as pool:
            running = [pool.submit(client) for _ in range(clients)]
            try:
                yield replies
            finally:
                stop.set()
        for each in running:
            each.result()


def prose(tokens, **fields):
    return {
        "model": MODEL,
        "prompt": "A confidential prompt",
        "max_tokens": tokens,
        "ignore_eos": True,
    } | fields


def assert_finished(replies):
    assert replies and all(reply.text.endswith("data: [DONE]\n\n") for reply in replies)


def engine_of(replica):
    return next(child for child in replica.children() if "EngineCor" in child.name())


def _load(engine):
    """The share of a core that the step loop uses: the main thread's.

    The whole process would not do. Gloo's threads poll, at up to a tenth of a core when idle.
    """

    def seconds():
        (main,) = (thread for thread in engine.threads() if thread.id == engine.pid)
        return main.user_time + main.system_time

    before = seconds()
    time.sleep(WINDOW_S)
    return (seconds() - before) / WINDOW_S


def is_idle(engine):
    return _load(engine) == 0


def is_busy(engine):
    return _load(engine) > 0.1


@contextmanager
def running_cluster(ingress, *models, env=FRESH_METRICS):
    config = servers.cpu_config(
        {"models": list(models), "ingress": {"num_cpus": 0} | ingress}, servers.free_port()
    )
    env = servers.QUICK_START | {"STRICTSERVE_API_KEYS": KEY} | env
    port = servers.free_port()
    with servers.serve_run(config, env, "--metrics-export-port", str(port)) as server:
        yield Cluster(server, config, port)
