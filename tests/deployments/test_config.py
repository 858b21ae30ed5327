import pytest
import yaml
from pydantic import ValidationError
from ray.serve.schema import ServeDeploySchema

from benchmarks.servers import ROOT
from deployments.app import build
from deployments.config import Settings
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
        ({"engine": {"speculative_config": {}}}, "speculative_config"),
        ({"engine": {"tensor_parallel_size": "two"}}, "tensor_parallel_size"),
        ({"autoscaling": {"max_replica": 2}}, "max_replica"),
        ({"autoscaling": {"min_replicas": 3, "max_replicas": 2}}, "min_replicas"),
        ({"json_options": {"on_length": "cut"}}, "json_options.on_length"),
        ({"resources": {"gpus": 1}}, "resources.gpus"),
        ({"resources": {"num_gpus": 1}, "engine": {"tensor_parallel_size": 2}}, "num_gpus"),
        ({"name": "first"}, "two models are named 'first'"),
    ],
)
def test_a_wrong_key_or_value_is_named(more, named):
    with pytest.raises(ValidationError) as failure:
        Settings.model_validate({"models": [{"model": "first"}, {"model": "second"} | more]})
    (error, *_) = failure.value.errors()
    assert named in ".".join(map(str, error["loc"])) + error["msg"]


def test_quoted_autoscaling_numbers_mean_to_us_what_they_mean_to_serve():
    settings = Settings(models=[{"model": "m", "autoscaling": {"min_replicas": "0"}}])
    assert settings.models[0].autoscaling == {"min_replicas": 0}


@pytest.mark.parametrize("name", ["fields.md", "configuration.md"])
def test_the_references_are_fresh(name):
    page = pages()[name]
    assert (ROOT / "docs" / name).read_text() == page, "run `make docs`"
    assert "|  |\n" not in page, "a field has no description"
