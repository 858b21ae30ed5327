"""What the ingress does towards right values: hints for formats, exact numbers, and usage."""

import json

import pytest

from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.events import Finish
from deployments.protocol.requests import Format, GrammarSpec
from processors.schema.scalars import formats
from processors.schema.source.format_hints import HINTS, with_format_hints
from tests.driving import STRING, array, record

DATE = STRING | {"format": "date"}
HINT = "(format: YYYY-MM-DD)"
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def test_every_enforced_format_has_a_hint():
    assert HINTS.keys() == formats._FORMAT_PATTERNS.keys()


@pytest.mark.parametrize(
    ("schema", "description"),
    [
        (DATE, HINT),
        (DATE | {"description": "When it is due."}, f"When it is due. {HINT}"),
        (DATE | {"description": "As YYYY-MM-DD"}, "As YYYY-MM-DD"),
        ({"anyOf": [DATE, {"type": "null"}]}, HINT),
        (array(DATE), HINT),
        (DATE | {"pattern": "^../../....$"}, None),
        ({"not": DATE}, None),
        ({"const": DATE}, None),
        (STRING | {"format": ["colour"]}, None),
    ],
)
def test_a_property_is_told_its_formats_spelling_once(schema, description):
    hinted = with_format_hints(record(due=schema))["properties"]["due"]
    assert hinted == schema | ({"description": description} if description else {})


def test_a_response_format_is_shown_with_its_hints():
    text = json.dumps(record(due={"$ref": "#/$defs/day"}) | {"$defs": {"day": DATE}})
    shown = compile_spec("", GrammarSpec(Format("schema", text, ""), "spaced", False)).schema
    assert json.loads(shown.text)["$defs"]["day"]["description"] == HINT


@pytest.mark.parametrize(
    ("schema", "is_scalar"),
    [
        (STRING, True),
        ({"enum": [1, "a", None]}, True),
        ({"$ref": "#/$defs/day", "$defs": {"day": {"anyOf": [DATE, {"type": "null"}]}}}, True),
        ({"type": ["string", "array"]}, False),
        ({"enum": [1, {"a": 1}]}, False),
        (record(due=DATE), False),
        ({}, False),
    ],
)
def test_a_prompt_knows_whether_its_schema_is_a_scalars(schema, is_scalar):
    spec = GrammarSpec(Format("schema", json.dumps(schema), ""), "spaced", False)
    assert compile_spec("", spec).schema.is_scalar == is_scalar


def test_a_tool_is_shown_with_its_hints_and_enforced_as_it_was_sent(http, backend):
    tool = {"type": "function", "function": {"name": "f", "parameters": record(due=DATE)}}
    http.post("/v1/chat/completions", json=CHAT | {"tools": [tool]})
    (task,) = backend.tasks
    shown = task.generation.prompts.tools[0]["function"]["parameters"]
    assert shown == record(due=DATE | {"description": HINT})
    assert json.loads(task.tools[0].parameters) == record(due=DATE)


def test_a_schemas_number_keeps_its_digits_and_other_fields_take_long_ones(http, backend):
    schema = '{"enum": [12345678901234567.89, 0.5, "é"]}'
    body = f'{{"model": "m", "prompt": "x", "top_p": 0.9{"0" * 20}1, "json_schema": {schema}}}'
    http.post("/v1/completions", content=body, headers={"content-type": "application/json"})
    (task,) = backend.tasks
    assert task.format.text == schema and task.generation.sampling.top_p == 0.9
    assert type(task.generation.sampling.top_p) is float


def test_cached_tokens_count_once_for_each_prompt(http, backend):
    backend.events = [Finish(i, "stop", 1, cached_tokens=c) for i, c in enumerate([1, 2, 2, 2])]
    reply = http.post("/v1/completions", json={"model": "m", "prompt": ["a", "b"], "n": 2})
    assert reply.json()["usage"]["prompt_tokens_details"] == {"cached_tokens": 3}
