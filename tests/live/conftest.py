"""One real server for this folder: `serve run` on the CPU config, with a second, dummy model."""

import httpx
import openai
import pytest

from benchmarks import servers
from tests import hub
from tests.live.asking import DUMMY, THINKING_TEMPLATE


@pytest.fixture(scope="package")
def server():
    hub.download(servers.SMALL_MODEL)
    config = servers.cpu_config({}, servers.free_port())
    thinking = {
        "chat_template": THINKING_TEMPLATE,
        "reasoning": {"start": "<think>", "end": "</think>"},
    }
    config["applications"][0]["args"]["models"].append(servers.cpu_model(DUMMY, **thinking))
    with servers.serve_run(config, servers.QUICK_START) as server:
        yield server


@pytest.fixture(scope="package")
def base_url(server):
    return f"{server.url}/v1"


@pytest.fixture(scope="package")
def sdk(base_url):
    return openai.OpenAI(base_url=base_url, api_key="none", max_retries=0)


@pytest.fixture(scope="package")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120) as client:
        yield client
