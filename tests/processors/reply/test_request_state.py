"""The scheduler's matcher: drafts, runs that were not jumped, and failures."""

import logging
from random import Random

import pytest

from processors import Matcher, MatchError, Vocabulary, compile_object, compile_schema
from processors.masking.token_mask import MaskPool
from processors.reply.matcher import ReplyMatcher
from processors.reply.params import ReplyParams
from processors.reply.request_state import RequestGrammarState
from processors.reply.structure import END, OutputStructure, Segment, document_structure
from processors.tokens import bitmask
from tests.driving import INTEGER, STRING, after, record, tokens_of

PERSON = record(name=STRING | {"maxLength": 6}, age_in_years=INTEGER)
THINK_THEN_CALLS = OutputStructure(
    (
        Segment("free", "reasoning", "</think>", (1,), limit=3),
        Segment("fixed", "marker", "<call>\n", (2,)),
        Segment("document", "calls", "", (3,)),
        Segment("fixed", "marker", "</call>", (END, 1)),
    ),
    (0, 1),
)


def state_of(constraint, output=(), structure=None, key=""):
    params = ReplyParams("reply", structure or document_structure(key), output=tuple(output))
    return RequestGrammarState(params, {"": constraint}.__getitem__, constraint.vocabulary)


@pytest.mark.parametrize("structure", [document_structure(""), THINK_THEN_CALLS])
def test_the_masks_of_drafts_and_of_runs_ahead_are_those_of_one_token_at_a_time(
    vocabulary, structure
):
    constraint, pool = compile_schema(PERSON, vocabulary), vocabulary.cached(MaskPool)
    for random in map(Random, range(6)):
        plain, tokens, masks = ReplyMatcher(structure, {"": constraint}, vocabulary), [], []
        while not plain.is_over and len(tokens) < 60:
            masks.append(plain.mask())
            tokens.append(random.choice(bitmask.first_tokens(pool.bits_of(masks[-1]), 30)))
            plain.advance(tokens[-1])
        state, length = state_of(constraint, structure=structure), 0
        while length + 4 < len(tokens):
            right = random.randrange(4)
            drafts = tokens[length : length + right] + [-1] * (3 - right)
            assert state.masks(length, drafts) == masks[length : length + right + 1]
            state.follow(length, tokens[length : length + right + 1])
            length += right + 1
            state.run_ahead(limit=200)
            assert state.tokens[:length] == tokens[:length]


def test_a_refused_token_ends_the_reply_and_is_no_crash(vocabulary):
    state = state_of(compile_object(vocabulary))
    state.follow(0, tokens_of(vocabulary, "no brace"))
    assert state.is_over and len(state.tokens) == 1 and not state.has_crashed


def test_a_token_that_leaves_a_forced_run_ends_the_reply(vocabulary):
    state = state_of(compile_schema(PERSON, vocabulary))
    state.run_ahead(limit=50)
    state.follow(0, [state.tokens[0], 77])
    assert state.is_over and state.tokens[1:] == [77] and state.reports[1].is_refused


def test_a_fault_of_ours_is_logged_with_its_traceback_and_without_its_message(vocabulary, caplog):
    with caplog.at_level(logging.ERROR):
        state = state_of(compile_object(vocabulary), key="a client's text")
    assert state.has_crashed and state.masks(0) == [vocabulary.cached(MaskPool).end_tokens]
    assert "KeyError" in caplog.text and "request_state.py" in caplog.text
    assert "client's text" not in caplog.text


def test_a_fault_at_a_draft_ends_the_reply_only_if_the_draft_is_accepted(vocabulary, monkeypatch):
    head, drafts = tokens_of(vocabulary, '{"a": "one'), tokens_of(vocabulary, " two three")
    state, advance = state_of(compile_schema(record(a=STRING), vocabulary), head), Matcher.advance

    def failing(matcher, token):
        advance(matcher, token)
        if token == drafts[1]:
            raise MatchError("a limit")

    monkeypatch.setattr(Matcher, "advance", failing)
    (inside,), ends = state.masks(len(head)), vocabulary.cached(MaskPool).end_tokens
    assert state.masks(len(head), drafts) == [inside, inside, ends]
    assert state.masks(len(head)) == [inside] and not state.is_over
    state.follow(len(head), drafts)
    assert state.is_over


def test_padded_logits_and_several_end_tokens(tokenizer):
    vocabulary = Vocabulary.from_tokenizer(tokenizer, size=len(tokenizer) + 77, end_tokens=[2, 0])
    for constraint in (compile_object(vocabulary), compile_schema(record(a=STRING), vocabulary)):
        inside = after(constraint, '{"a": "').allowed()
        assert len(inside) == len(tokenizer) + 77
        assert not inside[len(tokenizer) :].any() and not inside[:17].any()
        assert after(constraint, '{"a": ""}').allowed().nonzero()[0].tolist() == [0, 2]
