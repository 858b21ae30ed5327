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
