"""Picks the best-ranked replica whose load is within a bound of the mean."""

import random

from deployments.routing.cache_affinity import Ranking
from deployments.routing.replica_loads import LoadSnapshot, ReplicaLoad

# A replica is passed over when it has more sequences than the mean times this, plus the slack.
MAX_IMBALANCE = 1.25
SLACK_SEQUENCES = 4
# A cold request gains little from a cache, so its bound is only this far above the mean.
COLD_SLACK_SEQUENCES = 1


def choose_replica(ranking: Ranking, loads: LoadSnapshot) -> ReplicaLoad | None:
    """Tries the emptier of two tied replicas, then each in order. None if all seem full."""
    if ranking.is_cold:
        bound = loads.mean + COLD_SLACK_SEQUENCES
    else:
        bound = MAX_IMBALANCE * loads.mean + SLACK_SEQUENCES

    def fits(replica: ReplicaLoad) -> bool:
        return loads.sequences(replica) <= bound and loads.has_room(replica)

    emptier = min(sample_two(ranking.replicas[: ranking.tied]), key=loads.sequences)
    return next(filter(fits, [emptier, *ranking.replicas]), None)


def sample_two(replicas: list[ReplicaLoad]) -> list[ReplicaLoad]:
    return random.sample(replicas, min(2, len(replicas)))
