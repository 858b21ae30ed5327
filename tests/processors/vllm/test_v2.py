"""The V2 processor against the installed vLLM's own classes, one scripted step at a time."""

import inspect
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from vllm import SamplingParams
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext
from vllm.v1.worker.gpu.states import RequestState

from tests.processors.vllm.simulation import NEVER_ALLOWED, Runner, base_config

PROMPT, DRAFTS = [5, 6, 7], 3


@pytest.fixture
def runner():
    return Runner(base_config(), (), {}, DRAFTS)


@pytest.fixture
def step(runner, tokens, expect):
    """Each slot has a length, and the drafts that were scheduled. `kept` of them have rows."""
    states = runner.states
    states.prompt_len.np[:] = states.prefill_len.np[:] = len(PROMPT)

    def run(slots, expected, kept=None):
        scheduled = SchedulerOutput.make_empty()
        for slot, (length, drafts) in slots.items():
            states.req_id_to_index[str(slot)] = slot
            states.all_token_ids.gpu[slot, :length] = torch.tensor((PROMPT + tokens)[:length])
            states.total_len.gpu[slot] = length
            states.draft_tokens[slot, : len(drafts)] = torch.tensor(drafts, dtype=torch.int64)
            scheduled.num_scheduled_tokens[str(slot)] = 1 + len(drafts)
            scheduled.scheduled_spec_decode_tokens[str(slot)] = [-1] * len(drafts)
        real = MagicMock(req_states=states)
        real.sampler.logits_processors = [object(), runner.processor]
        GPUModelRunner.update_requests(real, scheduled)
        counts = kept or [len(drafts) for _, drafts in slots.values()]
        context = LogitsContext(
            idx_mapping_np=np.array(list(slots)),
            expanded_local_pos=torch.cat([torch.arange(count + 1) for count in counts]),
            seq_lens_upper_bound_np=np.array([n + len(drafts) for n, drafts in slots.values()]),
            **dict.fromkeys(["expanded_idx_mapping", "idx_mapping", "input_ids", "pos"]),
        )
        expect(lambda logits: runner.processor.apply(logits, context), expected)

    states.num_computed_tokens_np = states.num_computed_prefill_tokens = (
        states.prefill_len.np.copy()
    )
    return run


def test_the_real_runner_has_what_the_scripted_one_stands_in_for(runner):
    source = inspect.getsource(RequestState.__init__)
    assert [name for name in vars(runner.states) if f"self.{name}" not in source] == []
    stepping = inspect.getsource(GPUModelRunner.execute_model)
    calls = ("self.add_requests(", "self.update_requests(", "self.prepare_inputs(")
    assert sorted(calls, key=stepping.index) == list(calls)


def test_tokens_are_read_in_steps_that_admit_nothing(runner, constrained, step):
    assert runner.processor.add_request(2, constrained())
    step({2: (2, [])}, [None])  # a chunk of its prefill
    for count in range(5):
        step({2: (len(PROMPT) + count, [])}, [count])


def test_a_recycled_slot_forgets_its_row(runner, constrained, tokens, step):
    runner.processor.add_request(2, constrained(output=tokens[:4]))
    step({2: (7, [])}, [4])
    runner.processor.add_request(2, constrained("another"))
    step({2: (3, [])}, [0])
    assert not runner.processor.add_request(2, SamplingParams())
    step({2: (3, [])}, [None])


def test_each_draft_has_its_mask_up_to_one_that_is_masked(runner, constrained, tokens, step):
    runner.processor.add_request(0, SamplingParams())
    runner.processor.add_request(1, constrained())
    step({0: (3, [9]), 1: (3, tokens[:3])}, [None, None, 0, 1, 2, 3])
    step({1: (5, [tokens[2], NEVER_ALLOWED, tokens[4]]), 0: (4, [])}, [2, 3, None, None, None])
    step({1: (6, [-1, -1])}, [3, None, None])


def test_drafts_that_the_device_has_dropped_have_no_rows(runner, constrained, tokens, step):
    for slot in (0, 1):
        runner.processor.add_request(slot, constrained(f"reply{slot}"))
    step({0: (3, tokens[:3]), 1: (3, tokens[:3])}, [0, 1, 0, 1, 2], kept=[1, 2])
