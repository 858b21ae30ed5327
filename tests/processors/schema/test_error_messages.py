"""A refusal says how to mend the schema."""

import json

import pytest

from processors import SchemaError
from processors.compile import calls_grammar, schema_grammar
from processors.schema.source.client_schema import ClientSchema
from tests.driving import BOOLEAN, INTEGER, STRING, array, record

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
NUMBER, ARRAY, OBJECT = ({"type": name} for name in ("number", "array", "object"))
TYPES = 'The types are "null", "boolean", "integer", "number", "string", "array" and "object"'


def refusal(schema):
    with pytest.raises(SchemaError) as raised:
        schema_grammar(ClientSchema(json.dumps(schema)), "spaced", extra_keys=False)
    return raised.value


@pytest.mark.parametrize("draft", [{}, DRAFT4])
@pytest.mark.parametrize(
    ("written", "hint"),
    [
        ("int", ' Did you mean "integer"?'),
        ("int64", ' Did you mean "integer"?'),
        ("float", ' Did you mean "number"?'),
        ("String", ' Did you mean "string"?'),
        ("strnig", ' Did you mean "string"?'),
        ("List[str]", ' Did you mean "array"?'),
        ("string[]", ' Did you mean "array"?'),
        ("any", ' To allow any value, leave "type" out.'),
        ("Customer", ""),
        (5, ""),
    ],
)
def test_an_unknown_type_gets_the_likely_one_and_all_seven(draft, written, hint):
    detail = f"{json.dumps(written)} is not a type.{hint} {TYPES}"
    for value, path in ((written, "/type"), (["null", written], "/type/1")):
        error = refusal(draft | record(a={"type": value}))
        assert (error.pointer, error.detail) == (f"/properties/a{path}", detail)


def test_a_property_named_type_is_not_taken_for_the_keyword():
    error = refusal({"properties": {"type": "int"}})
    assert error.pointer == "/properties/type" and "is not a type." not in error.detail


CLASHES = [
    (NUMBER | {"minimum": 5, "maximum": 3.5}, '"minimum": 5 clashes with "maximum": 3.5'),
    (
        NUMBER | {"minimum": 0, "exclusiveMinimum": 3, "maximum": 3},
        '"exclusiveMinimum": 3 clashes with "maximum": 3',
    ),
    (
        NUMBER | {"minimum": 3, "exclusiveMinimum": True, "maximum": 3},
        '"minimum": 3 (exclusive) clashes with "maximum": 3',
    ),
    (
        INTEGER | {"exclusiveMinimum": 1, "exclusiveMaximum": 2},
        '"type": "integer" clashes with "exclusiveMinimum": 1 and "exclusiveMaximum": 2',
    ),
    (
        NUMBER | {"multipleOf": 0.5, "minimum": 0.1, "maximum": 0.4},
        '"multipleOf": 0.5 clashes with "minimum": 0.1 and "maximum": 0.4',
    ),
    (INTEGER | {"const": 1.5}, '"type": "integer" clashes with "const": 1.5'),
    ({"enum": [1, 2], "minimum": 3}, '"minimum": 3 clashes with "enum": [1, 2]'),
    (INTEGER | {"enum": ["1"]}, '"type": "integer" clashes with "enum": ["1"]'),
    ({"enum": []}, '"enum": [] is empty'),
    (
        STRING | {"minLength": 5, "maxLength": 3, "minimum": 2, "maximum": 1},
        '"minLength": 5 clashes with "maxLength": 3',
    ),
    (
        STRING | {"format": "date", "maxLength": 8},
        '"format": "date" (at least 10 characters) clashes with "maxLength": 8',
    ),
    (
        STRING | {"pattern": "^.$", "minLength": 2},
        '"minLength": 2 clashes with "pattern": "^.$" (at most 1 character)',
    ),
    (ARRAY | {"minItems": 3, "maxItems": 2}, '"minItems": 3 clashes with "maxItems": 2'),
    (
        array([STRING, STRING], additionalItems=False, minItems=3),
        '"minItems": 3 clashes with "additionalItems": false (at most 2 items)',
    ),
    (
        array(BOOLEAN, uniqueItems=True, minItems=3),
        '"minItems": 3 clashes with "uniqueItems": true (at most 2 items)',
    ),
    (
        ARRAY | {"contains": STRING, "minContains": 3, "maxContains": 2},
        '"minContains": 3 clashes with "maxContains": 2',
    ),
    (
        ARRAY | {"contains": STRING, "minContains": 3, "maxItems": 2},
        '"minContains": 3 (at least 3 items) clashes with "maxItems": 2',
    ),
    (
        OBJECT | {"minProperties": 3, "maxProperties": 2},
        '"minProperties": 3 clashes with "maxProperties": 2',
    ),
    (
        record(a=STRING, b=STRING) | {"maxProperties": 1},
        '"required": ["a", "b"] (at least 2 keys) clashes with "maxProperties": 1',
    ),
    (
        record(a=STRING) | {"additionalProperties": False, "minProperties": 2},
        '"minProperties": 2 clashes with "additionalProperties": false (at most 1 key)',
    ),
    (
        record(a=STRING) | {"additionalProperties": False, "required": ["b"]},
        '"required": ["b"] clashes with "additionalProperties": false ("b" is not in "properties")',
    ),
]


@pytest.mark.parametrize(("schema", "clash"), CLASHES, ids=[clash for _, clash in CLASHES])
def test_an_unsatisfiable_schema_names_the_rules_that_clash(schema, clash):
    error = refusal(record(**{"a/b %20": schema}))
    assert (error.code, error.pointer) == ("unsatisfiable_schema", "/properties/a~1b %20")
    assert error.detail == f"no value satisfies this schema: {clash}"


@pytest.mark.parametrize(
    ("schema", "clash"),
    [
        (
            {"$ref": "#/$defs/age", "maximum": 3, "$defs": {"age": INTEGER | {"minimum": 18}}},
            '"minimum": 18 at \'#/$defs/age\' clashes with "maximum": 3',
        ),
        (
            {"allOf": [record(n=NUMBER | {"minimum": 2}), record(n={"maximum": 1})]},
            "\"minimum\": 2 at '#/allOf/0/properties/n' clashes with "
            "\"maximum\": 1 at '#/allOf/1/properties/n'",
        ),
        (
            array(False, prefixItems=[STRING], minItems=2),
            "\"minItems\": 2 at '#' clashes with \"items\": false (at most 1 item) at '#'",
        ),
        (
            NUMBER | {"minimum": 5, "anyOf": [{"maximum": 1}, {"const": 4}]},
            '"minimum": 5 clashes with "maximum": 1 at \'#/anyOf/0\'; '
            '"minimum": 5 clashes with "const": 4 at \'#/anyOf/1\'',
        ),
    ],
)
def test_a_rule_elsewhere_is_named_with_its_pointer(schema, clash):
    assert refusal(schema).detail == f"no value satisfies this schema: {clash}"


def test_bounds_that_leave_other_values_are_not_blamed():
    harmless = {"minimum": 2, "maximum": 1}  # Any string satisfies this.
    assert refusal(record(a=harmless) | {"not": {}}).detail == "no value satisfies this schema"


def test_a_tools_clash_is_named_too():
    tool = ClientSchema(json.dumps(record(stars=INTEGER | {"minimum": 5, "maximum": 1})), "rate")
    with pytest.raises(SchemaError, match='"minimum": 5 clashes with "maximum": 1') as raised:
        calls_grammar([tool], "spaced", extra_keys=False)
    assert (raised.value.tool, raised.value.pointer) == ("rate", "/properties/stars")
