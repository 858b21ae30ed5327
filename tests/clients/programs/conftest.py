"""Real clients as programs of their own: installed apart, and set up as the manual says."""

import os
import pwd
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from benchmarks import servers

MODEL = "ibm-granite/granite-4.0-350m"  # the smallest that we know to use tools well
HERE = Path(__file__).parent


@pytest.fixture(scope="package")
def install():
    """Tests run in an empty home, but installers need the settings in the real one."""
    env = os.environ | {"HOME": pwd.getpwuid(os.getuid()).pw_dir}
    return lambda *command, cwd=None: subprocess.run(command, cwd=cwd, env=env, check=True)


@pytest.fixture(scope="package")
def node_project(install, tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    for name in ("package.json", "ai_sdk.js"):
        shutil.copy(HERE / name, folder)
    install("npm", "install", "--no-audit", "--no-update-notifier", "--ignore-scripts", cwd=folder)
    return folder


@pytest.fixture(scope="package")
def base_url():
    model = servers.cpu_model("local", servers.CPU_ENGINE | {"max_model_len": 8192}, model=MODEL)
    model["engine"]["override_generation_config"] = {"temperature": 0}
    two = {"num_cpus": 0, "autoscaling": {"min_replicas": 2, "max_replicas": 2}}
    config = servers.cpu_config({"models": [model], "ingress": two}, servers.free_port())
    with servers.serve_run(config, {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}) as server:
        yield f"{server.url}/v1"


@pytest.fixture
def from_the_manual():
    def block(language, base_url):
        page = (servers.ROOT / "docs/migrating.md").read_text()
        (code,) = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
        return code.replace("http://HOST:8000/v1", base_url).replace("MODEL", "local")

    return block


@pytest.fixture
def run(tmp_path):
    """Runs a program in an empty home. Its way off the machine is a proxy that must go unused."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], address)
        env |= {"NO_PROXY": "127.0.0.1", "PATH": os.environ["PATH"], "HOME": str(tmp_path)}

        def run(*command, cwd=tmp_path, **more):
            options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
            return subprocess.run(command, cwd=cwd, env=env | more, timeout=900, **options)

        yield run
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
