from types import SimpleNamespace

import pytest
import yaml
from pydantic import ValidationError
from ray.serve.schema import ServeDeploySchema

from benchmarks.servers import ROOT
from deployments.app import build
from deployments.config import ModelSettings, Settings
from deployments.reference import pages


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def settings_in(name):
    (application,) = ServeDeploySchema.model_validate(load(name)).applications
    assert application.import_path == f"{build.__module__}:{build.__name__}"
    return Settings.model_validate(application.args)


@pytest.mark.parametrize(("name", "gpus"), [("serve_config.yaml", 1), ("serve_config.cpu.yaml", 0)])
def test_both_configs_go_through_the_builder(name, gpus):
    settings = settings_in(name)
    assert build(settings) and settings.models[0].gpus == gpus


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"max_ongoing_request": 1}, "max_ongoing_request"),
        ({"engine": {"max_model_length": 1}}, "max_model_length"),
        ({"engine": {"logits_processors": []}}, "logits_processors"),
        ({"engine": {"tensor_parallel_size": "two"}}, "tensor_parallel_size"),
        ({"autoscaling": {"max_replica": 2}}, "max_replica"),
        ({"autoscaling": {"min_replicas": 3, "max_replicas": 2}}, "min_replicas"),
        ({"json_options": {"on_length": "cut"}}, "json_options.on_length"),
        ({"resources": {"gpus": 1}}, "resources.gpus"),
        ({"resources": {"num_gpus": 1}, "engine": {"tensor_parallel_size": 2}}, "num_gpus"),
        ({"resources": {"num_gpus": 1}, "engine": {"prefill_context_parallel_size": 2}}, "2 ranks"),
        ({"resources": {"num_gpus": 1.5}}, "whole GPUs"),
        ({"resources": {"num_gpus": 0.5}, "engine": {"gpu_memory_utilization": 0.9}}, "is 0.9"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "3"}}, "CUDA_VISIBLE_DEVICES"),
        ({"name": "first"}, "two models are named 'first'"),
    ],
)
def test_a_wrong_key_or_value_is_named(more, named):
    with pytest.raises(ValidationError) as failure:
        Settings.model_validate({"models": [{"model": "first"}, {"model": "second"} | more]})
    (error, *_) = failure.value.errors()
    assert named in ".".join(map(str, error["loc"])) + error["msg"]


@pytest.mark.parametrize(
    ("sizes", "gpus"),
    [
        ({"tensor": 2, "pipeline": 3}, 6),
        ({"tensor": 2, "prefill_context": 2}, 4),
        ({"tensor": 4, "decode_context": 2}, 4),
    ],
)
def test_a_gpu_is_reserved_for_each_of_vllms_ranks(sizes, gpus):
    from vllm.config import ParallelConfig

    engine = {f"{kind}_parallel_size": size for kind, size in sizes.items()}
    assert ModelSettings(model="m", engine=engine).gpus == gpus
    assert ParallelConfig(**engine, distributed_executor_backend="mp").world_size == gpus


@pytest.mark.parametrize(
    ("gpus", "engine", "share"),
    [(1, {}, None), (0.5, {}, 0.45), (0.5, {"gpu_memory_utilization": 0.3}, 0.3)],
)
def test_a_fraction_of_a_gpu_limits_vllms_memory(gpus, engine, share):
    model = ModelSettings(model="m", engine=engine, resources={"num_gpus": gpus})
    assert model.engine_arguments.get("gpu_memory_utilization") == share


@pytest.mark.parametrize(("gpus", "used"), [(0, 1), (1, 2)])
def test_a_gpu_build_takes_no_gpu_that_is_not_reserved(monkeypatch, gpus, used):
    from deployments.replica.engine import engine

    def check(gpus):
        config = SimpleNamespace(parallel_config=SimpleNamespace(world_size_across_dp=used))
        engine.check_reservation(ModelSettings(model="m", resources={"num_gpus": gpus}), config)

    monkeypatch.setattr(engine, "current_platform", SimpleNamespace(is_cuda_alike=lambda: True))
    check(used)
    with pytest.raises(ValueError, match=f"num_gpus is {gpus}, but .* would use {used}"):
        check(gpus)


def test_quoted_autoscaling_numbers_mean_to_us_what_they_mean_to_serve():
    settings = Settings(models=[{"model": "m", "autoscaling": {"min_replicas": "0"}}])
    assert settings.models[0].autoscaling == {"min_replicas": 0}


@pytest.mark.parametrize("name", ["fields.md", "configuration.md"])
def test_the_references_are_fresh(name):
    page = pages()[name]
    assert (ROOT / "docs" / name).read_text() == page, "run `make docs`"
    assert "|  |\n" not in page, "a field has no description"
