"""The metrics of tokens, by model and key name.

The ingress counts a finished reply's tokens. The model's replica counts those of an aborted one.
"""

from typing import NamedTuple

from ray.serve.metrics import Counter

from deployments.protocol.tenant import Tenant


class Usage(NamedTuple):
    prompt: int
    completion: int
    forced: int


class TokenCounters:
    def __init__(self) -> None:
        labels = ("model", "key")
        self._counters = (
            Counter("strictserve_prompt_tokens", "Tokens in prompts.", labels),
            Counter("strictserve_completion_tokens", "Tokens in replies.", labels),
            Counter("strictserve_forced_tokens", "Tokens that cost no pass.", labels),
        )

    def add(self, usage: Usage, model: str, tenant: Tenant) -> None:
        for counter, amount in zip(self._counters, usage, strict=True):
            if amount:
                counter.inc(amount, {"model": model, "key": tenant.name})
