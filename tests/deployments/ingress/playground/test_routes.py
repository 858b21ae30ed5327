"""The playground's routes. tests/clients/playground has the page in a browser."""

import re

import pytest
from starlette.testclient import TestClient

from deployments.ingress.application import create_app
from deployments.ingress.playground import lint
from deployments.protocol.requests import Compiled

CHECK = {"model": "m", "schema": {"type": "null"}}
KEY = {"Authorization": "Bearer key"}


@pytest.fixture
def http(backend):
    async def check_format(model, format):
        return Compiled("key", b"", None, (f"{model} {format.text}",))

    backend.check_format = check_format
    with TestClient(create_app(backend, ["key"], 10_000, playground=True)) as http:
        yield http


def test_the_page_and_all_that_it_loads_need_no_key(http):
    page = http.get("/playground")
    assert "default-src 'self'" in page.headers["content-security-policy"]
    paths = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    for path in paths:  # it grows as imports are found
        imported = re.findall(r'from "\./(.+)"', http.get(f"/{path}").raise_for_status().text)
        paths += {f"playground/static/{name}" for name in imported} - set(paths)
    assert "playground/static/server.js" in paths


@pytest.mark.parametrize("path", ["/", "/playground/"])
@pytest.mark.parametrize("prefix", ["", "/llm"])
def test_addresses_near_the_page_lead_to_it(backend, prefix, path):
    http = TestClient(create_app(backend, ["key"], 1000, playground=True), root_path=prefix)
    page = http.get(prefix + path)
    assert (page.status_code, page.url.path) == (200, f"{prefix}/playground")


def test_only_the_pages_own_files_are_served(http):
    for name in ("routes.py", "..%2Froutes.py", "index.html"):
        assert http.get(f"/playground/static/{name}", headers=KEY).status_code == 404


def test_checking_a_schema_needs_a_key_and_a_model(http):
    assert http.post("/playground/check", json=CHECK).status_code == 401
    other = http.post("/playground/check", json=CHECK | {"model": "other"}, headers=KEY)
    assert other.json()["error"]["code"] == "model_not_found"
    (checked,) = http.post("/playground/check", json=CHECK, headers=KEY).json()["checked_after"]
    assert re.fullmatch(r'm \{"type": ?"null"\}', checked)


def warnings_for(http, schema):
    reply = http.post("/playground/check", json=CHECK | {"schema": schema}, headers=KEY)
    return [(each["pointer"], each["detail"]) for each in reply.json()["warnings"]]


def test_a_check_gives_likely_mistakes_and_liberties_and_only_so_many(http):
    assert warnings_for(http, {"type": "string", "maxLength": 3}) == []
    ((pointer, detail),) = warnings_for(http, {"type": "string", "maxLenght": 3})
    assert pointer == "/maxLenght" and '"maxLength"' in detail
    ((pointer, _),) = warnings_for(http, {"type": "string", "title": None})
    assert pointer == "/title"
    many = warnings_for(http, {"anyOf": [{"type": "string", "maxLenght": 3}] * 25})
    assert len(many) == lint.MAX_WARNINGS + 1 and many[-1] == ("", "and 5 more.")


@pytest.mark.parametrize("path", ["/", "/playground", "/playground/static/page.js"])
def test_it_can_be_turned_off(backend, path):
    http = TestClient(create_app(backend, ["key"], 1000, playground=False))
    assert http.get(path).status_code == 401
    assert http.get(path, headers=KEY).status_code == 404
    assert http.post("/playground/check", json=CHECK, headers=KEY).status_code == 404
