"""Counts a replica's sequences, and refuses too many. Serve counts only requests, and one request
may have 1,024 sequences.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from deployments.protocol.errors import ApiError


class ReplicaLoad:
    def __init__(self, max_sequences: int) -> None:
        self.requests = self.sequences = 0
        self._max_sequences = max_sequences
        self._sequences_by_tenant: Counter[int] = Counter()

    @contextmanager
    def admit(self, sequences: int, tenant_id: int = 0) -> Iterator[None]:
        """Counts a request until the block ends. Raises ApiError if there is no room for it.

        A request with one sequence is always admitted. Serve limits the number of those, and the
        scheduler runs them first.
        """
        is_full = self.sequences >= self._max_sequences
        if sequences > 1 and is_full and self._has_fair_share(tenant_id):
            raise ApiError("overloaded", "The model has too many choices to generate. Try again.")
        self.requests += 1
        self.sequences += sequences
        self._sequences_by_tenant[tenant_id] += sequences
        try:
            yield
        finally:
            self.requests -= 1
            self.sequences -= sequences
            self._sequences_by_tenant[tenant_id] -= sequences

    def _has_fair_share(self, tenant_id: int) -> bool:
        """Returns whether the tenant holds at least an equal share of the limit."""
        active_tenants = sum(1 for count in self._sequences_by_tenant.values() if count)
        return self._sequences_by_tenant[tenant_id] * active_tenants >= self._max_sequences
