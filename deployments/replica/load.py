"""How much work a replica has. Serve counts requests, and one request may be 1,024 sequences."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from deployments.protocol.errors import ApiError


class Load:
    def __init__(self, max_sequences: int) -> None:
        self.requests = self.sequences = 0
        self._max_sequences = max_sequences
        self._by_share: Counter[int] = Counter()  # sequences

    @contextmanager
    def admit(self, sequences: int, tenant_id: int = 0) -> Iterator[None]:
        """A request of one sequence always gets in: Serve limits those, and they go first."""
        if (
            sequences > 1
            and self.sequences >= self._max_sequences
            and self._has_its_part(tenant_id)
        ):
            raise ApiError("overloaded", "The model has too many choices to generate. Try again.")
        self.requests += 1
        self.sequences += sequences
        self._by_share[tenant_id] += sequences
        try:
            yield
        finally:
            self.requests -= 1
            self.sequences -= sequences
            self._by_share[tenant_id] -= sequences

    def _has_its_part(self, tenant_id: int) -> bool:
        """Whether an API key holds an even part of the limit, or more."""
        return self._by_share[tenant_id] * len(+self._by_share) >= self._max_sequences
