"""Ranks replicas by how likely each is to have a request's prefixes cached.

A prefix hash's *homes* are the first few replicas in its rendezvous ranking. That ranking depends
only on the hash and the replicas' ids, so all routers agree on it without any messages.
"""

from collections import Counter, deque
from collections.abc import Iterable
from functools import partial
from math import ceil
from typing import NamedTuple

from deployments.routing.prefix_hashes import PrefixHash
from deployments.routing.replica_loads import ReplicaLoad

# A prefix's share of the traffic is measured over a window of recent requests. It gets one home for
# each half of a replica's part of that window, so its homes have twice the capacity that it needs.
WINDOW_REQUESTS_PER_REPLICA = 32
WINDOW_REQUESTS_PER_HOME = 16
PRIME = 2**61 - 1


class Ranking(NamedTuple):
    replicas: list[ReplicaLoad]  # all of them, the best first
    tied: int  # how many of the first are equally good
    is_cold: bool  # no replica is likely to have the last prefix, or to need it again


class RendezvousRanker:
    def __init__(self) -> None:
        self._window: deque[list[PrefixHash]] = deque()
        self._counts: Counter[int] = Counter()  # requests in the window, by hash

    def record(self, prefixes: list[PrefixHash], num_replicas: int) -> None:
        """Adds a request to the window, and drops the oldest."""
        self._window.append(prefixes)
        for prefix in prefixes:
            self._counts[prefix.hash] += 1
        while len(self._window) > WINDOW_REQUESTS_PER_REPLICA * max(num_replicas, 1):
            for prefix in self._window.popleft():
                self._counts[prefix.hash] -= 1
                if not self._counts[prefix.hash]:
                    del self._counts[prefix.hash]

    def rank(self, prefixes: list[PrefixHash], replicas: Iterable[ReplicaLoad]) -> Ranking:
        """Each prefix picks its homes among those of the prefix before it."""
        ranked = list(replicas)
        homes = len(ranked)
        if not prefixes:
            return Ranking(ranked, tied=homes, is_cold=True)
        for prefix in prefixes:
            wanted = max(1, ceil(self._counts[prefix.hash] / WINDOW_REQUESTS_PER_HOME))
            # A prefix that keeps all the homes need not sort them, because the next one will.
            if wanted < homes or prefix is prefixes[-1]:
                ranked[:homes] = sorted(ranked[:homes], key=partial(_score, prefix.hash))
            if (homes := min(homes, wanted)) == 1:
                break
        return Ranking(
            ranked,
            # A conversation's turns come one at a time, so one replica is enough for it.
            tied=1 if prefix.kind == "conversation" else homes,
            is_cold=prefix.kind == "opening" and self._counts[prefix.hash] <= 1,
        )


def _score(prefix_hash: int, replica: ReplicaLoad) -> int:
    """Python's hash of the pair would rank some replicas first far more often than others."""
    return prefix_hash * replica.seed % PRIME
