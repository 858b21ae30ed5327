"""What a choice's events say beside its text: the stop, special tokens, ids, and forced text."""

from itertools import groupby

import pytest

from deployments.protocol.events import Text
from deployments.replica.engine.engine_output import EngineOutput
from deployments.replica.families import FAMILIES
from tests.deployments.replica.scripted import (
    THINK,
    marked_vocabulary,
    plan_for,
    play,
    reported,
    run,
    sequence_for,
    writer_of,
)
from tests.driving import INTEGER, STRING, record

PERSON = record(name=STRING, age=INTEGER)
ADA = '{"name": "Ada", "age": 36}'


@pytest.mark.parametrize(("keeps", "text"), [(False, "one "), (True, "one tw")])
def test_the_stop_string_that_fired_is_named_and_kept_on_request(vocabulary, keeps, text):
    options = {"stop": ("three", "tw"), "include_stop_str_in_output": keeps}
    choice, _ = play(vocabulary, ["one two three"], **options)
    assert (choice.text, choice.finish.stop) == (text, "tw")


@pytest.mark.parametrize(("keeps", "text"), [(False, "one"), (True, "one two")])
def test_the_stop_token_that_fired_is_named_and_kept_on_request(vocabulary, keeps, text):
    (token,) = vocabulary.encode(" two")
    options = {"stop_token_ids": (token,), "include_stop_str_in_output": keeps}
    choice, _ = play(vocabulary, ["one two three"], **options)
    assert (choice.text, choice.finish.stop) == (text, token)


def test_the_models_own_end_is_no_stop_of_the_clients(vocabulary):
    choice, _ = play(vocabulary, ["one"], stop=("two",), include_stop_str_in_output=True)
    assert (choice.text, choice.finish.stop) == ("one", None)


def test_special_tokens_show_on_request_but_markers_do_not():
    vocabulary, wish = marked_vocabulary(), ["<think>", "hm", "</think>", "a", "<|im_start|>", "b"]
    shown, _ = play(vocabulary, wish, thinking="optional", skip_special_tokens=False)
    assert (shown.reasoning, shown.text) == ("hm", "a<|im_start|>b")
    assert play(vocabulary, wish, thinking="optional")[0].text == "ab"


def test_the_end_token_shows_only_with_both_switches_as_in_vllm(vocabulary, tokenizer):
    options = {"skip_special_tokens": False, "include_stop_str_in_output": True}
    assert play(vocabulary, ["a"], **options)[0].text == "a" + tokenizer.eos_token


def test_token_ids_come_once_each_and_logprobs_carry_theirs(vocabulary):
    plan = plan_for(vocabulary, schema=PERSON, logprobs=1)._replace(returns_token_ids=True)
    choice, tokens = run(plan, writer_of(vocabulary, ADA))
    assert choice.token_ids == tokens == [each.id for each in choice.logprobs]
    assert (
        run(plan._replace(returns_token_ids=False), writer_of(vocabulary, ADA))[0].token_ids == []
    )


def marked_texts(plan, tokens):
    sequence = sequence_for(plan._replace(marks_forced=True))
    sequence.receive(EngineOutput([], reported(plan, tokens, len(sequence.tokens))))
    return [(each.text, each.is_forced) for each in sequence.take() if isinstance(each, Text)]


@pytest.mark.parametrize("jumps", [True, False])
@pytest.mark.parametrize("options", [{}, {"logprobs": 0}, {"confidence": True}, {"close": True}])
def test_forced_text_has_events_of_its_own_whether_or_not_it_is_jumped(vocabulary, jumps, options):
    plan = plan_for(vocabulary, schema=PERSON, **options)._replace(may_jump=jumps)
    assert marked_texts(plan, vocabulary.encode(ADA)) == [
        ('{"name":', True),
        (' "Ada",', False),
        (' "age":', True),
        (" 36}", False),
    ]


def test_an_ending_that_closing_wrote_is_not_the_models(vocabulary):
    plan = plan_for(vocabulary, schema=record(a=STRING), budget=12, close=True)
    texts = marked_texts(plan, vocabulary.encode('{"a": "' + "one two " * 9)[:12])
    assert [forced for forced, _ in groupby(forced for _, forced in texts)] == [True, False, True]
    assert texts[-1] == ('"}', True)


@pytest.mark.parametrize("family", ["qwen3_coder", "gemma4", "harmony"])
@pytest.mark.parametrize("schema", [PERSON, None])
@pytest.mark.parametrize("thought", ["", "hm", None])
def test_logprobs_hold_the_contents_tokens_and_no_marker(family, schema, thought):
    syntax = FAMILIES[family]
    markers = syntax.thinking or THINK
    opening = "" if thought is None else markers.start + thought
    wish = [opening, markers.end, markers.gap, syntax.answer_opener, ADA]
    options = {"schema": schema, "thinking": "optional", "logprobs": 0}
    choice, _ = play(marked_vocabulary(), wish, family, **options)
    assert choice.text and b"".join(each.token for each in choice.logprobs).decode() == choice.text


def test_text_that_is_taken_late_is_one_event_with_every_tokens_logprobs(vocabulary):
    plan, text = plan_for(vocabulary, logprobs=0, budget=5000), "one two " * 1000
    sequence, tokens = sequence_for(plan), vocabulary.encode(text)
    sequence.receive(EngineOutput(tokens, reported(plan, tokens)))
    (event,) = sequence.take()
    assert (event.text, [each.id for each in event.logprobs]) == (text, tokens)
