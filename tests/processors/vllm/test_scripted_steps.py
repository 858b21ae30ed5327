"""What a CPU never does to the adapters: async scheduling, and rows that move."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vllm import SamplingParams
from vllm.v1.sample.logits_processor import BatchUpdate, MoveDirectionality

from processors import compile_object
from processors.batch.masking import BatchMasker
from processors.batch.rows import ARGUMENT, Order, Rows
from processors.reply.script import document_script
from processors.vllm import v1, v2
from tests.driving import walk

PROMPT = [5, 6, 7]
FREE = SamplingParams()
CONSTRAINED = SamplingParams(
    extra_args={ARGUMENT: Order("reply", document_script(""), None, len(PROMPT), [])}
)


@pytest.fixture
def tokens(vocabulary, monkeypatch):
    constraint = compile_object(vocabulary)
    core = SimpleNamespace(
        rows=Rows(lambda _: constraint, vocabulary, 4),
        masker=BatchMasker(vocabulary.words, torch.device("cpu")),
    )
    for adapter in (v1, v2):
        monkeypatch.setattr(adapter, "Core", lambda *_: core)
    return vocabulary.encode('{"a": [1, true]}')


@pytest.fixture
def expect(vocabulary, tokens):
    def check(apply, lengths):
        """Each row is masked as after so many of the tokens, or not at all for None."""
        logits = apply(torch.zeros((len(lengths), vocabulary.size)))
        for row, length in zip(logits, lengths, strict=True):
            matcher = compile_object(vocabulary).start()
            assert walk(matcher, tokens[: length or 0])
            assert np.array_equal(row.isfinite(), matcher.allowed() | (length is None))

    return check


def test_v1_reads_a_token_only_after_its_placeholder_is_replaced(tokens, expect):
    processor, output = v1.JsonLogitsProcessor(None, torch.device("meta"), False), []
    processor.update_state(
        BatchUpdate(2, [], [(0, FREE, PROMPT, []), (1, CONSTRAINED, PROMPT, output)], [])
    )
    for length, token in enumerate(tokens, 1):
        output.append(v1.PLACEHOLDER)
        processor.update_state(None)
        output[-1] = token
        expect(processor.apply, [None, length])


def test_v1_follows_removals_additions_and_moves(tokens, expect):
    processor = v1.JsonLogitsProcessor(None, torch.device("meta"), False)
    processor.update_state(
        BatchUpdate(3, [], [(i, CONSTRAINED, PROMPT, tokens[:i]) for i in range(3)], [])
    )
    processor.update_state(
        BatchUpdate(3, [], [(1, FREE, PROMPT, [])], [(0, 1, MoveDirectionality.SWAP)])
    )
    expect(processor.apply, [None, 0, 2])
    processor.update_state(BatchUpdate(2, [1], [], [(2, 1, MoveDirectionality.UNIDIRECTIONAL)]))
    expect(processor.apply, [None, 2])


@pytest.mark.parametrize("is_staged", [True, False], ids=["with a snapshot", "without"])
def test_v2_reads_tokens_from_the_device_and_forgets_a_recycled_slot(tokens, expect, is_staged):
    all_tokens, lengths = torch.zeros((3, 32), dtype=torch.int32), torch.zeros(3, dtype=torch.int32)
    states = SimpleNamespace(
        device=torch.device("cpu"),
        all_token_ids=SimpleNamespace(gpu=all_tokens),
        total_len=SimpleNamespace(gpu=lengths),
        prefill_len=SimpleNamespace(np=np.full(3, len(PROMPT))),
    )
    processor = v2.JsonLogitsProcessor(None, states)

    def step(length, expected):
        all_tokens[2, :length] = torch.tensor((PROMPT + tokens)[:length])
        lengths[2] = length
        if is_staged:
            processor.apply_staged_writes()
        context = SimpleNamespace(
            idx_mapping_np=np.array([2]), seq_lens_upper_bound_np=np.array([length])
        )
        expect(lambda logits: processor.apply(logits, context), [expected])

    assert processor.add_request(2, CONSTRAINED)
    step(2, None)  # a chunk of its prefill
    for count in range(5):
        step(len(PROMPT) + count, count)
    assert not processor.add_request(2, FREE)
    step(len(PROMPT), None)
