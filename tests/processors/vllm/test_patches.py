"""What the patches need of the installed vLLM, and the parts that no engine on a CPU reaches."""

import inspect
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, core_client
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder
from vllm.v1.worker.gpu.mm.rope import RopeState
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.model_states.default import DefaultModelState
from vllm.v1.worker.gpu.sample.penalties import PenaltiesState
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.states import RequestState

from processors.reply.tokens import (
    DocumentSpan,
    MaskEffect,
    Progress,
    ReplyUpdate,
    SampledToken,
    TokenLogprobs,
    TokenReport,
)
from processors.vllm.messages import FORCED_RUNS_ATTRIBUTE, CoreOutputsWithUpdates, ForcedRun
from tests.processors.vllm.simulation import CONTEXT, Runner, base_config


@pytest.fixture
def runner():
    return Runner(base_config(), (), {}, drafts=0)


def test_the_real_runner_has_what_the_scripted_one_stands_in_for(runner):
    needed = {
        GPUModelRunner: ["req_states", "sampler", "batch_sharder", "model_state"],
        RequestState: vars(runner.req_states),
        Sampler: vars(runner.sampler),
        PenaltiesState: vars(runner.sampler.penalties_state),
        DefaultModelState: vars(runner.model_state),
        RopeState: ["num_dims", "max_model_len", "prefill_delta", "prefill_positions"],
    }
    for owner, names in needed.items():
        source = inspect.getsource(owner)
        assert [name for name in names if f"self.{name}" not in source] == [], owner
    stepping = inspect.getsource(GPUModelRunner.execute_model)
    calls = ("self.add_requests(", "self.update_requests(", "self.prepare_inputs(")
    assert sorted(calls, key=stepping.index) == list(calls)


def test_the_replicas_client_decodes_and_fetches_outputs_where_we_patch_it():
    assert "MsgpackDecoder(EngineCoreOutputs)" in inspect.getsource(core_client.MPClient)
    assert "engine_core.get_output_async()" in inspect.getsource(AsyncLLM._run_output_handler)


def test_reply_updates_cross_with_their_types_and_plain_outputs_have_none():
    def crossed(outputs):
        return MsgpackDecoder(CoreOutputsWithUpdates).decode(MsgpackEncoder().encode(outputs))

    progress = Progress(("calls",), "owes_document", (DocumentSpan("calls", "key", 2, None),))
    report = TokenReport([("calls", b"\xe5")], [], False, progress)
    logprobs = TokenLogprobs(-np.inf, ((4, -0.5),), (4,))
    update = ReplyUpdate([SampledToken(7, report, logprobs, MaskEffect(4, True, 0.75))], 3)
    plain = EngineCoreOutputs(outputs=[EngineCoreOutput("a", [7])])
    ours = CoreOutputsWithUpdates(*msgspec.structs.astuple(plain), {"a": update})
    assert crossed(ours).reply_updates == {"a": update}
    assert crossed(ours).reply_updates["a"].tokens[0].report.progress.documents[0].start == 2
    assert (crossed(plain).outputs, crossed(plain).reply_updates) == (plain.outputs, {})


def test_a_run_continues_its_requests_mrope_positions_and_touches_no_others(runner):
    slots = len(runner.req_states.prefill_len.np)
    positions = torch.zeros((slots * 3, CONTEXT), dtype=torch.int32)
    runner.model_state.rope_state = SimpleNamespace(
        num_dims=3,
        max_model_len=CONTEXT,
        prefill_delta=SimpleNamespace(np=-10 * np.arange(slots)),
        prefill_positions=SimpleNamespace(gpu=positions),
    )
    runner.req_states.req_id_to_index |= {"text": 0, "image": 2}
    step = SchedulerOutput.make_empty()
    setattr(
        step, FORCED_RUNS_ATTRIBUTE, [ForcedRun("image", 50, [7, 8]), ForcedRun("text", 4, [9])]
    )
    runner.add_requests(step)
    expected = torch.zeros_like(positions)
    expected[0:3, 4], expected[6:9, 50], expected[6:9, 51] = 4, 30, 31
    assert torch.equal(positions, expected)
