"""What a CPU never does to the V1 processor: async scheduling, and rows that move."""

import pytest
import torch
from vllm import SamplingParams

from tests.processors.vllm.simulation import base_config

interface = pytest.importorskip("vllm.v1.sample.logits_processor", reason="this vLLM has no V1")
BatchUpdate, Move = interface.BatchUpdate, interface.MoveDirectionality
PROMPT, FREE = [5, 6, 7], SamplingParams()


@pytest.fixture
def processor():
    from processors.vllm.v1 import JsonLogitsProcessor

    return JsonLogitsProcessor(base_config(), torch.device("cpu"), False)


def test_a_token_is_read_only_after_its_placeholder_is_replaced(
    processor, constrained, tokens, expect
):
    output = []
    processor.update_state(
        BatchUpdate(2, [], [(0, FREE, PROMPT, []), (1, constrained(), PROMPT, output)], [])
    )
    for length, token in enumerate(tokens, 1):
        output.append(-1)
        processor.update_state(None)
        output[-1] = token
        expect(processor.apply, [None, length])


def test_removals_additions_and_moves_are_followed(processor, constrained, tokens, expect):
    added = [(index, constrained(f"reply{index}"), PROMPT, tokens[:index]) for index in range(3)]
    processor.update_state(BatchUpdate(3, [], added, []))
    processor.update_state(BatchUpdate(3, [], [(1, FREE, PROMPT, [])], [(0, 1, Move.SWAP)]))
    expect(processor.apply, [None, 0, 2])
    processor.update_state(BatchUpdate(2, [1], [], [(2, 1, Move.UNIDIRECTIONAL)]))
    expect(processor.apply, [None, 2])
