"""The `strictserve` command: its default model's answers, and starts that must fail."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from benchmarks import servers
from deployments.cli.defaults import CPU_MODEL
from tests import hub
from tests.cluster.right_answers import CASES
from tests.cluster.watching import eventually
from tests.live.asking import user

COMMAND = str(Path(sys.executable).with_name("strictserve"))


@pytest.fixture(scope="module")
def server():
    port = servers.free_port()
    # From a folder, it has no cause to contact any other machine.
    model = hub.download(CPU_MODEL, (*hub.CONFIGS, hub.TEMPLATE, hub.WEIGHTS))
    command = [COMMAND, model, "--port", str(port)]
    with servers.started(command, port, servers.QUICK_START) as server:
        server.wait_for("/health/ready")
        yield server


@pytest.fixture(scope="module")
def replies(server):
    """All are asked at once, for a batch costs little more than one request."""
    with httpx.Client(base_url=f"{server.url}/v1", timeout=300) as http:
        model = http.get("models").json()["data"][0]["id"]

        def ask(case):
            body = {
                "model": model,
                "messages": user(case.prompt),
                "temperature": 0,
                "max_tokens": 60,
            }
            return http.post("chat/completions", json=body | case.fields).json()

        with ThreadPoolExecutor(len(CASES)) as pool:
            return dict(zip(CASES, pool.map(ask, CASES.values()), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_the_default_model_gives_the_right_values(replies, name):
    case = CASES[name]
    assert case.read(replies[name]) == case.expected, replies[name]


@pytest.mark.parametrize(
    ("state", "animal"), [("The dog barked all night.", "dog"), ("The owl hooted.", "owl")]
)
def test_the_default_model_makes_the_right_decision(server, state, animal):
    options = dict.fromkeys(["cat", "dog", "owl"])
    question = {"type": "choice", "instructions": "Which animal?", "criteria": options}
    with httpx.Client(base_url=f"{server.url}/v1", timeout=120) as http:
        model = http.get("models").json()["data"][0]["id"]
        body = {"model": model, "state": state, "questions": {"animal": question}}
        assert http.post("systemone", json=body).json()["answers"]["animal"]["choice"] == animal


def test_it_serves_the_request_that_it_prints_and_ctrl_c_leaves_nothing(server):
    eventually(lambda: "curl " in server.log.read_text())
    output = server.log.read_text()
    assert f"{server.url}/playground" in output
    lines = output[: output.index("\nReady at")].splitlines()
    ours = ("Starting ", "The logs ", "Loading ", "Still loading")
    assert [line for line in lines if not line.startswith(ours)] == []
    _, url, _, body = shlex.split(
        next(line for line in output.splitlines() if line.startswith("curl "))
    )
    reply = httpx.post(url, json=json.loads(body) | {"temperature": 0}, timeout=120)
    assert set(json.loads(reply.json()["choices"][0]["message"]["content"])) == {"city", "country"}
    processes = server.processes()
    peers = {c.raddr.ip for process in processes for c in process.net_connections() if c.raddr}
    assert peers <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    os.killpg(server.process.pid, signal.SIGINT)
    assert server.process.wait(30) == 0
    eventually(lambda: not server.processes(), 5)


def test_it_names_a_folder_that_is_missing(tmp_path):
    run = subprocess.run([COMMAND, tmp_path / "gone"], capture_output=True, text=True)
    assert run.returncode == 1 and f"there is no model at {tmp_path}/gone" in run.stderr


def test_it_names_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        run = subprocess.run([COMMAND, "--port", port], capture_output=True, text=True)
    assert run.returncode == 1 and f"cannot listen on 127.0.0.1:{port}" in run.stderr


def test_it_refuses_to_be_open_to_the_network_by_accident():
    command = [COMMAND, "--host", "0.0.0.0", "--port", str(servers.free_port())]
    run = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"STRICTSERVE_API_KEYS": ""}
    )
    assert run.returncode == 1 and "needs an API key" in run.stderr
