"""The application builder: `import_path: deployments.app:build`."""

import re
from typing import Any

from ray import serve

from deployments.config import ModelSettings, Settings
from deployments.ingress.deployment import Ingress
from deployments.replica.deployment import Replica

INGRESS_REQUESTS = 100_000  # never the limit: past it, Serve would queue or answer in its own way
INGRESS_TARGET = 256


def build(args: Settings) -> serve.Application:
    ingress = args.ingress
    replicas = {
        model.name: serve.deployment(Replica, **replica_options(model, args)).bind(model)
        for model in args.models
    }
    deployment = serve.deployment(
        Ingress,
        name="ingress",
        ray_actor_options={"num_cpus": ingress.num_cpus},
        max_ongoing_requests=INGRESS_REQUESTS,
        autoscaling_config={"target_ongoing_requests": INGRESS_TARGET} | ingress.autoscaling,
        graceful_shutdown_timeout_s=ingress.request_timeout_s,
        max_constructor_retry_count=1,
    )
    return deployment.bind(args, replicas)


def deployment_name(model: ModelSettings, settings: Settings) -> str:
    """Serve uses it in file names, so it is plain, and numbered in case that makes twins."""
    return f"model{settings.models.index(model)}-" + re.sub(r"[^\w.-]", "-", model.name)[-60:]


def replica_options(model: ModelSettings, settings: Settings) -> dict[str, Any]:
    resources = model.resources
    actor: dict[str, Any] = {"num_cpus": resources.num_cpus, "num_gpus": model.gpus}
    bundle = {"CPU": resources.num_cpus, "GPU": model.gpus}
    if resources.accelerator_type:
        actor["accelerator_type"] = resources.accelerator_type
        bundle[f"accelerator_type:{resources.accelerator_type}"] = 0.001
    target = {"target_ongoing_requests": max(1, model.max_ongoing_requests // 2)}
    options = {
        "name": deployment_name(model, settings),
        "ray_actor_options": actor,
        "max_ongoing_requests": model.max_ongoing_requests,
        "max_queued_requests": model.max_queued_requests,
        "autoscaling_config": target | model.autoscaling,
        "graceful_shutdown_timeout_s": settings.ingress.request_timeout_s,
        "health_check_period_s": min(10, model.stall_timeout_s / 2),
        "health_check_timeout_s": model.stall_timeout_s + 10,
        "max_constructor_retry_count": 3,
    }
    if model.gpus > 1:  # vLLM's ranks are children of the replica, so all share one bundle
        options |= {"placement_group_bundles": [bundle], "placement_group_strategy": "STRICT_PACK"}
    return options
