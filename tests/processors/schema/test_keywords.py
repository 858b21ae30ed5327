"""For each keyword, values that the masks must pass and values that they must stop."""

import json

import pytest

from processors import SchemaError, compile_schema
from tests.driving import BOOLEAN, INTEGER, NUMBER, STRING, array, is_valid, passes, record

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
TREE = {
    "type": "object",
    "properties": {"kids": array({"$ref": "#"})},
    "additionalProperties": False,
}

CASES = {
    "boolean schema": (True, [1, {"a": [None]}], []),
    "type list": ({"type": ["string", "null"]}, ["a", None], [1, []]),
    "enum of any values": (
        {"enum": [1, "a", [1], {"k": None}]},
        [1, "a", [1], {"k": None}],
        [True, "b", [], {}],
    ),
    "bounds": (
        NUMBER | {"exclusiveMinimum": -1.5, "maximum": 20},
        [-1.49, 0, 20, 1e-7],
        [-1.5, 20.01, 1e30],
    ),
    "draft 4 bounds": (DRAFT4 | INTEGER | {"minimum": 3, "exclusiveMinimum": True}, [4], [3]),
    "multipleOf": (INTEGER | {"multipleOf": 7}, [0, -14, 7007], [1, 15]),
    "cents": (NUMBER | {"multipleOf": 0.01}, [19.99, 3], [0.001]),
    "a number that needs many digits": (INTEGER | {"minimum": 10**50}, [10**50], [10**49]),
    "length in code points": (
        STRING | {"minLength": 2, "maxLength": 3},
        ["🧭🧭🧭", '\t"'],
        ["🧭", "abcd"],
    ),
    "unanchored pattern": (STRING | {"pattern": r"\d"}, ["bin 7!"], ["bin"]),
    "lookahead": (STRING | {"pattern": r"^(?!\.$)\d*\.?\d*$"}, ["4.75", ".5"], [".", "a"]),
    "lookbehind": (STRING | {"pattern": r"(?<!x)y$"}, ["ay", "y"], ["xy"]),
    "pattern and length": (
        STRING | {"pattern": "a.*b", "maxLength": 3},
        ["ab", 'a"b'],
        ["axxb", "ba"],
    ),
    "tuple": (
        {"prefixItems": [INTEGER, STRING], "items": False, "type": "array"},
        [[1], [1, "a"]],
        [["a"], [1, "a", 2]],
    ),
    "draft 7 tuple": (
        DRAFT7 | {"items": [INTEGER], "additionalItems": STRING},
        [[1, "a"]],
        [[1, 2]],
    ),
    "contains": (
        array(INTEGER, contains={"minimum": 5}, minContains=2, maxContains=2),
        [[5, 1, 6]],
        [[5], [5, 6, 7]],
    ),
    "uniqueItems": (
        array(True, uniqueItems=True),
        [[1, True, "1"], [[1], [1, 1]]],
        [[1, 1.0], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]],
    ),
    "property counts": (
        {"type": "object", "minProperties": 1, "maxProperties": 2},
        [{"a": 1}],
        [{}, {"a": 1, "b": 1, "c": 1}],
    ),
    "propertyNames": (
        {"propertyNames": {"pattern": "^x", "maxLength": 2}},
        [{"xa": 1}],
        [{"a": 1}, {"xab": 1}],
    ),
    "overlapping patterns": (
        {"patternProperties": {"^a": INTEGER, "z$": {"minimum": 5}}, "additionalProperties": False},
        [{"az": 5, "a": 1, "z": "s"}],
        [{"az": 1}, {"az": "s"}, {"q": 1}],
    ),
    "allOf": (
        {"allOf": [record(bolts=INTEGER | {"minimum": 50}), record(grade=STRING)]},
        [{"bolts": 50, "grade": ""}],
        [{"bolts": 5, "grade": ""}, {"bolts": 50}],
    ),
    "exact oneOf": (
        {"oneOf": [INTEGER | {"multipleOf": 2}, INTEGER | {"minimum": 10}]},
        [2, 11],
        [3, 12],
    ),
    "oneOf of required": (
        {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "not": (STRING | {"not": {"enum": ["no"]}}, ["n", "non"], ["no"]),
    "conditional": (
        record(big=BOOLEAN, n=INTEGER)
        | {
            "if": record(big={"const": True}),
            "then": record(n={"minimum": 9}),
            "else": record(n={"maximum": 1}),
        },
        [{"big": True, "n": 9}, {"big": False, "n": 1}],
        [{"big": True, "n": 1}, {"big": False, "n": 9}],
    ),
    "a condition on an empty object": (
        {
            "if": {"const": {}},
            "then": False,
            "else": record(c=BOOLEAN) | {"additionalProperties": False},
        },
        [{"c": True}, {"c": False}],
        [{}, {"c": 1}],
    ),
    "two members that must be there": (
        {
            "type": "object",
            "allOf": [
                {"not": {"additionalProperties": {"not": kind}}} for kind in (STRING, INTEGER)
            ],
        },
        [{"a": "", "b": 1}],
        [{"a": ""}, {"a": 1, "b": 1}],
    ),
    "a tuple's item that must fail": (
        array(INTEGER, prefixItems=[STRING]) | {"not": {"items": INTEGER}},
        [["a"], ["a", 1]],
        [[], [1]],
    ),
    "dependencies": (
        DRAFT7 | {"properties": {"a": True, "b": True}, "dependencies": {"a": ["b"]}},
        [{"b": 1}, {"a": 1, "b": 1}],
        [{"a": 1}],
    ),
    "dependentSchemas": (
        {"dependentSchemas": {"a": {"maxProperties": 1}}},
        [{"a": 1}, {"b": 1, "c": 1}],
        [{"a": 1, "b": 1}],
    ),
    "unevaluatedProperties": (
        {"allOf": [record(a=INTEGER)], "unevaluatedProperties": False},
        [{"a": 1}],
        [{"a": 1, "b": 1}],
    ),
    "a condition that fails evaluates nothing": (
        {"if": record(a={"const": 1}), "else": record(b=INTEGER), "unevaluatedProperties": False},
        [{"a": 1}, {"b": 1}],
        [{"a": 2, "b": 1}, {"b": 1, "a": 2}],
    ),
    "recursion": (TREE, [{"kids": [{}, {"kids": [{}]}]}], [{"kids": [{"kid": 1}]}]),
    "anchors": (
        {"$defs": {"n": {"$anchor": "n", **INTEGER}}, "items": {"$ref": "#n"}},
        [[1]],
        [["a"]],
    ),
    "text that looks like grammar": (
        record(**{'a" | /.*/\n%x': {"enum": ["<|im_end|>", "/)\\"]}}),
        [{'a" | /.*/\n%x': "<|im_end|>"}, {'a" | /.*/\n%x': "/)\\"}],
        [{"a": "x"}],
    ),
}
BEYOND_THE_JUDGE = {
    "nullable": (STRING | {"nullable": True}, [None, "a"], [1]),
    "date": (
        STRING | {"format": "date"},
        ["2024-02-29", "2000-02-29"],
        ["2023-02-29", "1900-02-29", "2024-04-31"],
    ),
    "date-time": (
        STRING | {"format": "date-time"},
        ["2024-01-31T23:59:59.5+01:00"],
        ["2024-01-31", "2024-01-31T24:00:00Z"],
    ),
    "uuid in draft 4": (
        DRAFT4 | STRING | {"format": "uuid"},
        ["123e4567-e89b-12d3-a456-426614174000"],
        ["123"],
    ),
    "ipv4": (STRING | {"format": "ipv4"}, ["10.0.0.255"], ["10.0.0.256"]),
    "email": (STRING | {"format": "email"}, ["a.b@example.org"], ["a"]),
    "unknown format": (STRING | {"format": "colour"}, ["anything"], []),
    "ECMA digits": (STRING | {"pattern": r"^\d$"}, ["7"], ["\u0667", "7\n"]),
}


@pytest.mark.parametrize("name", CASES | BEYOND_THE_JUDGE)
def test_the_masks_enforce(vocabulary, name):
    schema, good, bad = (CASES | BEYOND_THE_JUDGE)[name]
    constraint = compile_schema(schema, vocabulary, extra_keys=True)
    assert constraint.checked_after == ()
    for expected, instances in ((True, good), (False, bad)):
        for text in (json.dumps(instance, ensure_ascii=False) for instance in instances):
            assert passes(constraint, text) == expected, text
            assert name not in CASES or is_valid(schema, text) == expected


def test_properties_come_in_the_authors_order(vocabulary):
    constraint = compile_schema(record(why=STRING, answer=INTEGER), vocabulary)
    assert passes(constraint, '{"why": "", "answer": 1}')
    assert not passes(constraint, '{"answer": 1, "why": ""}')


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (record(a=INTEGER), {"a": 1}, {"a": 1, "b": 1}),
        (
            {"allOf": [record(a=INTEGER), record(b=INTEGER)]},
            {"a": 1, "b": 1},
            {"a": 1, "b": 1, "c": 1},
        ),
        ({"properties": {"a": True}, "required": ["z"]}, {"z": 1}, {"z": 1, "b": 1}),
        (
            {"properties": {"a": True}, "minProperties": 2},
            {"a": 1, "b": 1},
            {"a": 1, "b": 1, "c": 1},
        ),
        ({"type": "object", "not": record(a=INTEGER)}, {"b": 1}, {"a": 1}),
        (record(a=INTEGER) | {"additionalProperties": STRING}, {"a": 1, "b": ""}, {"a": 1, "b": 1}),
    ],
)
def test_no_keys_are_invented_by_default(vocabulary, schema, good, bad):
    constraint = compile_schema(schema, vocabulary)
    assert passes(constraint, json.dumps(good))
    assert not passes(constraint, json.dumps(bad))


def test_whitespace_styles(vocabulary):
    texts = {
        "spaced": '{"a": [1, 2]}',
        "compact": '{"a":[1,2]}',
        "flexible": '{\n  "a" : [ 1,\t2 ]\n}',
    }
    for style in texts:
        constraint = compile_schema(record(a=array(INTEGER)), vocabulary, whitespace=style)
        passing = {name for name, text in texts.items() if passes(constraint, text)}
        assert passing == (set(texts) if style == "flexible" else {style})
        assert not passes(constraint, "{" + "\n" * 33 + '"a": []}')


def test_a_length_limit_keeps_every_escape_and_no_raw_control(vocabulary):
    constraint = compile_schema(STRING | {"maxLength": 4}, vocabulary)
    assert passes(constraint, r'"\t\/\u00e9\ud83e\udded"')
    assert not passes(constraint, '"\t"')


def test_what_the_masks_cannot_enforce_is_listed(vocabulary):
    constraint = compile_schema(record(twice=STRING | {"pattern": r"^(a+)\1$"}), vocabulary)
    assert constraint.checked_after == ("/properties/twice/pattern",)


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "code", "pointer"),
    [
        (record(a={"type": "strin"}), "invalid_schema", "/properties/a/type"),
        ({"minLength": -1}, "invalid_schema", "/minLength"),
        (DRAFT7 | {"exclusiveMinimum": True}, "invalid_schema", "/exclusiveMinimum"),
        ({"pattern": "("}, "invalid_schema", "/pattern"),
        (record(a={"$ref": "http://127.0.0.1:1/x.json"}), "invalid_schema", "/properties/a/$ref"),
        ({"$ref": "file:///no/such/schema.json"}, "invalid_schema", "/$ref"),
        ({"$ref": "#/$defs/missing"}, "invalid_schema", "/$ref"),
        ([], "invalid_schema", ""),
        (False, "unsatisfiable_schema", ""),
        (record(open=BOOLEAN, gate={"enum": []}), "unsatisfiable_schema", "/properties/gate"),
        (record(n=INTEGER | {"minimum": 2, "maximum": 1}), "unsatisfiable_schema", "/properties/n"),
        (array(BOOLEAN, uniqueItems=True, minItems=3), "unsatisfiable_schema", ""),
        (record(next={"$ref": "#"}), "unsatisfiable_schema", ""),
        ({"$ref": "#"}, "unsatisfiable_schema", ""),
        (nested(200), "schema_too_complex", ""),
        ({"description": "x" * (4 << 20)}, "schema_too_complex", ""),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refusals_point_at_their_cause(vocabulary, schema, code, pointer):
    with pytest.raises(SchemaError) as refusal:
        compile_schema(schema, vocabulary)
    assert (refusal.value.code, refusal.value.pointer) == (code, pointer)


def test_each_copy_of_a_union_is_listed(vocabulary):
    union = {"oneOf": [INTEGER, STRING | {"pattern": r"^(a+)\1$"}]}
    constraint = compile_schema(record(a=union, b=union), vocabulary)
    assert set(constraint.checked_after) == {f"/properties/{key}/oneOf/1/pattern" for key in "ab"}


def test_thousands_of_properties_overflow_no_stack(vocabulary):
    def wide(count):
        return {"type": "object", "properties": {f"k{i}": INTEGER for i in range(count)}}

    assert passes(compile_schema(wide(3500), vocabulary), '{"k3499": 2, "k7": 1}')
    in_order = compile_schema(wide(3500), vocabulary, key_order="schema")
    assert passes(in_order, '{"k7": 1, "k3499": 2}')
    with pytest.raises(SchemaError, match="65,000 symbols"):
        compile_schema(wide(9000), vocabulary, key_order="schema")
