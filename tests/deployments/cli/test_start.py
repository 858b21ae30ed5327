"""What a start says, and its flags. tests/cluster/test_command.py has real starts."""

import json
import shlex
from inspect import getfile

import pytest

from deployments import app
from deployments.cli.arguments import serve_parser
from deployments.cli.logs import RayLogs
from deployments.cli.serve import ready_message, settings_for
from deployments.config import IngressSettings


@pytest.fixture
def settings(monkeypatch):
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    return lambda flags: settings_for(serve_parser().parse_args(flags.split()), "cpu", "gpu")


def test_with_no_flags_the_defaults_are_the_configs(settings):
    assert settings("").ingress == IngressSettings(num_cpus=0)


def test_flags_reach_the_settings(settings):
    given = settings(
        "m --unknown-fields ignore --no-playground --no-stored-responses --tool-syntax hermes "
        "--adapter my-sql=/a=b --adapter law=org/law --image-host a.test --image-host *.b.test"
    )
    ingress, (model,) = given.ingress, given.models
    assert (ingress.unknown_fields, ingress.images.hosts) == ("ignore", ["a.test", "*.b.test"])
    assert not ingress.playground and not ingress.stored_responses.enabled
    assert (model.adapters, model.tool_syntax) == ({"my-sql": "/a=b", "law": "org/law"}, "hermes")
    assert "playground" not in ready_message(given, "127.0.0.1", 80, has_keys=False)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--engine max_len=1", "engine: vLLM has no engine argument 'max_len'$"),
        ("--tool-syntax x", "tool_syntax: it must be one of auto"),
        ("--image-host https://a.test/", "ingress.images.hosts: "),
        ("m --adapter m=/a", "two models are named 'm'$"),
    ],
)
def test_a_bad_flag_gets_one_line(settings, flags, cause):
    with pytest.raises(ValueError, match=f"^{cause}") as refusal:
        settings(flags)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(("host", "shown"), [("0.0.0.0", "127.0.0.1"), ("::1", "[::1]")])
def test_the_welcome_has_addresses_that_can_be_opened(settings, host, shown):
    text = ready_message(settings("it's"), host, 80, has_keys=True)
    _, url, _, header, _, body = shlex.split(text.splitlines()[-1])
    assert f"http://{shown}:80/playground\n" in text and url.startswith(f"http://{shown}:80/v1/")
    assert (header, json.loads(body)["model"]) == ("Authorization: Bearer $KEY", "it's")


def test_only_our_warnings_are_shown_and_each_once(tmp_path):
    def line(level, message, path=None):
        record = {"levelname": level, "message": message, "pathname": path or getfile(app)}
        return json.dumps(record) + "\n"

    (tmp_path / "serve").mkdir()
    file, logs = tmp_path / "serve/replica_a.log", RayLogs(tmp_path)
    chatter = line("INFO", "a") + line("WARNING", "b", getfile(pytest)) + '{"cut\n'
    text = chatter + line("WARNING", "c") + line("ERROR", "d\ne")
    file.write_text(text[:-9])
    assert list(logs.new_warnings()) == ["Warning: c"]
    file.write_text(text)
    assert list(logs.new_warnings()) == ["Error: d\ne"]
    file.write_text(line("WARNING", "after a rotation"))
    assert list(logs.new_warnings()) == ["Warning: after a rotation"]


def traceback(exception):
    frame = ['  File "a.py", line 1, in f', "    g()", "    ^^^"]
    return ["Traceback (most recent call last):", *frame, *frame, *exception.splitlines()]


def test_a_cause_is_the_last_exception_with_all_its_lines(tmp_path):
    lines = ["It failed. Error:", *traceback("KeyError: 1"), *traceback("OSError: a\n  b\nc")]
    assert RayLogs(tmp_path).explain_failure("\n".join(lines)) == "OSError: a\n  b\nc"
    assert RayLogs(tmp_path).explain_failure("The actor died.") == "The actor died."


def test_an_engines_cause_comes_from_the_first_process_to_fail(tmp_path):
    def logged(process, *lines):
        return [f"({process} pid=1) ERROR 01-31 10:00:00 [a.py:1] {line}" for line in lines]

    ranks = [
        logged(f"Worker_TP{rank}", "WorkerProc failed to start.", *traceback(f"OOM: GPU {rank}"))
        for rank in (0, 1)
    ]
    lines = [
        *logged("EngineCore", "An optional kernel is missing.", *traceback("ImportError")),
        *(line for pair in zip(*ranks, strict=True) for line in pair),
        *logged("EngineCore", "EngineCore failed to start.", *traceback("A worker died.")),
    ]
    (tmp_path / "worker-1.out").write_text("\n".join(lines))
    failure = traceback("RuntimeError: Engine core initialization failed. See root cause above.")
    assert RayLogs(tmp_path).explain_failure("\n".join(failure)) == "OOM: GPU 0"
