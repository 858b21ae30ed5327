"""Scales a model by its sequences, which its replicas report to Serve's controller."""

from typing import Any

from ray.serve.config import AutoscalingContext

EXTRA_SEQUENCES = "extra_sequences"  # a replica's sequences, less one for each request


def by_sequences(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Returns the number of replicas wanted. Serve applies its delays, factors and bounds to it."""
    if not context.current_num_replicas:
        return context.target_num_replicas, {}
    extra = (context.aggregated_metrics or {}).get(EXTRA_SEQUENCES, {})
    sequences = context.total_num_requests + sum(extra.values())
    return sequences / context.config.get_target_ongoing_requests(), {}
