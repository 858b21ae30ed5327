"""The application builder: `import_path: deployments.app:build`."""

import re
from typing import Any

from ray import serve

from deployments import placement
from deployments.config import IngressSettings, ModelSettings, Settings
from deployments.ingress.deployment import Ingress
from deployments.ingress.store import ResponseStore
from deployments.protocol.autoscaling import by_sequences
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
        max_ongoing_requests=INGRESS_REQUESTS,
        autoscaling_config={"target_ongoing_requests": INGRESS_TARGET} | ingress.autoscaling,
        graceful_shutdown_timeout_s=ingress.request_timeout_s,
        max_surge_percent=ingress.max_surge_percent,
        **placement.of_ingress(ingress),
    )
    store = _store(ingress) if ingress.stored_responses.enabled else None
    return deployment.bind(args, replicas, store)


def _store(ingress: IngressSettings) -> serve.Application:
    """One replica, so that all ingress replicas see the same. It is placed as they are."""
    deployment = serve.deployment(
        ResponseStore,
        name="response-store",
        num_replicas=1,
        max_ongoing_requests=INGRESS_REQUESTS,
        logging_config={"enable_access_log": False},
        **placement.of_ingress(ingress.model_copy(update={"num_cpus": 0})),
    )
    return deployment.bind(ingress.stored_responses)


def deployment_name(model: ModelSettings, settings: Settings) -> str:
    """Serve uses it in file names, so it is plain, and numbered in case that makes twins."""
    return f"model{settings.models.index(model)}-" + re.sub(r"[^\w.-]", "-", model.name)[-60:]


def replica_options(model: ModelSettings, settings: Settings) -> dict[str, Any]:
    scaling = {
        "target_ongoing_requests": max(1, model.max_ongoing_requests // 2),
        "policy": {"policy_function": by_sequences},
    }
    return {
        "name": deployment_name(model, settings),
        "max_ongoing_requests": model.max_ongoing_requests,
        "max_queued_requests": model.max_queued_requests,
        "autoscaling_config": scaling | model.autoscaling,
        "max_surge_percent": model.max_surge_percent,
        "graceful_shutdown_timeout_s": settings.ingress.request_timeout_s,
        "health_check_period_s": min(10, model.stall_timeout_s / 2),
        "health_check_timeout_s": model.stall_timeout_s + 10,
        **placement.of_model(model),
    }
