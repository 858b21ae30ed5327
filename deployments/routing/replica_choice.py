"""The choice of a replica: a home of the request's keys, within a bound on imbalance."""

import random

from deployments.routing.cache_affinity import Ranking
from deployments.routing.replica_loads import Loads, ReplicaLoad

# A replica is passed over when it has more sequences than the mean times this, plus the slack.
IMBALANCE = 1.25
SLACK = 4
GUESS_SLACK = 1  # over the mean itself, where a cache is unlikely to repay any imbalance


def choose(ranking: Ranking, loads: Loads) -> ReplicaLoad | None:
    """The emptier of two equals, or else the first that fits. None if all seem to be full."""
    bound = loads.mean + GUESS_SLACK if ranking.is_guess else IMBALANCE * loads.mean + SLACK

    def fits(replica: ReplicaLoad) -> bool:
        return loads.sequences(replica) <= bound and loads.has_room(replica)

    emptier = min(any_two(ranking.replicas[: ranking.equals]), key=loads.sequences)
    return next(filter(fits, [emptier, *ranking.replicas]), None)


def any_two(replicas: list[ReplicaLoad]) -> list[ReplicaLoad]:
    return random.sample(replicas, min(2, len(replicas)))
