from collections import Counter

import pytest

from deployments.routing.cache_affinity import RendezvousRanker
from deployments.routing.prefix_hashes import prefix_hashes
from deployments.routing.replica_loads import ReplicaLoad
from tests.deployments.routing.fleet import Replica, request


def replicas_named(prefix, count):
    return [ReplicaLoad(Replica(f"{prefix}{number}", 1)) for number in range(count)]


@pytest.mark.parametrize("prefix", "abcdef")
def test_whatever_their_names_replicas_are_first_and_second_equally_often(prefix):
    replicas = replicas_named(prefix, 4)
    prefixes = (list(prefix_hashes(request(schema=f"schema {number}"))) for number in range(2400))
    pairs = Counter(
        tuple(RendezvousRanker().rank(each, replicas).replicas[:2]) for each in prefixes
    )
    assert len(pairs) == 12 and all(abs(count - 200) < 50 for count in pairs.values())


@pytest.mark.parametrize(("one_in", "expected"), [(50, 1), (5, 4), (2, 8)])
def test_a_hash_has_homes_by_its_share_of_recent_requests(one_in, expected):
    homes, prefixes = (
        RendezvousRanker(),
        list(prefix_hashes(request(schema="s", system="Some rules. " * 500))),
    )
    for number in range(1000):
        homes.record([] if number % one_in else prefixes, 8)
    assert homes.rank(prefixes, replicas_named("a", 8)).tied == expected
