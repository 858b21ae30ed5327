"""The application builder: `import_path: deployments.app:build`."""

import re
from collections.abc import Mapping
from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig

from deployments import placement
from deployments.config import IngressSettings, ModelSettings, Settings
from deployments.ingress.deployment import Ingress
from deployments.ingress.stored_responses.store import ResponseStore
from deployments.protocol.autoscaling import by_sequences
from deployments.replica.deployment import Replica
from deployments.routing.router import ModelRouter
from deployments.serve_internals.cluster_state import uses_haproxy
from deployments.serve_internals.ingress_router import IngressRouter

# Too high to be reached. Beyond it, Serve would queue requests, or refuse them in its own format.
INGRESS_MAX_ONGOING_REQUESTS = 100_000
INGRESS_TARGET_ONGOING_REQUESTS = 256
ROUTING_STATS_PERIOD_S = 1


def build(args: Settings) -> serve.Application:
    replicas = {
        model.name: serve.deployment(Replica, **replica_options(model, args)).bind(model)
        for model in args.models
    }
    return build_ingress(replicas, args)


def build_ingress(replicas: Mapping[str, Any], args: Settings) -> serve.Application:
    """`replicas` maps each model's name to its deployment, either bound or as a handle."""
    ingress = args.ingress
    deployment = serve.deployment(
        Ingress,
        name="ingress",
        max_ongoing_requests=INGRESS_MAX_ONGOING_REQUESTS,
        autoscaling_config={"target_ongoing_requests": INGRESS_TARGET_ONGOING_REQUESTS}
        | ingress.autoscaling,
        graceful_shutdown_timeout_s=ingress.request_timeout_s,
        max_surge_percent=ingress.max_surge_percent,
        request_router_config=_ingress_router_config(),
        **placement.ingress_placement(ingress),
    )
    store = _response_store(ingress) if ingress.stored_responses.enabled else None
    return deployment.bind(args, replicas, store)


def _ingress_router_config() -> RequestRouterConfig:
    """HAProxy does its own balancing, and Serve refuses a custom router when it is on."""
    if uses_haproxy():
        return RequestRouterConfig()
    return RequestRouterConfig(request_router_class=IngressRouter)


def _response_store(ingress: IngressSettings) -> serve.Application:
    """The store has one replica, which all ingress replicas share. It is placed like them."""
    deployment = serve.deployment(
        ResponseStore,
        name="response-store",
        num_replicas=1,
        max_ongoing_requests=INGRESS_MAX_ONGOING_REQUESTS,
        logging_config={"enable_access_log": False},
        **placement.ingress_placement(ingress.model_copy(update={"num_cpus": 0})),
    )
    return deployment.bind(ingress.stored_responses)


def deployment_name(model: ModelSettings, settings: Settings) -> str:
    """Serve puts this in file names, so odd characters go. The number keeps it unique."""
    return f"model{settings.models.index(model)}-" + re.sub(r"[^\w.-]", "-", model.name)[-60:]


def replica_options(model: ModelSettings, settings: Settings) -> dict[str, Any]:
    scaling = {
        "target_ongoing_requests": max(1, model.max_ongoing_requests // 2),
        "policy": {"policy_function": by_sequences},
    }
    return {
        "name": deployment_name(model, settings),
        "max_ongoing_requests": model.max_ongoing_requests + model.reserved_slots,
        "autoscaling_config": scaling | model.autoscaling,
        "request_router_config": {
            "request_router_class": ModelRouter,
            "request_router_kwargs": {
                "by_cache": model.route_by_cache,
                "max_queued": model.max_queued_requests,
                "reserved_slots": model.reserved_slots,
            },
            "request_routing_stats_period_s": ROUTING_STATS_PERIOD_S,
        },
        "max_surge_percent": model.max_surge_percent,
        "graceful_shutdown_timeout_s": settings.ingress.request_timeout_s,
        "health_check_period_s": min(10, model.stall_timeout_s / 2),
        "health_check_timeout_s": model.stall_timeout_s + 10,
        **placement.model_placement(model),
    }
