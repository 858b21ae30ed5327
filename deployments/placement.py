"""Ray's options that put a model's replicas on GPUs, and the ingress on other nodes."""

from typing import Any

import ray
from ray.util.accelerators import accelerators

from deployments.config import IngressSettings, ModelSettings

ACCELERATOR_LABEL = "ray.io/accelerator-type"  # Ray sets it on each node with an accelerator
_UNLISTED_BY_RAY = ("A10", "A30", "A40", "A800", "GH200", "H800", "L20", "L40")


def ingress_placement(ingress: IngressSettings) -> dict[str, Any]:
    """Prefers a node with no GPU, because an engine needs the cores of its own node."""
    actor = {
        "num_cpus": ingress.num_cpus,
        "label_selector": {ACCELERATOR_LABEL: f"!in({','.join(_accelerator_types())})"},
        "fallback_strategy": [{"label_selector": {}}],
    }
    return {"ray_actor_options": actor}


def model_placement(model: ModelSettings) -> dict[str, Any]:
    resources = model.resources
    actor: dict[str, Any] = {"num_cpus": resources.num_cpus, "num_gpus": model.gpus}
    bundle = {"CPU": resources.num_cpus, "GPU": model.gpus}
    if resources.accelerator_type:
        actor["accelerator_type"] = resources.accelerator_type
        bundle[f"accelerator_type:{resources.accelerator_type}"] = 0.001
    options: dict[str, Any] = {"ray_actor_options": actor}
    if model.gpus > 1:  # vLLM's ranks are children of the replica, so all share one bundle
        options |= {"placement_group_bundles": [bundle], "placement_group_strategy": "STRICT_PACK"}
    return options


def _accelerator_types() -> list[str]:
    """All types that are known or in the cluster. A selector cannot ask for a missing label."""
    listed = (value for name, value in vars(accelerators).items() if name.isupper())
    nodes = ray.nodes() if ray.is_initialized() else []
    present = (node["Labels"].get(ACCELERATOR_LABEL) for node in nodes)
    return sorted(filter(None, {*listed, *_UNLISTED_BY_RAY, *present}))
