"""Names and limits, as they are written beside keys."""

import pytest

from deployments.config import Settings
from deployments.ingress.keys import VARIABLE, Key, Limits, load_keys


@pytest.fixture(params=["file", "variable"])
def load(request, tmp_path, monkeypatch):
    def load(*lines):
        path = tmp_path / "keys" if request.param == "file" else None
        monkeypatch.setenv(VARIABLE, "" if path else ",".join(lines))
        if path:
            path.write_text("\r\n".join(lines))
        return load_keys(Settings(models=[{"model": "m"}], api_key_file=path), "0.0.0.0")

    return load


def test_names_and_limits_follow_their_key(load):
    limits = "requests_per_minute=6\ttokens_per_minute=900  concurrent_requests=2"
    keys = load(f"SECRET1 name=search {limits}", "SECRET2", "SECRET3 name=ads.eu-1")
    assert keys == [
        Key("SECRET1", "search", Limits(6, 900, 2)),
        Key("SECRET2"),
        Key("SECRET3", "ads.eu-1"),
    ]
    assert "SECRET" not in repr(keys)


def test_a_key_with_signs_in_it_is_still_only_a_key(load):
    secrets = ["team:abc", "YWJjZA==", "abcd=", "a=B=c", "x#y"]
    assert load(*secrets) == list(map(Key, secrets))


def test_a_line_with_spaces_is_one_key(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    (path := tmp_path / "keys").write_text("correct horse battery\n")
    settings = Settings(models=[{"model": "m"}], api_key_file=path)
    assert load_keys(settings, "0.0.0.0") == [Key("correct horse battery")]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["other", "SECRET nmae=a"], "(line|key) 2: only these may follow"),
        (["SECRET name=a name=b"], "once each"),
        (["SECRET requests_per_minute=5"], "needs name="),
        (['SECRET name=a"b'], "needs name="),
        (["SECRET name=SECRET"], "cannot be the key"),
        (["SECRET name=unnamed"], "cannot be the key"),
        (["name=a SECRET"], "must come before"),
        (["SECRET name=a tokens_per_minute=0"], "above 0"),
        (["SECRET name=a tokens_per_minute=SECRET"], "above 0"),
        (["SECRET name=a", "SECRET"], "listed as both"),
        (["SECRET name=a concurrent_requests=1", "SECRET2 name=a"], "the same limits"),
    ],
)
def test_a_mistake_is_named_without_the_key(load, lines, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        load(*lines)
    assert "SECRET" not in str(refusal.value)
