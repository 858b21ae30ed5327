"""Our Prometheus metrics. Ray exports each as `ray_strictserve_*`, beside vLLM's `ray_vllm_*`."""

from ray.serve.metrics import Counter, Histogram

from deployments.tenancy.usage import TokenCounters

_BUCKETS_S = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]


class Metrics:
    def __init__(self) -> None:
        def counter(name: str, description: str, *tags: str) -> Counter:
            return Counter(f"strictserve_{name}", description, tags)

        def histogram(name: str, description: str, *tags: str) -> Histogram:
            return Histogram(f"strictserve_{name}_seconds", description, _BUCKETS_S, tags)

        self.requests = counter(
            "requests", "Generation requests.", "path", "model", "outcome", "key"
        )
        self.check_failures = counter("check_failures", "Failed final checks.", "model", "reason")
        self.early_closes = counter("early_closes", "Choices closed early.", "model")
        self.bent_values = counter(
            "bent_values", "Values that a rule of the schema stood against.", "model", "outcome"
        )
        self.tokens = TokenCounters()
        self.retries = counter("retries", "Requests retried after losing a replica.", "model")
        self.schema_lookups = counter("schema_lookups", "Uses of the schema cache.", "result")
        self.compile_time = histogram("compile", "Time to check and compile a schema.")
        self.first_token_time = histogram("first_token", "Time to the first token.", "model", "key")
