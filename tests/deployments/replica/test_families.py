"""Each family's notation, through the real masks, structures and reader."""

import json

import pytest

from deployments.replica.families import FAMILIES
from processors.notation.styles import Notation
from processors.reply.matcher import smallest_budget
from tests.deployments.replica.native_calls import CALLS, NATIVE, TOOLS, parsed_by_vllm
from tests.deployments.replica.scripted import (
    THINK,
    calls_of,
    marked_vocabulary,
    plan_for,
    play,
    run,
)
from tests.driving import BOOLEAN, INTEGER, STRING, is_valid, record

each_family = pytest.mark.parametrize("family", NATIVE)


def raw(vocabulary, tokens):
    return b"".join(vocabulary.text(t) for t in tokens if t not in vocabulary.end_tokens).decode()


def written(family, wish, mode="auto", offered=TOOLS, budget=500, **options):
    """What the client gets, and the model's own text."""
    vocabulary = marked_vocabulary()
    choice, tokens = play(vocabulary, wish, family, mode, offered=offered, budget=budget, **options)
    return choice, raw(vocabulary, tokens)


def test_every_notation_has_its_example():
    notated = {name for name, family in FAMILIES.items() if isinstance(family.form, Notation)}
    assert notated == set(NATIVE)


@each_family
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_native_calls_pass_unchanged_and_read_as_json(family, mode):
    choice, text = written(family, [NATIVE[family].text], mode)
    assert text == NATIVE[family].text
    assert (calls_of(choice), choice.text, choice.finish.reason) == (
        NATIVE[family].calls,
        "",
        "stop",
    )


@pytest.mark.parametrize("family", [name for name in NATIVE if name != "harmony"])
def test_vllms_parser_reads_the_same_calls(family):
    choice, text = written(family, [NATIVE[family].text])
    assert parsed_by_vllm(NATIVE[family].parser, text, TOOLS) == calls_of(choice)


@pytest.mark.parametrize("family", [name for name in NATIVE if name != "harmony"])
def test_vllms_parser_reads_the_calls_that_closing_ends(family):
    wish = NATIVE[family].text.replace("0150", "very " * 300 + "long")
    choice, text = written(family, [wish], budget=200, close=True)
    assert choice.finish.closed_early and calls_of(choice)[0][1]["zip"].startswith("very very")
    assert parsed_by_vllm(NATIVE[family].parser, text, TOOLS) == calls_of(choice)


@each_family
@pytest.mark.parametrize(
    "value",
    [
        "123", "true", "", " two\n\nlines\n", '{"a": 1}', "it's \\ \"q\" é😀\t", "a</parameter> b",
        "\n</parameter>\nx", "f('x', 1)",
        ("</arg_value><|\"|></｜DSML｜parameter>]<]minimax[>[</zip>",),
    ],
)  # fmt: skip
def test_a_string_stays_the_string_that_it_was(family, value):
    """A tuple holds the names of control tokens, which a model can spell as text."""
    is_plain, value = isinstance(value, tuple), "".join(value)
    native, offered = FAMILIES[family], {"ship": record(zip=STRING)}
    if is_plain:
        before, after = native.written([("ship", '{"zip": "§"}')]).split("§")
        has_escapes = native.form.arguments.strings[0].escapes == "json"
        wish = [
            before,
            (json.dumps(value, ensure_ascii=False)[1:-1] if has_escapes else value,),
            after,
        ]
    else:
        wish = [native.written([("ship", json.dumps({"zip": value}))])]
    choice, _ = written(family, [native.prose_closer + native.lead, *wish], offered=offered)
    assert calls_of(choice) == [("ship", {"zip": value})]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (STRING, "None", "None"),
        (BOOLEAN, "True", True),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "Nonesuch", "Nonesuch"),
        ({"type": ["string", "integer"]}, "12", 12),
        ({"type": ["string", "integer"]}, "012", "012"),
        ({"type": ["string", "integer"], "minimum": 100}, "12", "12"),
        ({"type": ["string", "integer"], "minLength": 5}, "12", 12),
        ({"enum": ["1", 12]}, "1", "1"),
        ({}, '[1, "a"]', [1, "a"]),
        ({}, "[1, a]", "[1, a]"),
        ({}, '{"a": "\\q"}', '{"a": "\\q"}'),
    ],
)
def test_bare_text_is_a_string_unless_the_schema_takes_it_as_another_value(schema, text, value):
    wish = (
        f"<tool_call>\n<function=f>\n<parameter=x>\n{text}\n</parameter>\n</function>\n</tool_call>"
    )
    choice, _ = written("qwen3_coder", [wish], offered={"f": record(x=schema)})
    assert choice.calls[0].arguments == json.dumps({"x": value})


def test_a_listed_key_may_hold_what_ends_a_key():
    offered = {"f": record(**{"xml:lang": INTEGER, "xml": INTEGER})}
    choice, _ = written(
        "gemma4", ["<|tool_call>call:f{xml:lang:1,xml:2}<tool_call|>"], offered=offered
    )
    assert calls_of(choice) == [("f", {"xml:lang": 1, "xml": 2})]


def test_a_newline_after_a_call_does_not_force_another():
    wish = "<tool_call>\n<function=ping>\n</function>\n</tool_call>\n"
    choice, text = written("qwen3_coder", [wish])
    assert (calls_of(choice), text) == ([("ping", {})], wish)


@each_family
def test_arguments_stream_as_they_are_written(family):
    vocabulary, seen = marked_vocabulary(), []
    wanted = vocabulary.encode(NATIVE[family].text.replace("0150", "one two three"))
    plan = plan_for(vocabulary, family, "auto", offered=TOOLS, budget=500)

    def note(sequence, choice):
        seen.extend(call.arguments for call in choice.calls[:1])

    run(plan, lambda tokens: dict.fromkeys(wanted[len(tokens) :][:1], 1), note)
    assert '{"zip": "one two' in seen


@each_family
def test_without_parallel_calls_there_is_one(family):
    choice, _ = written(family, [NATIVE[family].text], parallel=False)
    assert calls_of(choice) == CALLS[:1]


@each_family
def test_prose_may_stand_alone_and_under_none_no_call_opens(family):
    native = FAMILIES[family]
    wish = [native.answer_opener, "Hello.", native.prose_closer + native.no_calls]
    choice, _ = written(family, wish)
    assert (choice.text, choice.calls) == ("Hello.", [])
    assert not written(family, [NATIVE[family].text], "none")[0].calls


@pytest.mark.parametrize("family", [name for name in NATIVE if name != "harmony"])
def test_prose_may_come_before_calls(family):
    choice, _ = written(family, ["On it.", NATIVE[family].text])
    assert (choice.text.strip(), calls_of(choice)) == ("On it.", CALLS)


@each_family
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_calls_or_a_document_follow_thinking(family, mode):
    native = FAMILIES[family]
    markers = native.thinking or THINK
    thought = [markers.start, "Hmm.", markers.end, markers.gap]
    options = {"thinking": "optional", "schema": record(n=INTEGER)}
    choice, _ = written(family, [*thought, NATIVE[family].text], mode, **options)
    assert (choice.reasoning, calls_of(choice), choice.text) == ("Hmm.", NATIVE[family].calls, "")
    wish = [*thought, native.answer_opener, '{"n": 7}']
    choice, text = written(family, wish, "", **options)
    assert (choice.reasoning, choice.text, text) == ("Hmm.", '{"n": 7}', "".join(wish))


def test_harmonys_document_goes_in_the_final_channel_even_unbidden():
    _, text = written("harmony", ['{"n": 7}'], "", schema=record(n=INTEGER))
    assert text == '<|channel|>final<|message|>{"n": 7}'


@each_family
def test_a_cut_call_is_truncated_or_closed_within_any_budget(family):
    wish, vocabulary = [NATIVE[family].text], marked_vocabulary()
    plan = plan_for(vocabulary, family, "required", offered=TOOLS)
    least = smallest_budget(plan.structure, plan.constraints, vocabulary)
    most = len(vocabulary.encode(wish[0])) - 4
    assert written(family, wish, "required", budget=most // 2)[0].finish.reason == "truncated"
    for budget in range(least, most, 5):
        choice, _ = written(family, wish, "required", budget=budget, close=True)
        assert choice.finish.reason == "stop" and choice.finish.tokens <= budget and choice.calls
        assert all(is_valid(TOOLS[call.name], call.arguments) for call in choice.calls)


@each_family
def test_the_report_names_the_values_that_were_cut_or_overruled(family):
    offered = {"ship": record(size={"enum": ["small", "large"]}, count=INTEGER, note=STRING)}
    arguments = {"size": "large", "count": 25, "note": "very " * 300}
    native = FAMILIES[family]
    wish = [native.prose_closer + native.lead, native.written([("ship", json.dumps(arguments))])]
    options = {"offered": offered, "budget": 200, "close": True, "confidence": True}
    fields = written(family, wish, **options)[0].finish.fields
    assert (fields.cut, fields.filled) == (["0#/note"], [])
    overruled = {pointer: rating.overruled for pointer, rating in fields.ratings.items()}
    assert overruled == {"0#/size": False, "0#/count": False, "0#/note": True}
    assert fields.ratings["0#/size"].alternatives is None  # this model weighs no other token
