"""Identifies who sent a request. It holds nothing secret, so any tier may see and log it."""

from typing import NamedTuple


class Tenant(NamedTuple):
    name: str  # for metrics, logs and traces
    tenant_id: int = 0  # Every queue is shared fairly among tenants with different ids.
    coordinator_name: str | None = (
        None  # the name of the actor that counts its tokens, if they are limited
    )


ANONYMOUS = Tenant("anonymous")  # the tenant of every request to a server with no keys
UNNAMED = "unnamed"
