"""Names and limits, as they are written beside keys."""

import pytest

from deployments.config import Settings
from deployments.tenancy.api_keys import VARIABLE, ApiKey, Limits, load_keys

LONG = "SECRET-0123456789"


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
    keys = load(f"SECRET1 name=search {limits}", LONG, "SECRET3 name=ads.eu-1")
    assert keys == [
        ApiKey("SECRET1", "search", Limits(6, 900, 2)),
        ApiKey(LONG),
        ApiKey("SECRET3", "ads.eu-1"),
    ]
    assert "SECRET" not in repr(keys)


def test_a_key_with_signs_in_it_is_still_only_a_key(load):
    secrets = ["team:abc", "YWJjZA==", "abcd=", "a=B=c", "x#y"]
    assert load(*secrets) == list(map(ApiKey, secrets))


def test_comments_blank_lines_and_byte_order_marks_change_nothing(load):
    text = "\ufeff# search, ads\r\n\r\n one name=search \r\n\ufeff#old\r\n\ttwo\r\n"
    assert load(text) == [ApiKey("one", "search"), ApiKey("two")]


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
        ([f"{LONG} name=a", LONG], "listed as both"),
        (["SECRET name=search tokens_per_minute=2,000,000"], "cannot hold a comma"),
        (["SECRET name=a tokens_per_minute=2,000 name=b"], "cannot hold a comma"),
        (["SECRET name=search,ads"], "cannot hold a comma"),
        (["SECRET name=data, science"], "cannot hold a comma"),
        (["SECRET name=data science"], "line 1.*only these may follow"),
        (["SECRET name = search"], "line 1.*no space inside"),
        (["SECRET SECRET2"], "only these may follow"),
        (["SECRET # search team"], "line 1.*a comment needs a line of its own"),
        (["SECRET name=a #search"], "a comment needs a line of its own"),
        (["SECRET", "Name=search"], "must come before"),
        (["SECRET", "tokens-per-minute=5"], "must come before"),
        (["SECRET", "---"], "not a key"),
        (["[search]", "SECRET"], "not a key"),
        (['"SECRET"'], "not a key"),
        (["${SECRET}"], "not a key"),
        (["SECRET\u200b"], "not a key"),
        (["# SECRET"], "holds no keys"),
        (["SECRET name=a concurrent_requests=1", "SECRET2 name=a"], "the same limits"),
    ],
)
def test_a_mistake_is_named_without_the_key(load, lines, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        load(*lines)
    assert "SECRET" not in str(refusal.value)
