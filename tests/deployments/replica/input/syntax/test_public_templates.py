"""Families against what others wrote: public chat templates, and vLLM's encoders."""

import json
import lzma

import pytest

from deployments.replica.families import FAMILIES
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
    found, family = writer.inputs.family, FAMILIES[FAMILY_OF[name]]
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
        vocabulary.decode([t for t in tokens if t not in vocabulary.end_tokens])
    )
