"""Only work that is known to be small is done outside the sandbox."""

import asyncio
import json
from math import inf
from unittest.mock import AsyncMock

import pytest

from deployments.ingress import final_check, inline_validation
from deployments.ingress.sandbox.jobs import DocumentToCheck, compile_spec
from deployments.protocol.events import Finish, Text, Transcript
from deployments.protocol.requests import (
    Format,
    GenerateRequest,
    GrammarSpec,
    Sampling,
    Tool,
    ValidatedRequest,
)
from processors.schema.check_cost import weight_of
from processors.schema.source.client_schema import ClientSchema
from tests.driving import INTEGER, STRING, array, record

PLAIN = record(pattern=STRING, id={"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]})
PLAIN |= {"$defs": {"n": INTEGER}}


def format_of(schema):
    return Format("schema", json.dumps(schema), "p")


def passes(format, *texts):
    weight = compile_spec("", GrammarSpec(format, "spaced", False)).check_weight
    documents = [DocumentToCheck(format, text, format.kind == "object") for text in texts]
    return inline_validation.passes(documents, weight)


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        (format_of(PLAIN), '{"pattern": "a", "id": 1}', '{"pattern": "a", "id": "1"}'),
        (format_of(PLAIN), '{"pattern": "", "id": null}', '{"pattern": "", "id": 1, "id": 1}'),
        (format_of(STRING | {"format": "date"}), '"2024-02-29"', '"2023-02-29"'),
        (format_of({"maximum": 1}), "1.0", "1.0000000000000000000001"),
        (Format("object", "", "p"), "{}", "[]"),
        (Format("choice", '["a"]', "p"), "a", "b"),
    ],
)
def test_it_passes_only_what_is_valid(format, good, bad):
    assert passes(format, good, good)
    assert not passes(format, bad) and not passes(format, good, bad)


@pytest.mark.parametrize(
    ("format", "text"),
    [
        (format_of(array(STRING | {"pattern": "a"})), '["a"]'),
        (format_of(array(INTEGER, uniqueItems=True)), "[1]"),
        (format_of({"multipleOf": 3}), "3"),
        (format_of(array({"$ref": "#"})), "[]"),
        (format_of(STRING | {"x-verbatim": True}), '"a"'),
        (format_of(STRING | {"format": "regex"}), '"a"'),
        (format_of(STRING | {"description": "a" * 40_000}), '"a"'),
        (format_of(STRING), json.dumps("a" * 40_000)),
        (format_of(INTEGER), "1e999999"),
        (Format("regex", "a", "p"), "a"),
        (Format("grammar", 'start: "1"', "p"), "1"),
    ],
    ids=lambda each: str(each)[:60],
)
def test_a_valid_document_that_could_be_costly_is_left_to_the_sandbox(format, text):
    assert not passes(format, text)


def test_references_count_each_time_that_they_are_followed():
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(25)}
    schema = {"$ref": "#/$defs/0", "$defs": doubling | {"25": INTEGER}}
    assert 2**25 < weight_of(ClientSchema(json.dumps(schema))) < inf


def test_tools_weigh_as_much_as_the_heaviest():
    def weight(*schemas):
        tools = tuple(Tool(f"f{n}", json.dumps(each), "", True) for n, each in enumerate(schemas))
        return compile_spec("", GrammarSpec(tools, "spaced", False)).check_weight

    assert weight(PLAIN, record(a=STRING)) == weight(PLAIN) < inf
    assert weight(PLAIN, record(a=STRING | {"pattern": "a"})) == inf


@pytest.mark.parametrize(("text", "trips"), [("1", 0), ('"1"', 1)])
def test_the_sandbox_is_asked_only_about_what_did_not_pass(text, trips):
    generation = GenerateRequest(["a"], Sampling(), 1, 5, False, "", "")
    transcript, pool = Transcript(1), AsyncMock(**{"run.return_value": None})
    transcript.add(Text(0, text))
    transcript.add(Finish(0, "stop", 1))
    transcript.choices[0].checked_after, transcript.choices[0].check_weight = (), 1
    task = ValidatedRequest("m", generation, format_of(INTEGER), (), {})
    asyncio.run(final_check.check(task, transcript, "error", pool))
    assert pool.run.await_count == trips
