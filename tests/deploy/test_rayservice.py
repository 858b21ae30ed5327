import tomllib

import yaml

from benchmarks.servers import ROOT
from deployments.config import Settings


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def settings_in(name):
    return Settings.model_validate(load(name)["applications"][0]["args"])


def test_the_kubernetes_service_is_in_step():
    spec, settings = load("deploy/rayservice.yaml")["spec"], settings_in("serve_config.yaml")
    assert yaml.safe_load(spec["serveConfigV2"]) == load("serve_config.yaml")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"ray[serve]=={spec['rayClusterConfig']['rayVersion']}" in project["dependencies"]
    group, (model,) = spec["rayClusterConfig"]["workerGroupSpecs"][-1], settings.models
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert (
        int(limits["nvidia.com/gpu"]) == model.gpus
        and int(limits["cpu"]) >= model.resources.num_cpus
    )
    assert group["maxReplicas"] == model.autoscaling["max_replicas"]
