from copy import deepcopy
from types import SimpleNamespace

from processors.vllm.jump_policy import JumpCandidate, JumpPolicy, add_graph_sizes_for_jumps
from tests.processors.vllm.simulation import Engine, base_config
from tests.processors.vllm.test_jump_forward import job_of

POLICY = JumpPolicy(max_graph_tokens=256, tokens_per_row=1, mixed_step_cost=0.2)


def runs(*lengths):
    return {index: JumpCandidate(length, length) for index, length in enumerate(lengths)}


def test_a_lone_request_takes_every_jump():
    assert POLICY.choose(runs(1), rows=1, has_prefill=False) == [0]
    assert POLICY.choose(runs(900), rows=1, has_prefill=False) == [0]


def test_a_few_jumps_do_not_cost_a_large_batch_its_full_graph():
    assert POLICY.choose(runs(4, 4, 4), rows=128, has_prefill=False) == []
    assert len(POLICY.choose(runs(*[4] * 7), rows=128, has_prefill=False)) == 7


def test_a_step_that_is_mixed_anyway_or_has_no_graph_takes_them():
    assert POLICY.choose(runs(4), rows=128, has_prefill=True) == [0]
    assert POLICY.choose(runs(4), rows=300, has_prefill=False) == [0]
    assert POLICY._replace(max_graph_tokens=0).choose(runs(4), rows=128, has_prefill=False) == [0]


def test_jumps_stay_within_the_largest_graph_unless_they_save_a_whole_step():
    assert POLICY.choose(runs(20, 100, 30, 5), rows=128, has_prefill=True) == [1, 0, 3]
    assert len(POLICY.choose(runs(100, 100, 100), rows=128, has_prefill=True)) == 3


def test_layers_that_take_a_jump_as_a_prefill_need_more_of_them():
    config = deepcopy(base_config())
    config.compilation_config.cudagraph_capture_sizes = [256]
    assert JumpPolicy.from_config(config).choose(runs(30), rows=128, has_prefill=False)
    config.model_config = SimpleNamespace(is_hybrid=True)
    assert not JumpPolicy.from_config(config).choose(runs(30), rows=128, has_prefill=False)


def test_larger_graphs_are_captured_only_where_there_are_graphs():
    config = deepcopy(base_config())
    add_graph_sizes_for_jumps(config)
    assert not config.compilation_config.cudagraph_capture_sizes
    config.scheduler_config.max_num_seqs, config.scheduler_config.max_num_batched_tokens = 48, 8192
    config.compilation_config.cudagraph_capture_sizes = [1, 8, 96]
    add_graph_sizes_for_jumps(config)
    assert config.compilation_config.cudagraph_capture_sizes == [1, 8, 96, 128, 192, 256, 320, 384]
    assert config.compilation_config.max_cudagraph_capture_size == 384


def test_under_load_more_steps_keep_the_full_graph_and_no_token_changes():
    def uniform_steps(graph_tokens):
        engine = Engine(is_async=True, slots=48, graph_tokens=graph_tokens)
        jobs = [engine.add(job_of("a long string", f"long{n}")) for n in range(44)]
        for number in range(4):
            jobs.append(engine.add(job_of("three four-field items", f"list{number}")))
            engine.step()
        engine.run()
        assert all(job.output == job.wish for job in jobs)
        sizes = [step.num_scheduled_tokens.values() for step in engine.runner.steps]
        return sum(set(each) == {1} for each in sizes if len(each) > 44)

    assert uniform_steps(graph_tokens=256) > uniform_steps(graph_tokens=0) + 5
