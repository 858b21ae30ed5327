import numpy as np
import pytest
import torch

from processors import Vocabulary, compile_object, compile_schema
from processors.batch.masking import BatchMasker
from processors.batch.rows import Order, Row, Rows
from processors.reply.script import document_script
from processors.tokens import bitmask
from tests.driving import STRING, after, record, tokens_of

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


class Fixed:
    def __init__(self, allowed):
        self.allowed = allowed

    def fill(self, mask):
        mask[:] = bitmask.pack(self.allowed)

    def end(self, mask):
        bitmask.allow(mask, [2])


def order(given=(), key="known"):
    return Order("reply", document_script(key), None, 0, list(given))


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
        Row(each, lookup, vocabulary) for each in (order(), order(), order(key="?"))
    )
    misled.extend(tokens_of(vocabulary, "no brace"))
    logits = torch.zeros((3, vocabulary.size))
    BatchMasker(vocabulary.words, logits.device).apply(
        logits, list(enumerate([healthy, misled, unknown]))
    )
    allowed = [tuple(row.isfinite().nonzero()[:, 0].tolist()) for row in logits]
    assert allowed[0] and all(vocabulary.tokens[token].startswith(b"{") for token in allowed[0])
    assert allowed[1] == allowed[2] == vocabulary.end_tokens


def test_a_row_is_reused_after_a_jump_and_rebuilt_after_a_preemption(vocabulary):
    rows = Rows(lambda _: compile_object(vocabulary), vocabulary, 4)
    tokens = tokens_of(vocabulary, '{"a": "one two three"}')
    first = rows.admit(order(tokens[:2]))
    first.extend(tokens[2:4])
    assert rows.admit(order(tokens[:5])) is first
    first.extend(tokens[5:6])
    rebuilt = rows.admit(order(tokens[:5]))
    assert rebuilt is not first and rebuilt.tokens == tokens[:5]


def test_padded_logits_and_several_end_tokens(tokenizer):
    vocabulary = Vocabulary.from_tokenizer(tokenizer, size=len(tokenizer) + 77, end_tokens=[2, 0])
    for constraint in (compile_object(vocabulary), compile_schema(record(a=STRING), vocabulary)):
        inside = after(constraint, '{"a": "').allowed()
        assert len(inside) == len(tokenizer) + 77
        assert not inside[len(tokenizer) :].any() and not inside[:17].any()
        assert after(constraint, '{"a": ""}').allowed().nonzero()[0].tolist() == [0, 2]
