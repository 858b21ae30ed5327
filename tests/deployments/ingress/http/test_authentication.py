import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from deployments.config import Settings
from deployments.ingress.application import create_app
from deployments.ingress.http.authentication import RequireKey
from deployments.tenancy.api_keys import VARIABLE, load_keys


def settings(**more):
    return Settings(models=[{"model": "m"}], **more)


@pytest.fixture(autouse=True)
def no_keys_in_the_environment(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)


def test_every_route_but_health_needs_a_key(backend):
    http = TestClient(create_app(backend, ["one", "two"], 1000))
    for path in (
        "/v1/models",
        "/v1/models/m",
        "/openapi.json",
        "/v1/chat/completions",
        "/anything",
    ):
        for header in (
            {},
            {"Authorization": "Bearer on"},
            {"Authorization": "Basic one"},
            {"x-api-key": "on"},
        ):
            reply = http.get(path, headers=header)
            assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_api_key")
    assert http.get("/v1/models", headers={"Authorization": "bearer two"}).status_code == 200
    assert http.get("/health").status_code == 200


def test_a_caller_is_known_by_its_key_in_either_header():
    async def tell(scope, receive, send):
        await PlainTextResponse(scope["state"]["caller"])(scope, receive, send)

    http = TestClient(RequireKey(tell, ["one", "two"]))
    bearer, header, both, other = (
        http.get("/", headers=headers).raise_for_status().text
        for headers in (
            {"Authorization": "Bearer one"},
            {"x-api-key": "one"},
            {"Authorization": "Bearer placeholder", "x-api-key": "one"},
            {"x-api-key": "two"},
        )
    )
    assert bearer == header == both != other
    assert "one" not in bearer


def test_keys_come_from_the_environment_and_from_a_file_as_saved(tmp_path, monkeypatch):
    path = tmp_path / "keys"
    path.write_bytes(b"\xef\xbb\xbfthree\r\n\r\n# a comment\r\n four \r\n")
    monkeypatch.setenv(VARIABLE, "one, two")
    keys = load_keys(settings(api_key_file=path), "0.0.0.0")
    assert [key.secret for key in keys] == ["one", "two", "three", "four"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\n", "holds no keys"), ("k".encode("utf-16"), "UTF-8"), (None, "No such file")],
)
def test_a_bad_key_file_never_leaves_the_server_open(tmp_path, content, cause):
    if content:
        (tmp_path / "keys").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        load_keys(settings(api_key_file=tmp_path / "keys"), "127.0.0.1")


def test_beyond_loopback_takes_a_key_or_an_opt_out():
    for host in ("0.0.0.0", "::", "example.org"):
        with pytest.raises(ValueError, match="needs an API key"):
            load_keys(settings(), host)
        assert load_keys(settings(allow_anonymous=True), host) == []
    for host in ("127.0.0.1", "::1", "localhost"):
        assert load_keys(settings(), host) == []
