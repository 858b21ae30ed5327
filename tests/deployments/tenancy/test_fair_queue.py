"""API keys in Serve's real queue."""

import asyncio
import pickle
from functools import wraps
from unittest.mock import Mock

import pytest
from ray.serve._private.common import RequestMetadata
from ray.serve._private.replica import Replica
from ray.serve.exceptions import BackPressureError

from deployments.protocol.tenant import Tenant
from deployments.serve_internals.reserved_slots import allow_reserved_slot, enforce_reserved_slots
from deployments.tenancy import fair_queue
from deployments.tenancy.request_context import REQUEST_CONTEXT, RequestContext
from tests.deployments.routing.fleet import Fleet, request

FLOOD, QUIET, OTHER = (Tenant(name, number) for number, name in enumerate("fqo"))


@pytest.fixture(autouse=True)
def soon_overdue(monkeypatch):
    monkeypatch.setattr(fair_queue, "OVERDUE_AFTER_S", 0.002)


def in_a_loop(test):
    return wraps(test)(lambda **given: asyncio.run(asyncio.wait_for(test(**given), 20)))


def send(fleet, tenant, times=1):
    async def one(tenant_ongoing_at_arrival):
        REQUEST_CONTEXT.set(RequestContext(tenant, tenant_ongoing_at_arrival))
        return await fleet.send(request(tenant=tenant))

    return [asyncio.create_task(one(number)) for number in range(times)]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def filled(fleet, tenant, times):
    """Every replica is full, and the rest are overdue."""
    tasks = send(fleet, tenant, times)
    await until(
        lambda: all(len(each.calls) >= each.max_ongoing_requests for each in fleet.replicas)
    )
    await asyncio.sleep(0.01)
    return tasks


async def next_served(fleet, places):
    """Frees one place at a time, and names the keys that get them."""
    names = ""
    for number in range(places):
        replica = fleet.replicas[number % len(fleet.replicas)]
        replica.calls[0].finish()
        await until(lambda full=replica: len(full.calls) == full.max_ongoing_requests)
        names += replica.calls[-1].arguments[0].tenant.name
        await asyncio.sleep(0.005)
    return names


@pytest.mark.parametrize("replicas", [1, 3])
@in_a_loop
async def test_a_quiet_key_gets_the_next_free_place(replicas):
    fleet = Fleet(replicas, routers=1, room=2)
    await filled(fleet, FLOOD, 60)
    await filled(fleet, QUIET, 1)
    assert await next_served(fleet, 3) == "qff"


@in_a_loop
async def test_two_floods_get_as_many_places_each_whichever_came_first():
    fleet = Fleet(2, routers=1, room=2)
    await filled(fleet, FLOOD, 60)
    await filled(fleet, OTHER, 20)
    assert 8 <= (await next_served(fleet, 20)).count("o") <= 12


@in_a_loop
async def test_a_full_queue_refuses_the_key_that_fills_it():
    fleet = Fleet(1, routers=1, room=1, max_queued=4)
    await filled(fleet, FLOOD, 1)
    flood = await filled(fleet, FLOOD, 5)
    assert [each.done() for each in flood] == [False] * 4 + [True]
    quiet = await filled(fleet, QUIET, 3)
    assert [each.done() for each in flood + quiet] == [0, 0, 1, 1, 1, 0, 0, 1]
    assert {type(each.exception()) for each in flood[2:] + quiet[2:]} == {BackPressureError}
    assert sorted(await next_served(fleet, 4)) == ["f", "f", "q", "q"]


@in_a_loop
async def test_requests_that_leave_the_queue_take_no_room_in_it():
    fleet = Fleet(1, routers=1, room=1, max_queued=2)
    await filled(fleet, FLOOD, 1)
    for task in await filled(fleet, FLOOD, 2):
        task.cancel()
    await asyncio.sleep(0.005)
    assert not any(each.done() for each in await filled(fleet, OTHER, 2))
    assert await next_served(fleet, 2) == "oo"


@in_a_loop
async def test_a_quiet_key_takes_the_reserve_while_no_request_of_a_flood_ends():
    fleet = Fleet(1, routers=3, room=4, reserved_slots=2)
    (replica,) = fleet.replicas
    replica.reserve = 2
    await filled(fleet, FLOOD, 30)
    await asyncio.gather(*send(fleet, QUIET, 2))
    await asyncio.sleep(0.01)
    assert "".join(call.arguments[0].tenant.name for call in replica.calls) == "ffffqq"


@in_a_loop
async def test_serve_is_shown_a_replica_without_its_reserve():
    (router,) = Fleet(1, routers=1, reserved_slots=16).routers
    info = Mock(max_ongoing_requests=144, multiplexed_model_ids=[])
    assert router.create_replica_wrapper(info).max_ongoing_requests == 128


@pytest.mark.parametrize(("ongoing", "accepted"), [(15, [1, 1]), (16, [0, 1]), (18, [0, 0])])
def test_a_replica_keeps_its_reserve_from_unmarked_calls(monkeypatch, ongoing, accepted):
    monkeypatch.setattr(Replica, "_can_accept_request", Replica._can_accept_request)
    enforce_reserved_slots(16)
    replica = Mock(get_num_ongoing_requests=lambda: ongoing, _is_replica_quiescing=lambda _: False)
    replica._semaphore.locked.return_value = ongoing >= 18
    calls = [RequestMetadata("1", "1"), RequestMetadata("2", "2")]
    allow_reserved_slot(calls[1])
    arrived = pickle.loads(pickle.dumps(calls))
    assert [Replica._can_accept_request(replica, each) for each in arrived] == accepted
