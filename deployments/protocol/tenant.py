"""Whose request it is, as far as that may be told to any tier. It holds nothing of a secret."""

from typing import NamedTuple


class Tenant(NamedTuple):
    name: str  # for metrics, logs and traces
    tenant_id: int = 0  # keys with different numbers take turns in every queue
    ledger: str | None = None  # the actor that counts its tokens, if they are limited


ANONYMOUS = Tenant("anonymous")  # everyone, on a server with no keys
UNNAMED = "unnamed"
