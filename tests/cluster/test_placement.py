"""On a Ray that is told it has GPUs. Its proxy is off, so nothing listens."""

import pytest
import ray
from ray import serve

from deployments.app import build, replica_options
from deployments.config import Settings


@pytest.fixture(scope="module", autouse=True)
def cluster():
    ray.init(address="local", num_cpus=4, num_gpus=6, include_dashboard=False)
    serve.start(proxy_location="Disabled", http_options={"host": "0.0.0.0"})
    yield
    serve.shutdown()
    ray.shutdown()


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
    settings = Settings(models=[{"model": "m", "autoscaling": {"min_replicas": 0}}])
    with pytest.raises(RuntimeError):
        serve.run(build(settings), name="open", route_prefix=None)
    assert "needs an API key" in serve.status().applications["open"].deployments["ingress"].message
