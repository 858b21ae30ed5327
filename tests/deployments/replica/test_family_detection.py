"""Families against what others wrote: public chat templates, and vLLM's encoders."""

import json
import logging
import lzma

import pytest

from deployments.config import ModelSettings
from deployments.replica.families import FAMILIES
from deployments.replica.family_detection import family_of
from tests.deployments.replica.native_calls import NATIVE
from tests.deployments.replica.rendering import Writer, call, say
from tests.deployments.replica.scripted import calls_of, play
from tests.driving import BOOLEAN, NUMBER, STRING, array, record

PUBLIC = {
    "hermes": "qwen2_5 qwen3 qwen3_instruct_2507 qwen3_vl",
    "qwen3_coder": """nemotron_3_nano nemotron_3_super nemotron_3_ultra qwen3_5_nothink
        qwen3_5_think qwen3_6""",
    "llama3": "llama3_1 llama3_2",
    "glm45": "glm4moe",
    "harmony": "gptoss",
    "deepseek_v3": "deepseekv3",
    "gemma4": "diffusion_gemma",
    "lfm2": "lfm2 lfm2_2_5",
    "generic": "gemma3 llama3 qwen2_5_vl",
}
ENCODERS = {name: name for name in ("deepseek_v32", "deepseek_v4", "deepseek_v41")}
FAMILY_OF = {each: family for family, names in PUBLIC.items() for each in names.split()} | ENCODERS
SCHEMA = record(
    zip=STRING,
    note=STRING,
    rush=BOOLEAN,
    weight=NUMBER,
    tags=array(STRING),
    to=record(name=STRING, floors=array(NUMBER), lift=BOOLEAN),
)
ARGUMENTS = {
    "zip": "123",
    "note": 'It\'s "fragile" é\n</parameter> too',
    "rush": True,
    "weight": -2.5,
    "tags": ["a'b", "c"],
    "to": {"name": "Ann", "floors": [1, 2], "lift": False},
}


@pytest.mark.parametrize("name", FAMILY_OF)
def test_a_template_is_recognised_and_its_own_call_passes_the_masks(name, public_data):
    if name in ENCODERS:
        writer = Writer.of_encoder(name)
    else:
        with lzma.open(public_data("chat-templates.jsonl.xz"), "rt") as lines:
            rows = {each["id"]: each["template"] for each in map(json.loads, lines)}
        writer = Writer.of_template(rows[name])
    found, family = writer.prompter.family, FAMILIES[FAMILY_OF[name]]
    assert found._replace(thinking=None) == family._replace(thinking=None)

    function = {"name": "ship", "description": "Ships.", "parameters": SCHEMA}
    history = [
        say("user", "Ship it."),
        say("assistant", "", tool_calls=[call("c1", ARGUMENTS, "ship")]),
        say("tool", "Done.", tool_call_id="c1"),
    ]
    tools = [{"type": "function", "function": function}]
    turn = writer.text(history, tools=tools, tool_choice="auto").rpartition("Ship it.")[2]
    opener = {"llama3": '{"name"', "harmony": " to="}.get(FAMILY_OF[name], family.opener)
    rendered = turn[turn.index(opener) :]
    wish = [part for part in rendered.partition(opener * bool(family.opener) or " ") if part]
    wish = [rendered] if family.may_omit_opener or not family.opener else wish
    vocabulary = writer.vocabulary
    options = {"offered": {"ship": SCHEMA}, "budget": 600, "parallel": False}
    choice, tokens = play(vocabulary, wish, FAMILY_OF[name], "auto", **options)
    assert calls_of(choice) == [("ship", ARGUMENTS)]
    assert rendered.startswith(
        vocabulary.shown([t for t in tokens if t not in vocabulary.end_tokens])
    )


def renderer_of(family):
    """A template that writes calls as the family does, after a line of thinking."""

    def render(messages, tools):
        calls = [each["function"] for each in messages[1]["tool_calls"]]
        written = FAMILIES[family].written([(each["name"], each["arguments"]) for each in calls])
        return f"{messages[0]['content']}<think>{messages[1]['reasoning']}</think>\n{written}<end>"

    return render


@pytest.mark.parametrize("family", [*NATIVE, "hermes", "llama3", "mistral"])
def test_no_family_is_taken_for_another(family):
    found = family_of(ModelSettings(model="m"), "", renderer_of(family))
    assert found.form == FAMILIES[family].form and found.has_template


def test_the_gap_after_thinking_is_the_templates():
    assert family_of(ModelSettings(model="m"), "", renderer_of("qwen3_coder")).thinking.gap == "\n"


def test_an_unknown_way_to_write_calls_is_not_guessed_at(caplog):
    def render(messages, tools):
        return f"{messages[0]['content']}<tool_call>forecast city=Oslo</tool_call>"

    logger = logging.getLogger("ray.serve")
    logger.addHandler(caplog.handler)
    try:
        found = family_of(ModelSettings(model="acme/new"), "tools <tool_call>", render)
        assert found == FAMILIES["generic"] and "acme/new" in caplog.text and "glm47" in caplog.text
        caplog.clear()
        chosen = family_of(ModelSettings(model="m", tool_syntax="glm47"), "", render)
        assert chosen == FAMILIES["glm47"] and not caplog.text
    finally:
        logger.removeHandler(caplog.handler)
