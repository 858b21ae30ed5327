"""Slips against the metaschema, and patterns that contradict their formats."""

import json

import pytest

from processors import DocumentError, SchemaError, compile_schema
from processors.compile import calls_grammar, shortest_document
from processors.schema import final_check
from processors.schema.source.client_schema import ClientSchema
from tests.driving import INTEGER, STRING, array, passes, record

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
FLAG = {"required": True}
CLOCK = r"^[0-2]\d:[0-5]\d$"

# A schema, where the liberty is, values that pass, and values that are stopped.
CASES = {
    "null required": (
        {"type": "object", "properties": {"state": {"enum": ["open", "done"]}}, "required": None},
        "/required",
        [{}, {"state": "open"}],
        [{"state": "lost"}],
    ),
    "null description": (
        record(city=STRING | {"description": None}) | {"additionalProperties": False},
        "/properties/city/description",
        [{"city": "Oslo"}],
        [{"city": None}],
    ),
    "a null that an older draft would pass": ({"const": 1, "$defs": None}, "/$defs", [1], [2]),
    "null behind a reference": (
        {"$ref": "#/parts/title", "parts": {"title": INTEGER | {"enum": None}}},
        "/parts/title/enum",
        [1],
        ["a"],
    ),
    "null among types": ({"type": ["string", None]}, "/type", ["a", None], [1]),
    "repeated type": ({"type": ["string", "string"]}, "/type", ["a"], [1]),
    "repeated required": (
        record(a=INTEGER) | {"required": ["a", "a"]},
        "/required",
        [{"a": 1}],
        [{}],
    ),
    "repeated dependency": (
        {"dependentRequired": {"a": ["b", "b"]}},
        "/dependentRequired",
        [{"b": 1}],
        [{"a": 1}],
    ),
    "repeated enum": (DRAFT4 | {"enum": [1, True, 1.0, "a", "a"]}, "/enum", [1, True, "a"], [2]),
    "empty required": (DRAFT4 | {"type": "object", "required": []}, "/required", [{}], [1]),
    "a list for no properties": ({"type": "object", "properties": []}, "/properties", [{}], [1]),
    "required on a property": (
        {"properties": {"id": INTEGER | FLAG, "note": STRING}},
        "/properties/id/required",
        [{"id": 1}],
        [{}, {"note": "a"}],
    ),
    "required on a property, beside a list": (
        DRAFT7 | {"properties": {"a": INTEGER, "b": INTEGER | FLAG}, "required": ["a"]},
        "/properties/b/required",
        [{"a": 1, "b": 2}],
        [{"a": 1}, {"b": 2}],
    ),
    "required on a property, and in the list": (
        DRAFT4 | record(a=INTEGER | FLAG),
        "/properties/a/required",
        [{"a": 1}],
        [{}],
    ),
    "required beside a reference": (
        DRAFT7 | {"properties": {"a": {"$ref": "#/$defs/a"} | FLAG}, "$defs": {"a": INTEGER}},
        "/properties/a/required",
        [{"a": 1}],
        [{}, {"a": "b"}],
    ),
    "required behind a reference": (
        {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": INTEGER | FLAG}},
        "/$defs/a/required",
        [{"a": 1}],
        [{}],
    ),
    "required on a property of that name": (
        {"properties": {"required": INTEGER | FLAG}},
        "/properties/required/required",
        [{"required": 1}],
        [{}],
    ),
    "required on no property": (
        {"type": "object", "properties": {"a": INTEGER}} | FLAG,
        "/required",
        [{}, {"a": 1}],
        [1],
    ),
    "not required": (
        {"properties": {"a": INTEGER | {"required": False}}},
        "/properties/a/required",
        [{}, {"a": 1}],
        [{"a": "b"}],
    ),
    "one example": (INTEGER | {"examples": 7}, "/examples", [1], ["a"]),
    "boolean schema in draft 4": (DRAFT4 | {"items": False}, "/items", [[]], [[1]]),
    "later bound in draft 4": (DRAFT4 | {"exclusiveMinimum": 3}, "/exclusiveMinimum", [4], [3]),
    "draft 4 bound in draft 7": (
        DRAFT7 | {"maximum": 3, "exclusiveMaximum": True},
        "/exclusiveMaximum",
        [2],
        [3],
    ),
    "a pointer as an identifier": (
        DRAFT2020 | record(a=INTEGER | {"$id": "#/properties/a"}),
        "/properties/a/$id",
        [{"a": 1}],
        [{"a": "b"}],
    ),
    "a bundled part": (
        DRAFT7
        | {
            "$ref": "#/definitions/list",
            "definitions": {
                "list": {"$id": "parts/list", "items": {"$ref": "#/definitions/item"}},
                "item": INTEGER,
            },
        },
        "/definitions/list/$id",
        [[1]],
        [["a"]],
    ),
    "pattern against format": (
        record(opens=STRING | {"format": "time", "pattern": CLOCK}),
        "/properties/opens/format",
        [{"opens": "09:30"}],
        [{"opens": "09:30:00Z"}],
    ),
    "pattern against format, in parts": (
        {"allOf": [{"format": "time"}, {"$ref": "#/$defs/a"}], "$defs": {"a": {"pattern": CLOCK}}},
        "/allOf/0/format",
        ["09:30"],
        ["9:30"],
    ),
    "a long format": (
        STRING | {"format": "uri", "pattern": r"^git@[a-z.]+:\w+\.git$"},
        "/format",
        ["git@a.org:b.git"],
        ["https://a.org"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_liberty_is_taken_alike_and_listed(vocabulary, name):
    schema, pointer, good, bad = CASES[name]
    source = ClientSchema(json.dumps(schema))
    constraint = compile_schema(schema, vocabulary, extra_keys=True)
    assert [liberty.pointer for liberty in source.liberties] == [pointer]
    for expected, values in ((True, good), (False, bad)):
        for value in values:
            assert passes(constraint, json.dumps(value)) == expected, value
            assert source.validator.is_valid(value) == expected, value


@pytest.mark.parametrize(
    "schema",
    [
        {"const": None, "default": None, "x-notes": {"title": None}},
        {"enum": [{"required": None, "pattern": r"\Z"}, None]},
        {"properties": {"title": STRING, "required": {"enum": [1, 1]}}},
        {"properties": {"required": True}, "default": FLAG, "const": {"properties": {"a": FLAG}}},
        {"format": "date", "pattern": "^20"},
    ],
)
def test_a_sound_schema_is_left_as_it_is(schema):
    source = ClientSchema(json.dumps(schema))
    assert (source.root, source.liberties) == (schema, [])


@pytest.mark.parametrize(
    ("slip", "pointer"),
    [
        ({"properties": {"b": None}}, "/properties/b"),
        ({"required": "b", "properties": {"b": FLAG}}, "/required"),
        ({"required": ["b", None]}, "/required/1"),
        ({"anyOf": []}, "/anyOf"),
        ({"maximum": "5"}, "/maximum"),
        ({"patternProperties": {r"\Ab": {"type": "text"}}}, r"/patternProperties/\Ab/type"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_pointer(slip, pointer):
    with pytest.raises(SchemaError) as refusal:
        ClientSchema(json.dumps(record(a=slip | {"title": None})))
    assert (refusal.value.code, refusal.value.pointer) == (
        "invalid_schema",
        f"/properties/a{pointer}",
    )


def test_required_flags_hold_at_any_depth_of_a_tools_arguments():
    line = {"type": "object", "properties": {"sku": STRING | FLAG}} | FLAG
    order = {"type": "object", "properties": {"lines": array(line, minItems=1) | FLAG}} | FLAG
    schema = {"type": "object", "properties": {"order": order, "note": STRING}}
    tool = ClientSchema(json.dumps(schema), "place")
    call = json.loads(shortest_document(calls_grammar([tool], "spaced", extra_keys=False)))
    assert call["arguments"] == {"order": {"lines": [{"sku": ""}]}}
    assert not tool.validator.is_valid({"order": {"lines": [{}]}})
    assert len(tool.liberties) == 4


def test_a_format_that_can_hold_is_kept(vocabulary):
    constraint = compile_schema(STRING | {"format": "date", "pattern": "^20"}, vocabulary)
    assert passes(constraint, '"2024-01-31"') and not passes(constraint, '"2024"')


def test_a_format_that_only_our_masks_contradict_is_checked_afterwards(vocabulary):
    schema = STRING | {"format": "time", "pattern": r"^\d\d:00:00\.\d{12}Z$"}
    constraint, source = compile_schema(schema, vocabulary), ClientSchema(json.dumps(schema))
    assert constraint.checked_after == ("/format",) and not source.liberties
    assert not source.validator.is_valid("99:00:00.000000000000Z")


def test_a_mismatch_quotes_the_pattern_as_written():
    with pytest.raises(DocumentError, match=r"\[\[:digit:\]\]"):
        final_check.check_value("a", ClientSchema('{"pattern": "[[:digit:]]"}'))
