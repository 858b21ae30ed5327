"""Chromium, and the ingress over a scripted replica. test_real_model.py has a real server."""

import os
import shutil
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect, sync_playwright

from deployments.config import Settings
from deployments.ingress import service
from deployments.ingress.application import create_app
from tests.clients.playground.scripted import MODELS, Replica, serving
from tests.clients.playground.user import KEY

# Or Chromium would call its makers' hosts.
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "install Chromium, or name another build of it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def open_page(chromium):
    """Opens a URL in a new tab. A script error, an alert or a foreign request fails the test."""
    faults, requested, servers = [], [], []

    def answer(dialog):
        if dialog.type != "confirm":
            faults.append(dialog.message)
        dialog.accept()

    def open_page(url, script=""):
        servers.append(url)
        page = context.new_page()
        page.add_init_script(f"{{{script}}}")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", answer)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"{url}/")
        return page

    with chromium.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        yield open_page
    assert faults == []
    assert [url for url in requested if not url.startswith(tuple(servers))] == []


@pytest.fixture(scope="session")
def replicas():
    return {name: Replica() for name in MODELS}


@pytest.fixture
def replica(replicas):
    """That of the model which the page starts with."""
    yield replicas[MODELS[0]]
    for each in replicas.values():
        each.reset()


@pytest.fixture(scope="session")
def serve(replicas):
    """Gives a function that serves the ingress with some keys under a prefix, and gives its URL."""
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        models = [{"model": name, "engine": {"max_model_len": 4096}} for name in MODELS]
        with patch.object(service, "Metrics"):
            backend = portal.call(service.IngressService, Settings(models=models), replicas)
        stack.callback(portal.call, backend.close)

        def serve(keys, prefix):
            app = create_app(backend, keys, 1 << 20, playground=True, local_only=not keys)
            return stack.enter_context(serving(portal, app, prefix))

        yield serve


@pytest.fixture(scope="session")
def url(serve):
    return serve([], "")


@pytest.fixture(scope="session")
def url_with_key_and_prefix(serve):
    return serve([KEY], "/llm")


@pytest.fixture
def page(open_page, url, replica):
    page = open_page(url)
    expect(page.locator("#verdict")).to_contain_text("Accepted")
    return page
