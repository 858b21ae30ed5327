"""A key's homes: the replicas that should hold it. Routers agree on them without talking."""

from collections import Counter, deque
from collections.abc import Iterable
from functools import partial
from math import ceil
from typing import NamedTuple

from deployments.routing.prefix_hashes import PrefixHash
from deployments.routing.replica_loads import ReplicaLoad

RECENT_PER_REPLICA = 32  # requests that a key's share of the traffic is measured over
RECENT_PER_HOME = 16  # of them with one key. So its homes have twice the room that it needs
PRIME = 2**61 - 1


class Ranking(NamedTuple):
    replicas: list[ReplicaLoad]  # all, the best first
    equals: int  # how many of the first are as good as each other
    is_guess: bool  # nothing suggests that any replica holds the last key, or will need it again


class RendezvousRanker:
    def __init__(self) -> None:
        self._recent: deque[list[PrefixHash]] = deque()
        self._counts: Counter[int] = Counter()

    def note(self, keys: list[PrefixHash], replicas: int) -> None:
        """Counts a request, and forgets those that are no longer recent."""
        self._recent.append(keys)
        for key in keys:
            self._counts[key.hash] += 1
        while len(self._recent) > RECENT_PER_REPLICA * max(replicas, 1):
            for key in self._recent.popleft():
                self._counts[key.hash] -= 1
                if not self._counts[key.hash]:
                    del self._counts[key.hash]

    def rank(self, keys: list[PrefixHash], replicas: Iterable[ReplicaLoad]) -> Ranking:
        """By rendezvous hashing. Each key picks its homes among those of the key before it."""
        ranked = list(replicas)
        homes = len(ranked)
        if not keys:
            return Ranking(ranked, homes, is_guess=True)
        for key in keys:
            own = max(1, ceil(self._counts[key.hash] / RECENT_PER_HOME))
            if own < homes or key is keys[-1]:  # or else the next key would undo the order
                ranked[:homes] = sorted(ranked[:homes], key=partial(_score, key.hash))
            if (homes := min(homes, own)) == 1:
                break
        return Ranking(
            ranked,
            equals=1 if key.kind == "conversation" else homes,  # its turns come one at a time
            is_guess=key.kind == "opening" and self._counts[key.hash] <= 1,
        )


def _score(key: int, replica: ReplicaLoad) -> int:
    """Python's hash of the pair would rank some replicas first far more often than others."""
    return key * replica.seed % PRIME
