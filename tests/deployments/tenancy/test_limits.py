"""Ingress replicas' limiters around one coordinator, on a clock that the test moves."""

import asyncio
from collections import Counter
from functools import wraps

import pytest

from deployments.protocol.errors import ApiError
from deployments.tenancy.api_keys import Limits
from deployments.tenancy.limits import limiter
from deployments.tenancy.limits.coordinator import (
    LEASE_TTL_S,
    RateDebt,
    RateLimitCoordinator,
    UsageReport,
)


@pytest.fixture(autouse=True)
def quick_syncs(monkeypatch):
    monkeypatch.setattr(limiter, "SYNC_PERIOD_S", 0)


def in_a_loop(test):
    return wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


class Cluster:
    def __init__(self, size, **limits):
        self.now, self.calls = 1000.0, 0
        self.coordinator = RateLimitCoordinator(self.clock)
        self.replicas = [
            limiter.Limiter({"a": Limits(**limits)}, self.sync, self.clock) for _ in range(size)
        ]

    def clock(self):
        return self.now

    async def sync(self, replica, reports):
        self.calls += 1
        if not self.coordinator:
            raise ConnectionError
        return self.coordinator.sync(replica, reports)

    async def rest(self, seconds=0):
        for _ in range(10):
            await asyncio.sleep(0)
        self.now += seconds

    async def ask(self, place=0, tokens=None):
        """With `tokens`, the request also ends. Gives "ok", or the limit and its Retry-After."""
        replica = self.replicas[place % len(self.replicas)]
        try:
            await replica.admit("a")
        except ApiError as error:
            return error.facts["limit"], int(error.headers["Retry-After"])
        if tokens is not None:
            replica.release("a", tokens)
        return "ok"

    async def burst(self, places, tokens=None):
        return Counter(await asyncio.gather(*(self.ask(place, tokens) for place in places)))

    async def warm(self):
        """Every replica then holds a lease that it does not use."""
        for place in range(len(self.replicas)):
            assert await self.ask(place, tokens=0) == "ok"
        await self.rest(2)


SIZES = pytest.mark.parametrize("size", [1, 2, 5])
SPREADS = pytest.mark.parametrize("places", [range(100), [0] * 100], ids=["spread", "at one"])


@SIZES
@SPREADS
@in_a_loop
async def test_a_burst_gets_the_concurrency_of_the_whole_service(size, places):
    cluster = Cluster(size, concurrent_requests=7)
    await cluster.warm()
    assert await cluster.burst(places) == {"ok": 7, ("concurrent_requests", 1): 93}


@SIZES
@SPREADS
@in_a_loop
async def test_a_burst_gets_one_minutes_requests_of_the_whole_service(size, places):
    cluster = Cluster(size, requests_per_minute=12)
    await cluster.warm()
    await cluster.rest(60)
    assert (await cluster.burst(places, tokens=0))["ok"] == 12
    await cluster.rest()
    assert await cluster.ask(1) == ("requests_per_minute", 5)
    await cluster.rest(4)
    assert await cluster.ask(1) == ("requests_per_minute", 1)
    await cluster.rest(1)
    assert await cluster.ask(1) == "ok"


@pytest.mark.parametrize(
    ("limit", "leased"), [("requests_per_minute", "requests"), ("concurrent_requests", "slots")]
)
def test_a_lease_goes_to_another_only_once_its_holder_has_heard_of_the_loss(limit, leased):
    coordinator, limits = RateLimitCoordinator(lambda: 0), Limits(**{limit: 6})

    def sync(replica, waiting):
        report = UsageReport(limits, 0, 0, 0, waiting, RateDebt(), False)
        return getattr(coordinator.sync(replica, {"a": report})["a"], leased)

    assert [sync("x", 0), sync("y", 9)] == [6, 0]
    assert [sync("x", 0), sync("y", 9)] == [0, 0]
    assert [sync("x", 0), sync("y", 9)] == [0, 6]


@SIZES
@in_a_loop
async def test_a_client_at_its_concurrency_may_move_among_replicas(size):
    cluster = Cluster(size, concurrent_requests=1)
    assert [await cluster.ask(place, tokens=0) for place in range(12)] == ["ok"] * 12


@SIZES
@in_a_loop
async def test_tokens_beyond_the_limit_are_paid_back_wherever_they_were_used(size):
    cluster = Cluster(size, tokens_per_minute=600)
    assert await cluster.ask(0, tokens=700) == "ok"
    assert await cluster.ask(0) == ("tokens_per_minute", 10)
    await cluster.rest()
    cluster.coordinator.charge("a", 200)
    await cluster.rest()
    assert await cluster.ask(1) == ("tokens_per_minute", 30)
    await cluster.rest(30.1)
    assert await cluster.ask(1) == "ok"


@in_a_loop
async def test_requests_within_a_lease_make_no_call_and_neither_does_an_idle_key():
    cluster = Cluster(2, requests_per_minute=6000, concurrent_requests=10)
    await cluster.warm()
    calls = cluster.calls
    assert {await cluster.ask(place, tokens=1) for place in range(1000)} == {"ok"}
    assert cluster.calls == calls
    await cluster.rest(limiter.IDLE_AFTER_S + 1)
    await cluster.rest()
    calls = cluster.calls
    await cluster.rest()
    assert cluster.calls == calls and await cluster.ask() == "ok"


@in_a_loop
async def test_the_slots_of_a_dead_replica_come_back():
    cluster = Cluster(2, concurrent_requests=2)
    assert await cluster.burst([0, 0]) == {"ok": 2}
    cluster.replicas[0].close()
    assert await cluster.ask(1) == ("concurrent_requests", 1)
    await cluster.rest(LEASE_TTL_S)
    assert await cluster.burst([1, 1]) == {"ok": 2}


@in_a_loop
async def test_limits_hold_while_the_coordinator_is_lost_and_the_next_knows_the_debts():
    cluster = Cluster(2, concurrent_requests=6, tokens_per_minute=600)
    await cluster.warm()
    cluster.coordinator = None
    await cluster.rest()
    assert (await cluster.burst(range(20)))["ok"] == 6
    for replica in cluster.replicas:
        replica.release("a", 400)
    await cluster.rest()
    cluster.coordinator = RateLimitCoordinator(cluster.clock)
    await cluster.rest()
    assert await cluster.ask(1) == ("tokens_per_minute", 20)


@in_a_loop
async def test_a_bug_in_asking_the_coordinator_leaves_no_request_waiting():
    cluster = Cluster(1, concurrent_requests=1)
    cluster.coordinator = object()
    assert await cluster.burst([0, 0]) == {"ok": 1, ("concurrent_requests", 1): 1}
