import json
import sys
from io import BytesIO, TextIOWrapper

import pytest

from benchmarks.servers import SMALL_MODEL
from deployments.cli import main
from processors import compile_schema
from tests.driving import INTEGER, STRING, record

SCHEMA = record(count=INTEGER, twice=STRING | {"pattern": r"^(a*)\1$"})


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def run(content, *options):
        path = tmp_path / "schema.json"
        if content is not None:
            path.write_bytes(content)
        monkeypatch.setattr(sys, "argv", ["strictserve", "check", str(path), *options])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    return run


def test_an_accepted_schema_as_an_editor_saves_it(check, vocabulary):
    content = json.dumps(SCHEMA, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    status, output = check(content, "--model", SMALL_MODEL)
    assert status == 0 and "Only checked afterwards: #/properties/twice/pattern\n" in output
    assert f"Smallest budget: {compile_schema(SCHEMA, vocabulary).smallest_budget} tokens" in output
    assert "at most 25 tokens" in check(content)[1]


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (
            json.dumps(record(a={"enum": []})).encode(),
            1,
            "(unsatisfiable_schema) at '#/properties/a'",
        ),
        (b'{"type": }', 1, "line 1 column 10"),
        ("{}".encode("utf-16"), 2, "not UTF-8"),
        (None, 2, "No such file"),
    ],
)
def test_a_failure_names_its_cause(check, content, status, cause):
    got, output = check(content)
    assert got == status and cause in output


def test_an_ascii_terminal_gets_escapes(check, monkeypatch):
    shown = BytesIO()
    monkeypatch.setattr(sys, "stdout", TextIOWrapper(shown, "ascii", write_through=True))
    assert check('{"const": "é"}'.encode())[0] == 0
    assert rb'Shortest document: "\xe9"' in shown.getvalue()


def test_each_liberty_is_named(check):
    opens = STRING | {"format": "time", "pattern": r"^\d\d:\d\d\Z", "title": None}
    status, output = check(json.dumps(record(opens=opens)).encode())
    assert status == 0
    assert [line for line in output.splitlines() if "liberty" in line] == [
        "Took a liberty at #/properties/opens/title: it is null, so it is ignored",
        r"Took a liberty at #/properties/opens/pattern: \Z is the end of the string",
        "Took a liberty at #/properties/opens/format: the pattern wins, as no time matches it",
    ]
