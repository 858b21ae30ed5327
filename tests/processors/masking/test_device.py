import pickle

import numpy as np
import pytest
import torch
from processors.batch.grammars import GrammarStore
from processors.batch.masking import BatchMasker
from processors.batch.params import ReplyParams
from processors.batch.rows import Row

from processors import Matcher, MatchError, Vocabulary, compile_object, compile_schema
from processors.reply.structure import document_structure
from processors.tokens import bitmask
from tests.driving import STRING, after, record, text_of, tokens_of

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


class Fixed:
    def __init__(self, allowed):
        self.allowed = allowed

    def fill(self, mask):
        mask[:] = bitmask.pack(self.allowed)

    def end(self, mask):
        bitmask.allow(mask, [2])


def params(output=(), key="known", name="reply"):
    return ReplyParams(name, document_structure(key), output=tuple(output))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("indices", [[], [1, 3], [0, 1, 2, 3]])
@pytest.mark.parametrize("size", [256, 301])
def test_exactly_the_banned_logits_change(device, dtype, indices, size):
    random = np.random.default_rng(size)
    logits = torch.tensor(random.normal(size=(4, size)), dtype=dtype, device=device)
    expected, rows = logits.clone(), []
    for index in indices:
        allowed = random.random(size) < 0.5
        allowed[32:64], allowed[64:96] = True, False
        expected[index, ~torch.tensor(allowed)] = -torch.inf
        rows.append((index, Fixed(allowed)))
    BatchMasker(-(-size // 32), torch.device(device)).apply(logits, rows)
    assert torch.equal(logits, expected)


def test_a_row_with_nothing_allowed_is_ended():
    logits = torch.zeros((1, 64))
    BatchMasker(2, logits.device).apply(logits, [(0, Fixed(np.zeros(64, bool)))])
    assert logits[0].isfinite().nonzero().tolist() == [[2]]


def test_a_failed_row_ends_and_harms_no_other(vocabulary):
    lookup = {"known": compile_object(vocabulary)}.__getitem__
    healthy, misled, unknown = (
        Row(each, lookup, vocabulary) for each in (params(), params(), params(key="?"))
    )
    misled.extend(tokens_of(vocabulary, "no brace"))
    logits = torch.zeros((3, vocabulary.size))
    BatchMasker(vocabulary.words, logits.device).apply(
        logits, list(enumerate([healthy, misled, unknown]))
    )
    allowed = [tuple(row.isfinite().nonzero()[:, 0].tolist()) for row in logits]
    assert allowed[0] and all(vocabulary.tokens[token].startswith(b"{") for token in allowed[0])
    assert allowed[1] == allowed[2] == vocabulary.end_tokens


def test_a_row_is_kept_after_a_jump_and_goes_back_if_its_tokens_were_dropped(vocabulary):
    constraint, store = compile_object(vocabulary), GrammarStore(vocabulary)
    store.load("known", pickle.dumps(constraint.grammar))
    assert store.state("known", 60) == "ready"
    tokens = tokens_of(vocabulary, '{"a": "one two", "b": 1}')
    row = store.row(params(tokens[:2]))
    for length in (7, 5):
        assert store.row(params(tokens[:length]), row) is row
        ((mask, _),) = row.with_drafts([])
        expected = after(constraint, text_of(vocabulary, tokens[:length])).allowed()
        assert row.tokens == tokens[:length] and np.array_equal(mask, bitmask.pack(expected))
    assert store.row(params(name="another"), row).tokens == []


def test_a_failed_build_is_tried_again(vocabulary):
    store = GrammarStore(vocabulary)
    store.load("key", b"no pickle")
    assert store.state("key", 60) == "failed"
    store.load("key", pickle.dumps(compile_object(vocabulary).grammar))
    assert store.state("key", 60) == "ready"


def test_a_fault_at_a_draft_ends_the_reply_only_if_the_draft_is_accepted(vocabulary, monkeypatch):
    constraint = compile_schema(record(a=STRING), vocabulary)
    head, drafts = tokens_of(vocabulary, '{"a": "one'), tokens_of(vocabulary, " two three")
    row = Row(params(head), lambda _: constraint, vocabulary)
    advance = Matcher.advance

    def failing(matcher, token):
        advance(matcher, token)
        if token == drafts[1]:
            raise MatchError("a limit")

    monkeypatch.setattr(Matcher, "advance", failing)
    before = row.with_drafts([])[0].mask
    assert [each.mask.any() for each in row.with_drafts(drafts)] == [True, True, False]
    assert row.tokens == head and np.array_equal(row.with_drafts([])[0].mask, before)


def test_padded_logits_and_several_end_tokens(tokenizer):
    vocabulary = Vocabulary.from_tokenizer(tokenizer, size=len(tokenizer) + 77, end_tokens=[2, 0])
    for constraint in (compile_object(vocabulary), compile_schema(record(a=STRING), vocabulary)):
        inside = after(constraint, '{"a": "').allowed()
        assert len(inside) == len(tokenizer) + 77
        assert not inside[len(tokenizer) :].any() and not inside[:17].any()
        assert after(constraint, '{"a": ""}').allowed().nonzero()[0].tolist() == [0, 2]
