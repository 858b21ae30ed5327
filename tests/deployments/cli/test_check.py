import json
import sys
from io import BytesIO, TextIOWrapper

import pytest
import yaml

from benchmarks.servers import SMALL_MODEL
from deployments.cli import main
from deployments.cli.schema_files import to_json_text
from processors import SchemaError, compile_schema
from tests.driving import INTEGER, STRING, record

SCHEMA = record(count=INTEGER, twice=STRING | {"pattern": r"^(a*)\1$"})


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def run(content, *options, file="schema.json"):
        """With no `file`, the content is piped in."""
        if not file:
            monkeypatch.setattr(sys, "stdin", TextIOWrapper(BytesIO(content)))
        elif content is not None:
            (tmp_path / file).write_bytes(content)
        paths = [str(tmp_path / file)] if file else []
        monkeypatch.setattr(sys, "argv", ["strictserve", "check", *paths, *options])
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


def test_each_schema_of_a_request_is_read_as_the_server_would(check):
    misspelt = record(city=STRING | {"maxLenght": 9})
    request = {
        "messages": [],
        "response_format": {"type": "json_schema", "json_schema": {"schema": misspelt}},
        "tools": [
            {"type": "function", "function": {"name": "count", "parameters": SCHEMA}},
            {"name": "say", "input_schema": STRING},
            {"name": "find", "inputSchema": {"name": "find", "parameters": SCHEMA}},
            {"type": "function", "name": "lost", "schema": SCHEMA},
            {"type": "function", "name": "now"},
        ],
    }
    status, output = check(yaml.safe_dump(request, sort_keys=False).encode(), file=None)
    head, format, count, say, find, lost, now, total = output.split("\n\n")
    assert (status, head) == (1, "This is a request, with 6 schemas.")
    assert format.startswith("#/response_format/json_schema/schema:\n  Accepted.")
    assert "Warning at #/properties/city/maxLenght" in format and '{"city": ""}' in format
    assert count.splitlines() == [
        '#/tools/0/function/parameters, the arguments of "count":',
        "  Accepted.",
        "  Only checked afterwards: #/properties/twice/pattern",
    ]
    assert "no object satisfies" in say and "this is a tool, where a JSON Schema belongs" in find
    assert "#/tools/3/parameters" in lost and "there is none" in lost
    assert "Accepted" in now and "Warning" not in now
    assert total == "3 accepted, 3 refused.\n"


@pytest.mark.parametrize(
    ("value", "status", "said"),
    [
        ({"name": "place", "schema": {"type": "strin"}}, 1, "Refused (invalid_schema) at '#/type'"),
        ({"guided_json": json.dumps(record(a=INTEGER))}, 0, 'Shortest document: {"a": 0}'),
        ({"messages": []}, 1, "This is a request, with no schema."),
        ({"city": "string"}, 0, "Warning at #: this schema constrains nothing"),
    ],
)
def test_json_on_standard_input(check, value, status, said):
    got, output = check(json.dumps(value).encode(), file=None)
    assert got == status and said in output


def test_yaml_has_the_scalars_of_json():
    text = "on: [no, 12:30, 2025-01-31, 007, 1e3, -2, .5, true, ~]\nb: &b {c: 1}\nd: {<<: *b}"
    assert json.loads(to_json_text(text, "-")) == {
        "on": ["no", "12:30", "2025-01-31", "007", 1000, -2, 0.5, True, None],
        "b": {"c": 1},
        "d": {"c": 1},
    }
    assert to_json_text("{type: string}", "schema.yml") == json.dumps(STRING)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ('{"type": "string",}', "not JSON: .* line 1 column"),
        ("type: string\n  title: a: b", "not YAML: .* line 2 column"),
        ("a: !!python/name:os.getcwd", "not YAML"),
        ("a: &a [*a]", "Circular"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_text_that_is_neither_says_why(text, cause):
    with pytest.raises(SchemaError, match=cause):
        to_json_text(text, "-")
