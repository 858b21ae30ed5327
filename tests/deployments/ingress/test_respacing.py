import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.ingress.respacing import Respacer, is_respaced
from deployments.protocol.events import Reasoning, Text
from deployments.protocol.options import JsonOptions
from deployments.protocol.requests import Format, GenerateRequest, Sampling, ValidatedRequest

TEXTS = st.text(' \n\u2028"\\,:{é', max_size=6)
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


@settings(derandomize=True)
@given(
    st.lists(VALUES, min_size=2, max_size=2), st.sampled_from([None, 2, "\t"]), st.integers(1, 5)
)
def test_choices_in_any_layout_and_pieces_come_out_spaced(values, indent, size):
    texts = [
        json.dumps({"a": each}, indent=indent, separators=(",", " :"), ensure_ascii=False)
        for each in values
    ]
    respacer, spaced = Respacer(), ["", ""]
    for start in range(0, max(map(len, texts)), size):
        pieces = [Text(choice, text[start : start + size]) for choice, text in enumerate(texts)]
        for event in respacer.respace(pieces):
            assert event.text
            spaced[event.choice] += event.text
    assert spaced == [json.dumps({"a": each}, ensure_ascii=False) for each in values]


def test_reasoning_is_left_as_it_is():
    events = [Reasoning(0, 'He said:\n"')]
    assert Respacer().respace([*events, Text(0, "{\n}")]) == [*events, Text(0, "{}")]


def test_forced_text_stays_marked():
    events = [Text(0, '{ "a":', is_forced=True), Text(0, "1 }")]
    assert Respacer().respace(events) == [Text(0, '{"a": ', is_forced=True), Text(0, "1}")]


@pytest.mark.parametrize("returns_ids", [False, True])
def test_text_is_left_as_its_token_ids_spell_it(returns_ids):
    generation = GenerateRequest(
        ("",), Sampling(), 1, None, False, "", "", return_token_ids=returns_ids
    )
    task = ValidatedRequest("m", generation, Format("object", "", ""), (), {})
    assert is_respaced(task, JsonOptions()) != returns_ids
