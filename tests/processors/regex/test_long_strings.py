"""Loose patterns in long strings, where llguidance's lexer would run out of fuel or of states."""

import json
import random

import pytest
from llguidance import LLParserLimits

from processors import compile_schema
from processors.backends import llguidance_loader
from tests.driving import STRING, is_valid, passes, sample, text_of


@pytest.mark.parametrize("limit", [255, 65535])
def test_a_large_limit_is_exact_and_is_not_searched_to_its_end(vocabulary, limit):
    fruits = [{"pattern": fruit} for fruit in ("apple", "apricot", "avocado", "almond", "anise")]
    schema = STRING | {"oneOf": fruits, "maxLength": limit}
    constraint = compile_schema(schema, vocabulary)
    tokens, matcher = sample(constraint, seed=0, limit=12, budget=12)
    assert matcher.is_whole and is_valid(schema, text_of(vocabulary, tokens))


@pytest.mark.parametrize("tail", [0, 20, 21])
def test_the_shortcut_adds_no_string(vocabulary, tail):
    schema = STRING | {"not": {"pattern": "b"}, "maxLength": 50}
    constraint = compile_schema(schema, vocabulary)
    for length in (50, 51):
        text = json.dumps(("\x7f" + "a" * tail).rjust(length, "a"), ensure_ascii=False)
        assert passes(constraint, text) == (length == 50)


def test_a_lexer_that_is_full_of_states_starts_afresh(vocabulary, monkeypatch):
    monkeypatch.setattr(
        llguidance_loader, "DEFAULT_LIMITS", LLParserLimits(max_lexer_states=30_000)
    )
    schema = STRING | {"pattern": "[a-z].{30}$"}
    constraint = compile_schema(schema, vocabulary)
    text = "".join(random.Random(0).choices("abc ABC1", k=500)) + "a" * 31
    assert passes(constraint, json.dumps(text))
