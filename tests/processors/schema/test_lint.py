import json

import pytest

from processors.schema.source.client_schema import ClientSchema
from processors.schema.source.lint import likely_mistakes
from tests.driving import STRING, record


def mistakes(schema, tool=None):
    return likely_mistakes(ClientSchema(json.dumps(schema), tool))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("max_length", "maxLength"),
        ("maxlength", "maxLength"),
        ("maxLenght", "maxLength"),
        ("additonalProperties", "additionalProperties"),
        ("requried", "required"),
        ("enmu", "enum"),
        ("item", "items"),
        ("ref", "$ref"),
        ("oneof", "oneOf"),
        ("min", "minimum"),
        ("regex", "pattern"),
        ("verbatim", "x-verbatim"),
        ("x-verbatin", "x-verbatim"),
    ],
)
def test_a_misspelt_keyword_is_named_with_its_place(written, meant):
    ((pointer, detail),) = mistakes(record(a=STRING | {written: 1}))
    assert pointer == f"/properties/a/{written}" and detail.endswith(f'Did you mean "{meant}"?')


def test_a_property_outside_properties():
    stray, lack = mistakes({"type": "object", "city": STRING})
    assert stray.pointer == "/city" and 'in "properties"' in stray.detail
    assert "every object satisfies it" in lack.detail


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {},
        {"title": "Place", "required": [], "additionalProperties": True},
        {"$defs": {"place": record(city=STRING)}},
        {"allOf": [{"$ref": "#/$defs/any"}], "$defs": {"any": {"description": "Anything"}}},
    ],
)
def test_a_schema_that_constrains_nothing(schema):
    ((pointer, detail),) = mistakes(schema)
    assert pointer == "" and "constrains nothing" in detail


@pytest.mark.parametrize(
    "schema",
    [
        record(maxLenght=STRING, min=STRING),
        {"const": {"maxLenght": 1}},
        {"const": {}},
        {"$ref": "#/$defs/place", "$defs": {"place": record(city=STRING)}},
        STRING | {"x-order": 1, "x-format": "a", "_format": "a", "note": "a", "name": "a"},
        STRING | {"maxLength": 5, "max_length": 5},
        {"type": "object", "additionalProperties": STRING},
    ],
)
def test_what_is_meant_gets_no_warning(schema):
    assert mistakes(schema) == []


def test_only_a_tool_says_by_empty_properties_that_it_takes_nothing():
    schema = {"type": "object", "properties": {}}
    assert mistakes(schema, "now") == [] and len(mistakes(schema)) == 1


@pytest.mark.parametrize(
    ("pattern", "is_loose"),
    [
        (None, True),
        (r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|\d{0,3}\.\d{0,2}0*$)", True),
        (r"^\d+$", False),
    ],
)
@pytest.mark.parametrize("more", [[], [{"type": "null"}]])
def test_a_decimal_whose_string_branch_takes_any_text(pattern, is_loose, more):
    text = STRING | ({"pattern": pattern} if pattern else {})
    found = mistakes(record(total={"anyOf": [{"type": "number", "minimum": 0}, text, *more]}))
    assert [each.pointer for each in found] == ["/properties/total/anyOf/1"] * is_loose


NAMED = {"type": "object", "properties": {"name": STRING, "zip_code": STRING}}
NEEDS_NAME = {"required": ["name"]}


@pytest.mark.parametrize(
    ("required", "hint"),
    [
        (["nmae"], ' Did you mean "name"?'),
        (["name", "ZipCode"], ' Did you mean "zip_code"?'),
        (["age"], ""),
        (["name", "names"], ""),
    ],
)
def test_a_required_name_that_is_no_property(required, hint):
    ((pointer, detail),) = mistakes(record(user=NAMED | {"required": required}))
    assert pointer == f"/properties/user/required/{len(required) - 1}"
    assert detail == f'"{required[-1]}" is required, but it is not in "properties".{hint}'


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        (NAMED | {"oneOf": [NEEDS_NAME, {"required": ["zip"]}]}, "/oneOf/1/required/0"),
        (NAMED | {"patternProperties": {"^x-": STRING}, "required": ["x"]}, "/required/0"),
        ({"properties": {"user": NAMED}} | NEEDS_NAME, "/required/0"),
        (record(name=STRING, pet=record(age=STRING) | NEEDS_NAME), "/properties/pet/required/0"),
    ],
)
def test_a_required_name_must_be_a_property_of_the_same_object(schema, pointer):
    assert [each.pointer for each in mistakes(schema)] == [pointer]


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [NAMED, record(age=STRING) | NEEDS_NAME]},
        {"anyOf": [NAMED, record(age=STRING) | NEEDS_NAME]},
        NAMED | {"if": record(age=STRING), "then": record(age=STRING) | NEEDS_NAME},
        record(age=STRING) | NEEDS_NAME | {"$ref": "#/$defs/named", "$defs": {"named": NAMED}},
        NAMED | {"$ref": "#/$defs/aged", "$defs": {"aged": record(age=STRING) | NEEDS_NAME}},
        {"allOf": [record(user=NAMED), record(user=record(age=STRING) | NEEDS_NAME)]},
        {"items": NAMED, "contains": record(age=STRING) | NEEDS_NAME},
        record(user=record(age=STRING) | NEEDS_NAME) | {"patternProperties": {"^u": NAMED}},
        record(age=STRING) | NEEDS_NAME | {"patternProperties": {"^na": STRING}},
        record(age=STRING) | NEEDS_NAME | {"additionalProperties": STRING},
        record(age=STRING) | {"not": {"anyOf": [NEEDS_NAME]}},
        {"type": "object"} | NEEDS_NAME,
    ],
)
def test_a_required_name_that_is_described_elsewhere_gets_no_warning(schema):
    assert mistakes(schema) == []
