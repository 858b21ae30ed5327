"""The masks of every notation are as tight and as wide as JSON's."""

import json
import pickle
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.replica.families import FAMILIES
from processors.compile import calls_grammar, schema_grammar
from processors.notation.calls import in_notation, written_as
from processors.notation.content import content_of
from processors.notation.matcher import constraint_for
from processors.notation.styles import Notation
from processors.schema.source.client_schema import ClientSchema
from processors.verbatim.binding import bind
from tests.deployments.replica.scripted import marked_vocabulary
from tests.driving import INTEGER, STRING, array, is_valid, record, sample, walk

NOTATIONS = {name: f.form for name, f in FAMILIES.items() if isinstance(f.form, Notation)}
# One of each kind: bare tags ended by text or by a token, typed tags, JSON, and those of their own.
UNLIKE = ["qwen3_coder", "glm47", "deepseek_v32", "harmony", "gemma4", "minimax_m3", "lfm2"]
SHORT = {"type": "string", "maxLength": 6}
SCHEMAS = {
    "strings": record(
        a={"type": "string", "pattern": "^[\"\\\\\n'a-c]{2,4}$"},
        b={"type": "string", "format": "date"},
        c={"enum": ["x", 'y"\n', "it's", None, 3]},
        d={"type": "string", "minLength": 2, "maxLength": 5, "not": {"pattern": "a"}},
    ),
    "guards": record(
        n={"type": "number", "multipleOf": 0.7, "minimum": 1, "maximum": 9},
        u=array({"enum": ["a", "ab", "b"]}, uniqueItems=True, minItems=3),
    ),
    "free keys": {
        "type": "object",
        "properties": {"k": {"type": "boolean"}},
        "propertyNames": {"pattern": "^[kx]{1,2}$"},
        "additionalProperties": {"type": "null"},
        "minProperties": 4,
    },
    "unions": {
        "anyOf": [
            record(kind={"const": "a"}, v={"anyOf": [SHORT, {"type": "integer", "maximum": 99}]}),
            record(kind={"const": 1}, w=array(record(s=SHORT), maxItems=2)),
        ]
    },
}


@cache
def constraint_of(family, schema, vocabulary, whitespace="spaced"):
    calls = calls_grammar([ClientSchema(schema, "f")], whitespace, False)
    grammar = pickle.loads(pickle.dumps(written_as(calls, NOTATIONS[family])))
    return constraint_for(grammar, vocabulary)


def passes(constraint, arguments, text=None):
    """Whether the masks let the call through, and it then reads as it was written."""
    vocabulary, matcher = constraint.vocabulary, constraint.start()
    text = text or in_notation(constraint.grammar.notation, [("f", json.dumps(arguments))])
    tokens = [*vocabulary.encode(text), vocabulary.end_tokens[0]]
    if not walk(matcher, tokens):
        return False
    assert json.loads(b"".join(constraint.texts_of(tokens))) == [
        {"name": "f", "arguments": arguments}
    ]
    return True


@pytest.mark.parametrize("family", UNLIKE)
@pytest.mark.parametrize("name", SCHEMAS)
@pytest.mark.parametrize("markers", ["tokens", "text"])
def test_random_walks_end_in_valid_arguments(family, name, markers, vocabulary):
    vocabulary = marked_vocabulary() if markers == "tokens" else vocabulary
    constraint = constraint_of(family, json.dumps(SCHEMAS[name]), vocabulary)
    for seed in range(4):
        tokens, matcher = sample(constraint, seed, 900, liked=b"\"',]}<\n\\")
        assert matcher.is_over
        (call,) = json.loads(b"".join(constraint.texts_of(tokens)))
        assert is_valid(SCHEMAS[name], json.dumps(call["arguments"])), call


_KEYS = st.text("abc_", min_size=1, max_size=3)
_STRINGS = st.text("a\n\"'\\,)é<>", max_size=4).map("x{}".format)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | _STRINGS,
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(_KEYS, inner, min_size=1),
    max_leaves=4,
)


@pytest.mark.parametrize("family", UNLIKE)
@settings(max_examples=15)
@given(st.dictionaries(_KEYS, _VALUES, max_size=3))
def test_any_arguments_pass_and_read_back(family, arguments):
    schema = '{"type": "object", "additionalProperties": true}'
    constraint = constraint_of(family, schema, marked_vocabulary())
    assert passes(constraint, arguments)
    text = in_notation(NOTATIONS[family], [("f", json.dumps(arguments))])
    read = b"".join(constraint.texts_of(marked_vocabulary().encode(text)))
    assert json.loads(read) == [{"name": "f", "arguments": arguments}]


@pytest.mark.parametrize("family", UNLIKE)
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (INTEGER, 12, 1.5),
        ({"type": "integer", "minimum": 1, "maximum": 12}, 4, 13),
        ({"type": "string", "pattern": "^a+b?$", "maxLength": 2}, "ab", "aab"),
        ({"type": "integer", "multipleOf": 7919}, 15838, 15839),
        ({"type": "string", "maxLength": 3}, 'a"\n', "abcd"),
        ({"type": "string", "minLength": 1, "maxLength": 32767}, "a </b>\n", ""),
        ({"type": "string", "minLength": 2}, "\n\n", "a"),
        (array(STRING, uniqueItems=True), ["one", "one two"], ["one", "one"]),
        (array(record(a=INTEGER), uniqueItems=True), [{"a": 1}, {"a": 12}], [{"a": 1}, {"a": 1}]),
    ],
)
def test_the_masks_hold_a_value_to_its_schema(family, schema, good, bad):
    constraint = constraint_of(family, json.dumps(record(x=schema)), marked_vocabulary())
    assert passes(constraint, {"x": good}) and not passes(constraint, {"x": bad})


@pytest.mark.parametrize("family", UNLIKE)
def test_a_key_cannot_come_twice(family):
    schema = '{"type": "object", "additionalProperties": {"type": "integer"}}'
    constraint, arguments = constraint_of(family, schema, marked_vocabulary()), {"cat": 1, "dog": 2}
    text = in_notation(NOTATIONS[family], [("f", json.dumps(arguments))])
    assert passes(constraint, arguments) and not passes(
        constraint, None, text.replace("dog", "cat")
    )


@pytest.mark.parametrize("key_order", ["auto", "schema"])
@pytest.mark.parametrize("optional", [{}, {"c": INTEGER}])
def test_a_model_whose_template_sorts_keys_may_sort_them(key_order, optional):
    schema = record(b=record(z=INTEGER, y=INTEGER), a=INTEGER)
    schema["properties"] |= optional
    calls = calls_grammar([ClientSchema(json.dumps(schema), "f")], "spaced", False, key_order)
    constraint = constraint_for(written_as(calls, NOTATIONS["gemma4"]), marked_vocabulary())
    assert passes(constraint, {"a": 1, "b": {"y": 2, "z": 3}}) == (key_order == "auto")
    assert passes(constraint, {"b": {"z": 3, "y": 2}, "a": 1}) and not passes(constraint, {"a": 1})


def test_a_closing_tag_repeats_its_key():
    constraint = constraint_of("minimax_m3", json.dumps(record(cat=INTEGER)), marked_vocabulary())
    text = in_notation(NOTATIONS["minimax_m3"], [("f", '{"cat": 1}')])
    assert passes(constraint, {"cat": 1}) and not passes(
        constraint, None, text.replace("/cat", "/dog")
    )


@pytest.mark.parametrize("family", UNLIKE)
def test_a_verbatim_string_is_a_piece_of_the_text(family):
    schema = json.dumps(record(quote={"type": "string", "x-verbatim": True}, n=INTEGER))
    base = constraint_of(family, schema, marked_vocabulary())
    bound = base.bound_to(bind(base.grammar, ['She said "it\'s\nlate" and left.']))
    assert passes(bound, {"quote": 'said "it\'s\nlate" and', "n": 1})
    assert not passes(bound, {"quote": "said\nlate", "n": 1})
    assert not passes(bound, {"quote": "She went", "n": 1})


@pytest.mark.parametrize("family", UNLIKE)
def test_random_copies_meet_no_dead_end(family):
    schema = record(a=STRING, n=INTEGER, b={"type": ["string", "integer"]}) | {"x-verbatim": True}
    base = constraint_of(family, json.dumps(schema), marked_vocabulary())
    text = "Ann is 31 and lives in Tromsø."
    bound = base.bound_to(bind(base.grammar, [text]))
    for seed in range(4):
        tokens, matcher = sample(bound, seed, 900, liked=b"7-\\<\"'")
        (call,) = json.loads(b"".join(bound.texts_of(tokens)))
        assert matcher.is_over and all(str(each) in text for each in call["arguments"].values())


def test_a_bare_copy_cannot_start_with_a_digit_that_the_text_lacks():
    vocabulary, schema = marked_vocabulary(), json.dumps(record(a=STRING | {"x-verbatim": True}))
    base = constraint_of("qwen3_coder", schema, vocabulary)
    matcher = base.bound_to(bind(base.grammar, ["Ann is 31."])).start()
    assert walk(matcher, vocabulary.encode("\n<function=f>\n<parameter=a>\n"))
    assert [each for each in "-137" if matcher.allowed()[vocabulary.encode(each)[0]]] == ["3"]


@pytest.mark.parametrize(
    ("text", "value"),
    [("'it's'", "it's"), ("'a\nb\\nc'", "a\nb\nc"), ("'\\d+\\x41'", "\\d+A"), ('"it\'s"', "it's")],
)
def test_pythons_strings_are_read_as_its_models_write_them(text, value):
    constraint = constraint_of("lfm2", json.dumps(record(s=STRING)), marked_vocabulary())
    assert passes(constraint, {"s": value}, f"[f(s={text})]")


@pytest.mark.parametrize("whitespace", ["compact", "flexible"])
def test_json_inside_tags_follows_the_requests_whitespace(whitespace):
    schema = json.dumps(record(x=array(INTEGER)))
    constraint = constraint_of("glm47", schema, marked_vocabulary(), whitespace)
    text = "f<arg_key>x</arg_key><arg_value>{}</arg_value></tool_call>"
    assert passes(constraint, {"x": [1, 2]}, text.format("[1,2]"))
    assert passes(constraint, {"x": [1, 2]}, text.format("[\n 1,\n 2]")) == (
        whitespace == "flexible"
    )


@pytest.mark.parametrize("family", ["harmony", "glm47"])
def test_whitespace_never_commits_an_array_to_being_a_repeated_empty_one(family):
    schema = record(x=array(array({"type": "boolean"}), uniqueItems=True, minItems=2))
    constraint = constraint_of(family, json.dumps(schema), marked_vocabulary(), "flexible")
    for seed in range(3):
        tokens, matcher = sample(constraint, seed, 400, liked=b"],\n")
        (call,) = json.loads(b"".join(constraint.texts_of(tokens)))
        assert matcher.is_over and is_valid(schema, json.dumps(call["arguments"]))


def test_fixed_text_is_forced_and_drafts_can_be_taken_back():
    vocabulary = marked_vocabulary()
    matcher = constraint_of("qwen3_coder", json.dumps(record(city=STRING)), vocabulary).start()
    assert vocabulary.join(matcher.forced()).startswith(b"\n<function=f>\n<parameter=city")
    assert walk(matcher, vocabulary.encode("\n<function=f>\n<parameter=city>\nOs"))
    before, restore = matcher.allowed(), matcher.checkpoint()
    assert walk(matcher, vocabulary.encode("\n</parameter>\n</"))
    restore()
    assert (matcher.allowed() == before).all()
    matcher.advance(*vocabulary.encode("lo"))
    assert matcher.last_json == b"lo"


@pytest.mark.parametrize(
    "schema",
    [
        {"minLength": 1, "maxLength": 2},
        {"pattern": '^[a"\\n]+\\\\?$'},
        {"pattern": "a", "not": {"pattern": '"'}, "maxLength": 3},
        {"not": {"enum": ["a", '"']}},
    ],
)
@settings(max_examples=40)
@given(st.text('a"\\\nué', max_size=4))
def test_content_is_what_the_json_string_stands_for(schema, text):
    strings = (
        schema_grammar(ClientSchema(json.dumps(STRING | schema)), "spaced", False)
        .graph.nodes[0]
        .scalars
    )
    assert content_of(strings).matches(text) == is_valid(STRING | schema, json.dumps(text))
