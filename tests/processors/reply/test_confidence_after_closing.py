"""A value keeps its rating if closing splits the token that wrote it."""

from math import log

import pytest

from processors import compile_schema
from processors.reply.backtracker import Backtracker
from processors.reply.confidence import rate
from processors.reply.matcher import ReplyMatcher
from processors.reply.structure import document_structure
from processors.reply.tokens import SampledToken, TokenLogprobs, TokenReport
from tests.driving import INTEGER, STRING

SCHEMA = {"type": "object", "properties": {"a": STRING, "b": INTEGER}, "required": ["a"]}


@pytest.mark.parametrize("value", ['""', '"Ann"'])
def test_the_split_token_counts_as_it_did(vocabulary, value):
    constraint = compile_schema(SCHEMA, vocabulary)
    tokens = vocabulary.encode(f'{{"a": {value}, "b": 12345}}')
    sampled = [SampledToken(each, TokenReport(()), TokenLogprobs(log(0.5), ())) for each in tokens]

    def new_matcher():
        return ReplyMatcher(document_structure("key"), {"key": constraint}, vocabulary)

    budget = len(tokens) - 3
    backtracker = Backtracker(new_matcher, vocabulary, budget, closes=True, nulls=False)
    for each in sampled[:budget]:
        backtracker.add(each)
    closed = backtracker.take()
    assert vocabulary.decode(each.token for each in closed) == f'{{"a": {value}}}'
    kept, whole = (rate(constraint, each)["/a"].probability for each in (closed, sampled))
    assert kept == pytest.approx(whole)
