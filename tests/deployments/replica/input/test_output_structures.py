"""Where the prompt ends decides how a family's reply may open."""

import pytest

from deployments.protocol.requests import Chat
from deployments.replica.families import FAMILIES
from deployments.replica.input.output_structures import reply_structure
from tests.deployments.replica.scripted import THINK

FINAL, ANALYSIS = "<|channel|>final<|message|>", "<|channel|>analysis<|message|>"
RESPONSE = "<|open|>response<|sep|>"


@pytest.mark.parametrize(
    ("family", "ending", "chat", "openings"),
    [
        ("harmony", "<|end|><|start|>assistant", {}, {ANALYSIS, FINAL}),
        ("harmony", f"{FINAL}So:", {"continue_final_message": True}, {"document"}),
        ("kimi_k3", "<|open|>think<|sep|>", {}, {"reasoning"}),
        ("kimi_k3", RESPONSE, {}, {"document"}),
        ("glm45", "<|assistant|>", {}, {"\n<think>", "</think>", "document"}),
        ("glm45", "<|assistant|>\n<think></think>", {}, {"\n"}),
        ("minimax_m2", "<think></think>", {}, {"document"}),
        ("glm47", "<|assistant|></think>", {}, {"document"}),
        ("gemma4", "model\n<|channel>thought\n<channel|>", {}, {"document"}),
    ],
)
def test_a_reply_opens_as_the_prompt_leaves_it(family, ending, chat, openings):
    family = FAMILIES[family]._replace(thinking=FAMILIES[family].thinking or THINK)
    structure = reply_structure(Chat([], **chat), family, ending, "key", None, 99, lambda _: 9)
    first = [structure.segments[index] for index in structure.first]
    assert {
        segment.text if segment.kind == "fixed" else segment.label for segment in first
    } == openings
