"""Gives each tenant its own prefix cache, by way of vLLM's `cache_salt`.

With one cache for all, `cached_tokens` and the time to the first token would let one team confirm
a guess at another team's prompt.
"""

import hashlib
import json
from dataclasses import replace

from deployments.protocol.requests import GenerateRequest
from deployments.protocol.tenant import UNNAMED
from deployments.tenancy.api_keys import ApiKey


def cache_namespace(key: ApiKey) -> str:
    """Keys of one name have one namespace, and a key with no name has its own.

    It does not depend on the order of the keys, because a model's cache outlives an ingress.
    """
    return _digest("key", key.secret) if key.name == UNNAMED else _digest("name", key.name)


def with_cache_namespace(generation: GenerateRequest, namespace: str) -> GenerateRequest:
    """A client's own salt divides its namespace further, and cannot reach into another."""
    return replace(generation, cache_salt=_digest(namespace, generation.cache_salt))


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
