"""Replies under clients' own grammars, from a scripted model."""

import json
from functools import partial

import pytest

from deployments.protocol.requests import Format, Tool
from deployments.replica.families import FAMILIES
from processors.notation.calls import in_notation
from processors.notation.styles import Notation
from tests.deployments.replica import scripted
from tests.deployments.replica.native_calls import NATIVE
from tests.deployments.replica.scripted import calls_of, marked_vocabulary, plan_for, play, run
from tests.driving import STRING, record
from tests.processors.grammars import samples

MARKUP = Format("gbnf", samples.MARKUP, "")
PAGE = "<p>Some 語 text, <b>in bold</> and not</>"


def test_a_reply_ends_with_its_grammar_and_may_follow_thinking():
    wish = ["<think>", "So.", "</think>", "\n\n", PAGE, " and more"]
    choice, _ = play(marked_vocabulary(), wish, schema=MARKUP, thinking="optional")
    assert (choice.reasoning, choice.text, choice.finish.reason) == ("So.", PAGE, "stop")


def test_what_a_grammar_forces_is_jumped(vocabulary):
    verdict = Format("grammar", 'start: "The verdict of the court is: " ("yes" | "no")', "")
    plan = plan_for(vocabulary, schema=verdict)
    choice, _ = run(plan, lambda _: dict.fromkeys(vocabulary.encode(" no"), 1))
    assert choice.text == "The verdict of the court is: no"
    assert choice.finish.forced_tokens == choice.finish.tokens - 1


def test_a_control_tokens_name_in_a_grammar_is_written_as_text(vocabulary):
    choice, tokens = play(vocabulary, [], schema=Format("gbnf", 'root ::= "<|im_end|>!"', ""))
    assert choice.text == "<|im_end|>!"
    assert not set(tokens) & vocabulary.controls.keys()


def test_text_that_is_cut_short_is_not_closed_and_streams_meanwhile(vocabulary):
    wanted, sizes = vocabulary.encode(PAGE), []
    choice, _ = run(
        plan_for(vocabulary, schema=MARKUP, budget=10, close=True),
        lambda tokens: {wanted[len(tokens)]: 1},
        lambda _, choice: sizes.append(len(choice.text)),
    )
    assert (choice.finish.reason, choice.finish.closed_early) == ("truncated", False)
    assert PAGE.startswith(choice.text)
    assert len(set(sizes)) > 5


def called(monkeypatch, grammar, text, family="hermes", **options):
    monkeypatch.setattr(scripted, "Tool", partial(Tool, grammar=grammar))
    syntax, arguments = FAMILIES[family], json.dumps({"input": text}, ensure_ascii=False)
    if isinstance(syntax.form, Notation):
        wish = [syntax.opener + in_notation(syntax.form, [("edit", arguments)])]
    else:
        wish = [f'<tool_call>\n{{"name": "edit", "arguments": {arguments}}}\n</tool_call>']
    offered = {"edit": record(input=STRING)}
    return play(marked_vocabulary(), wish, family, "required", offered=offered, **options)[0]


INPUTS = [(samples.PATCH, samples.A_PATCH), (samples.OUTLINE, samples.AN_OUTLINE)]


@pytest.mark.parametrize("family", ["hermes", *NATIVE])
@pytest.mark.parametrize(("grammar", "text"), INPUTS, ids=["regular", "recursive"])
def test_a_custom_tool_gets_the_models_own_input(monkeypatch, grammar, text, family):
    choice = called(monkeypatch, grammar, text, family)
    assert (calls_of(choice), choice.finish.reason) == ([("edit", {"input": text})], "stop")


@pytest.mark.parametrize("family", ["hermes", "qwen3_coder", "gemma4", "kimi_k2", "lfm2"])
@pytest.mark.parametrize(("grammar", "text"), INPUTS, ids=["regular", "recursive"])
def test_a_custom_tools_input_is_held_to_its_grammar(monkeypatch, grammar, text, family):
    (call,) = called(monkeypatch, grammar, "Hello", family, budget=40).calls
    assert call.arguments.startswith('{"input": "' + text[:2])


@pytest.mark.parametrize(("grammar", "text"), INPUTS, ids=["regular", "recursive"])
def test_closing_invents_no_input(monkeypatch, grammar, text):
    choice = called(monkeypatch, grammar, text, budget=36, close=True)
    assert (choice.finish.reason, choice.finish.closed_early) == ("truncated", False)
