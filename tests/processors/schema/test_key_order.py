"""Which orders of keys the masks let through, and which objects are free-form."""

import json
import pickle
from itertools import permutations
from random import Random

import pytest

from deployments.ingress.compiler import cache_key
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.requests import Format, GrammarSpec, Tool
from processors import Constraint, compile_schema
from tests.driving import BOOLEAN, INTEGER, STRING, after, is_valid, passes, record, text_of
from tests.processors.multi_step import multi_step_vocabulary

LINES = {"type": "object", "properties": {"end_line": INTEGER, "start_line": INTEGER}}


def of_integers(names, required=(), **more):
    properties = dict.fromkeys(names, INTEGER)
    return {"type": "object", "properties": properties, "required": list(required), **more}


def document(names):
    return "{" + ", ".join(f'"{name}": 1' for name in names) + "}"


def calls(vocabulary, parameters, **options):
    tools = (Tool("f", json.dumps(parameters), "", True),)
    spec = GrammarSpec(tools, "spaced", False, **options)
    constraint = Constraint(pickle.loads(compile_spec("", spec).grammar), vocabulary)
    return lambda arguments: passes(constraint, json.dumps({"name": "f", "arguments": arguments}))


def test_optional_fields_are_not_lost_behind_a_later_one(vocabulary):
    properties = {"email": STRING, "name": STRING, "phone": STRING, "age": INTEGER}
    schema = {"type": "object", "properties": properties, "required": ["name"]}
    text = '{"name": "Ann", "age": 31, "phone": "555-1234", "email": "ann@x.org"}'
    assert passes(compile_schema(schema, vocabulary), text)
    assert not passes(compile_schema(schema, vocabulary, key_order="schema"), text)


def test_alphabetical_optional_keys_come_in_the_models_order(vocabulary):
    schema = {"type": "object", "properties": {"age": INTEGER, "city": STRING, "name": STRING}}
    assert passes(compile_schema(schema, vocabulary), '{"name": "Ida", "age": 44, "city": "Oslo"}')


def test_a_tools_arguments_follow_the_key_order(vocabulary):
    arguments = {"start_line": 12, "end_line": 30}
    assert calls(vocabulary, LINES)(arguments)
    assert not calls(vocabulary, LINES, key_order="schema")(arguments)
    assert calls(vocabulary, LINES | {"required": list(arguments)}, key_order="any")(arguments)


def test_each_key_order_has_its_own_place_in_the_cache():
    subject = Format("schema", json.dumps(LINES), "")
    specs = (GrammarSpec(subject, "spaced", False, key_order=o) for o in ("auto", "schema", "any"))
    assert len(set(map(cache_key, specs))) == 3


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"minProperties": 3},
        {"maxProperties": 3},
        {"dependentRequired": {"a": ["c"]}},
        {"oneOf": [{"required": ["a"]}, {"required": ["c"]}]},
        {"not": {"properties": dict.fromkeys("abcd", True), "additionalProperties": False}},
    ],
    ids=str,
)
def test_any_order_is_exact(more):
    schema = of_integers("abcd", "bd", **more)
    constraint = compile_schema(schema, multi_step_vocabulary(), key_order="any", extra_keys=True)
    for size in range(5):
        for text in map(document, permutations("abcdx", size)):
            assert passes(constraint, text) == is_valid(schema, text), text


def test_by_default_only_required_keys_keep_their_order():
    constraint = compile_schema(of_integers("abcd", "db"), multi_step_vocabulary())
    for size in range(5):
        for names in permutations("abcd", size):
            is_in_order = [name for name in names if name in "bd"] == ["b", "d"]
            assert passes(constraint, document(names)) == is_in_order, names
    assert not passes(constraint, document("abad"))


@pytest.mark.parametrize("size", [63, 64, 65, 150])
@pytest.mark.parametrize("key_order", ["auto", "any"])
def test_any_number_of_keys_is_exact(size, key_order):
    names = [f"k{index}" for index in range(size)]
    required = names[::3] if key_order == "auto" else names[2:]
    schema = of_integers(names, required)
    constraint = compile_schema(schema, multi_step_vocabulary(), key_order=key_order)
    shuffled = Random(size).sample(names, size)
    if key_order == "auto":
        in_order = iter(required)
        shuffled = [next(in_order) if name in required else name for name in shuffled]
    assert passes(constraint, document(shuffled))
    assert not passes(constraint, document(name for name in shuffled if name != required[-1]))
    assert not passes(constraint, document([names[-2], *shuffled]))
    full = after(constraint, document(shuffled)[:-1]).allowed()
    assert not full[constraint.vocabulary.prefixes(b",")[0]]


def test_required_keys_are_forced_once_nothing_else_can_come(vocabulary):
    schema = of_integers(["reasoning", "note", "final_answer"], ["reasoning", "final_answer"])
    matcher = after(compile_schema(schema, vocabulary), '{"note": 1, "reasoning": 2,')
    assert text_of(vocabulary, matcher.forced()).startswith(' "final_answer')


@pytest.mark.parametrize("more", [{}, {"additionalProperties": STRING}])
def test_with_no_optional_key_the_default_is_the_schemas_order(vocabulary, more):
    schema = record(why=STRING, inner=record(a=BOOLEAN, b=INTEGER)) | more
    default, fixed = (compile_schema(schema, vocabulary, key_order=o) for o in ("auto", "schema"))
    assert default.grammar.lark == fixed.grammar.lark
    assert text_of(vocabulary, default.start().forced()).startswith('{"why')


def test_an_unknown_key_order_is_refused(vocabulary):
    with pytest.raises(ValueError, match="key_order"):
        compile_schema(LINES, vocabulary, key_order="sorted")


def test_empty_properties_are_free_form_unless_closed(vocabulary):
    empty, labels = {"type": "object", "properties": {}}, {"color": "red", "size": "large"}
    assert passes(compile_schema(empty, vocabulary), json.dumps(labels))
    assert calls(vocabulary, record(labels=empty))({"labels": labels})
    for closed in (
        empty | {"additionalProperties": False},
        empty | {"unevaluatedProperties": False},
        {"allOf": [empty, of_integers("a")]},
    ):
        constraint = compile_schema(closed, vocabulary)
        assert passes(constraint, "{}") and not passes(constraint, json.dumps(labels))


def test_a_tool_with_empty_properties_takes_no_arguments(vocabulary):
    empty = {"type": "object", "properties": {}}
    takes = calls(vocabulary, empty)
    assert takes({}) and not takes({"a": 1})
    assert calls(vocabulary, empty | {"additionalProperties": True})({"a": 1})
