"""How much work a replica has. Serve counts requests, and one request may be 1,024 sequences."""

from collections.abc import Iterator
from contextlib import contextmanager

from deployments.protocol.errors import ApiError


class Load:
    def __init__(self, max_sequences: int) -> None:
        self.requests = self.sequences = 0
        self._max_sequences = max_sequences

    @contextmanager
    def admit(self, sequences: int) -> Iterator[None]:
        """A request of one sequence always gets in: Serve limits those, and they go first."""
        if sequences > 1 and self.sequences >= self._max_sequences:
            raise ApiError("overloaded", "The model has too many choices to generate. Try again.")
        self.requests += 1
        self.sequences += sequences
        try:
            yield
        finally:
            self.requests -= 1
            self.sequences -= sequences
