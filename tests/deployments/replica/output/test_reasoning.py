import json

import pytest

from deployments.protocol.requests import Chat
from deployments.replica.families import FAMILIES
from deployments.replica.input.output_structures import thinking_state
from tests.deployments.replica.scripted import THINK, calls_of, marked_vocabulary, play
from tests.driving import INTEGER, STRING, record

COUNT = record(count=INTEGER)


@pytest.fixture(params=["markers are tokens", "markers are text"])
def words(request, vocabulary):
    return marked_vocabulary() if "tokens" in request.param else vocabulary


@pytest.mark.parametrize(
    ("ending", "variables", "state"),
    [
        ("assistant\n<think>\n", {}, "open"),
        ("assistant\n<think>\n\n</think>\n\n", {"enable_thinking": False}, "off"),
        ("<think><|im_end|>\nassistant\n", {}, "optional"),
        ("assistant\n", {"enable_thinking": False}, "off"),
    ],
)
def test_the_rendered_prompt_says_whether_the_model_is_thinking(ending, variables, state):
    assert (
        thinking_state(FAMILIES["hermes"], THINK, ending, Chat([], template_arguments=variables))
        == state
    )


@pytest.mark.parametrize(("state", "opening"), [("open", []), ("optional", ["<think>"])])
def test_the_constraint_starts_when_thinking_ends_and_stops_do_not_fire(words, state, opening):
    wish = [*opening, "a barge {floats} ", "</think>", "\n\n", '{"count": 3}']
    choice, _ = play(words, wish, schema=COUNT, thinking=state, stop=("barge", "count"))
    assert (choice.reasoning, choice.text) == ("a barge {floats} ", '{"count": 3}')
    assert 0 < choice.finish.reasoning_tokens < choice.finish.tokens


def test_thinking_may_be_skipped_and_prose_follows_it_trimmed(words):
    assert play(words, ["<b>Hi"], thinking="optional")[0].text == "<b>Hi"
    choice, _ = play(
        words, ["<think>", "hm ", "</think>", "\n\nHi there. Bye"], thinking="optional", stop=(".",)
    )
    assert (choice.reasoning, choice.text) == ("hm ", "Hi there")


def test_inside_a_document_a_marker_is_data(words):
    document = json.dumps({"copy": "use <think> and </think> or <tool_call>"})
    choice, _ = play(
        words, [(document,)], schema=record(copy=STRING), thinking="optional", tools="auto"
    )
    assert (choice.reasoning, choice.text) == ("", document)


@pytest.mark.parametrize("close", [False, True])
@pytest.mark.parametrize("asked", [None, 0, 10])
def test_endless_thinking_is_ended_in_time(words, asked, close):
    wish = ["wait " * 500]
    choice, _ = play(
        words,
        wish,
        schema=record(ok={"type": "boolean"}),
        thinking="open",
        budget=60,
        asked=asked,
        close=close,
    )
    assert choice.finish.reason == "stop" and set(json.loads(choice.text)) == {"ok"}
    assert len(choice.reasoning.split()) <= (30 if asked is None else asked)
    assert bool(choice.reasoning) == (asked != 0)


def test_calls_follow_thinking(words):
    call = '<tool_call>\n{"name": "stock", "arguments": {"part": "x"}}\n</tool_call>'
    choice, _ = play(
        words, ["<tool_call>? ", "</think>", "\n\n", call], tools="required", thinking="open"
    )
    assert (choice.reasoning, calls_of(choice)) == ("<tool_call>? ", [("stock", {"part": "x"})])
