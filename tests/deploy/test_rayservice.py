"""The KubeRay manifest agrees with serve_config.yaml, and with KubeRay's schema."""

import os
import tomllib
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft4Validator

from benchmarks.servers import ROOT
from deployments.config import Settings

MANIFEST = yaml.safe_load((ROOT / "deploy/rayservice.yaml").read_text())
SERVE_CONFIG = yaml.safe_load((ROOT / "serve_config.yaml").read_text())
SETTINGS = Settings.model_validate(SERVE_CONFIG["applications"][0]["args"])
CLUSTER = MANIFEST["spec"]["rayClusterConfig"]
GROUPS = {"head": CLUSTER["headGroupSpec"]} | {
    group["groupName"]: group for group in CLUSTER["workerGroupSpecs"]
}


def pod(group):
    return GROUPS[group]["template"]["spec"]


def container(group):
    (only,) = pod(group)["containers"]
    return only


def limit(group, resource):
    return int(container(group)["resources"]["limits"][resource])


def test_it_serves_the_same_config_on_the_same_port():
    assert yaml.safe_load(MANIFEST["spec"]["serveConfigV2"]) == SERVE_CONFIG
    port = SERVE_CONFIG["http_options"]["port"]
    assert {"name": "serve", "containerPort": port} in container("head")["ports"]


def test_it_names_our_ray_and_asks_for_a_token():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"ray[serve]=={CLUSTER['rayVersion']}" in project["dependencies"]
    assert CLUSTER["authOptions"] == {"mode": "token"}


def test_the_gpu_group_holds_every_model_replica_and_a_replacement():
    (model,) = SETTINGS.models
    assert limit("gpu", "nvidia.com/gpu") == model.gpus
    assert limit("gpu", "cpu") >= model.resources.num_cpus
    assert GROUPS["gpu"]["maxReplicas"] > model.autoscaling["max_replicas"]


def test_the_cpu_group_holds_every_ingress_replica_and_a_replacement():
    group, ingress = GROUPS["ingress"], SETTINGS.ingress
    replicas_per_pod = limit("ingress", "cpu") // ingress.num_cpus
    assert group["minReplicas"] * replicas_per_pod > ingress.autoscaling["min_replicas"]
    assert group["maxReplicas"] * replicas_per_pod > ingress.autoscaling["max_replicas"]


def test_gpu_pods_have_shared_memory():
    mounted = {mount["mountPath"]: mount["name"] for mount in container("gpu")["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in pod("gpu")["volumes"]}
    assert volumes[mounted["/dev/shm"]]["emptyDir"]["medium"] == "Memory"


def test_a_replaced_cluster_outlives_its_requests():
    delay = MANIFEST["spec"]["rayClusterDeletionDelaySeconds"]
    assert delay > SETTINGS.ingress.request_timeout_s


@pytest.mark.parametrize("group", GROUPS)
def test_a_stopping_pod_outlives_its_requests(group):
    variables = {variable["name"]: variable["value"] for variable in container(group)["env"]}
    drain = float(variables["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
    assert SETTINGS.ingress.request_timeout_s < drain < pod(group)["terminationGracePeriodSeconds"]


def refuse_unknown_fields(schema):
    """Kubernetes does this to every object whose fields a CRD lists."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    for child in (
        *schema.get("properties", {}).values(),
        schema.get("items"),
        schema.get("additionalProperties"),
    ):
        if isinstance(child, dict):
            refuse_unknown_fields(child)


def test_kuberays_schema_accepts_it():
    path = os.environ.get("KUBERAY_CRD")
    if not path:
        pytest.skip("set KUBERAY_CRD to the path of KubeRay's ray.io_rayservices.yaml")
    crd = yaml.safe_load(Path(path).read_text())["spec"]
    assert crd["names"]["kind"] == MANIFEST["kind"]
    versions = {f"{crd['group']}/{version['name']}": version for version in crd["versions"]}
    schema = versions[MANIFEST["apiVersion"]]["schema"]["openAPIV3Schema"]
    refuse_unknown_fields(schema)
    errors = Draft4Validator(schema).iter_errors(MANIFEST)
    assert [f"{error.json_path}: {error.message}" for error in errors] == []
