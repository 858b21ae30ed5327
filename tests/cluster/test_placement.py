"""On a Ray that is told it has GPUs. Its proxy is off, so nothing listens."""

import pytest
import ray
from ray import serve
from ray.cluster_utils import Cluster

from deployments.app import build, replica_options
from deployments.config import IngressSettings, Settings
from deployments.placement import ACCELERATOR_LABEL, ingress_placement


@pytest.fixture(scope="module", autouse=True)
def cluster():
    gpu_node = {"num_cpus": 8, "num_gpus": 6, "labels": {ACCELERATOR_LABEL: "Unheard-of"}}
    cluster = Cluster(True, head_node_args=gpu_node | {"include_dashboard": False})
    ray.init(cluster.address)
    serve.start(proxy_location="Disabled", http_options={"host": "0.0.0.0"})
    yield cluster
    serve.shutdown()
    ray.shutdown()
    cluster.shutdown()


def test_the_ingress_shares_a_gpu_node_only_if_there_is_no_other(cluster):
    def nodes_of_ingress(name):
        class StandIn:
            pass

        options = ingress_placement(IngressSettings())
        serve.run(serve.deployment(StandIn, num_replicas=2, **options).bind(), False, name, None)
        actors = ray.state.actors().values()
        return {each["Address"]["NodeID"] for each in actors if f"::{name}#" in each["Name"]}

    assert nodes_of_ingress("alone") == {cluster.head_node.node_id}
    plain_node = cluster.add_node(num_cpus=2)
    assert nodes_of_ingress("beside") == {plain_node.node_id}


def test_tensor_parallelism_reserves_one_bundle_with_every_rank():
    class StandIn:
        def __init__(self):
            assert len(ray.get_gpu_ids()) == 4

    engine = {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}
    settings = Settings(models=[{"model": "m", "engine": engine, "resources": {"num_cpus": 2}}])
    deployment = serve.deployment(StandIn, **replica_options(settings.models[0], settings))
    serve.run(deployment.bind(), route_prefix=None)
    (group,) = ray.util.placement_group_table().values()
    assert (group["strategy"], group["bundles"]) == ("STRICT_PACK", {0: {"CPU": 2, "GPU": 4}})


def test_under_serve_an_ingress_beyond_loopback_needs_a_key():
    asleep = {"model": "m", "autoscaling": {"min_replicas": 0}}
    settings = Settings(models=[asleep], ingress={"num_cpus": 0})
    with pytest.raises(RuntimeError):
        serve.run(build(settings), name="open", route_prefix=None)
    assert "needs an API key" in serve.status().applications["open"].deployments["ingress"].message
