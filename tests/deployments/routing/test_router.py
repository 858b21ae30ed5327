import asyncio
import random
from collections import Counter
from functools import wraps

import pytest
from ray.serve._private.config import DeploymentConfig
from ray.serve._private.request_router import PowerOfTwoChoicesRequestRouter

from deployments.app import replica_options
from deployments.config import Settings
from deployments.protocol.autoscaling import EXTRA_SEQUENCES
from deployments.protocol.requests import PromptRequest
from deployments.routing.replica_choice import MAX_IMBALANCE, SLACK_SEQUENCES
from deployments.routing.replica_loads import QUEUE_LEN_TTL_S
from deployments.serve_internals.ingress_router import IngressRouter
from tests.deployments.routing.fleet import Fleet, request, settle

LONG = "A long text. " * 50
SCHEMAS = [f"schema {number}" for number in range(40)]


def in_a_loop(test):
    @wraps(test)
    def run(**arguments):
        random.seed(0)
        asyncio.run(asyncio.wait_for(test(**arguments), 60))

    return run


async def homes_of(fleet, **options):
    return [await fleet.ask(request(schema=schema), **options) for schema in SCHEMAS]


async def traffic(fleet, requests, clients):
    """Each client sends its next when its last is answered. Yields each call as it starts."""
    running = []
    for each in requests:
        if len(running) == clients:
            running.pop(random.randrange(clients)).finish()
            await settle()
        fleet.now += 1 / clients  # so that a request takes a second, on average
        running.append(await fleet.send(each))
        yield running[-1]


def is_idle(router):
    accounts = (router._waiting, router._running, router._pending_by_metadata_id)
    return not any(accounts) and not any(
        load.own_requests or load.extra_sequences for load in router._loads.values()
    )


@pytest.mark.parametrize(
    "asking",
    [
        lambda name: request(schema=name),
        lambda name: request(adapter=name),
        lambda name: request(system=name + LONG),
        lambda name: request(prompt=name + LONG),
    ],
)
@in_a_loop
async def test_routers_agree_on_a_home_and_use_every_replica(asking):
    fleet = Fleet()
    homes = [[await fleet.ask(asking(name), via=via) for name in SCHEMAS] for via in range(3)]
    assert homes[0] == homes[1] == homes[2] and set(homes[0]) == set(fleet.replicas)


@in_a_loop
async def test_a_skewed_mix_builds_half_the_grammars_and_seldom_probes():
    mix = random.choices(SCHEMAS, [1 / rank for rank in range(1, 41)], k=600)

    async def builds(fleet):
        await asyncio.sleep(0.01)  # for the probes that greet a new replica
        calls = traffic(fleet, (request(schema=schema) for schema in mix), 16)
        built = {(call.replica, call.arguments[0].document_key) async for call in calls}
        assert sum(replica.probes for replica in fleet.replicas) < len(mix) / 20
        return len(built)

    assert await builds(Fleet()) <= await builds(Fleet(kind=PowerOfTwoChoicesRequestRouter)) / 2


@pytest.mark.parametrize(("length", "routers"), [(0, 2), (600, 2), (0, 8)])
@in_a_loop
async def test_one_hot_schema_spreads_evenly(length, routers):
    fleet = Fleet(routers=routers)
    requests = (request(str(number).ljust(length), schema="hot") for number in range(800))
    served = Counter([call.replica async for call in traffic(fleet, requests, 16)][400:])
    assert all(abs(served[replica] - 100) <= 30 for replica in fleet.replicas)


@in_a_loop
async def test_a_burst_on_a_new_schema_keeps_within_the_bound():
    fleet = Fleet(routers=1)
    await asyncio.gather(*(fleet.send(request(schema="new")) for _ in range(64)))
    assert (
        max(replica.sequences for replica in fleet.replicas)
        <= MAX_IMBALANCE * 16 + SLACK_SEQUENCES + 1
    )


@in_a_loop
async def test_conversations_under_one_system_prompt_spread_and_each_keeps_its_replica():
    fleet = Fleet(routers=2)
    for _ in range(120):
        await fleet.ask(request(system=LONG))
    homes = set()
    for name in SCHEMAS[:20]:
        chats = (request(*[name + LONG] * turns, system=LONG) for turns in (1, 3, 5))
        (home,) = {await fleet.ask(chat) for chat in chats}
        homes.add(home)
    assert homes == set(fleet.replicas)


@in_a_loop
async def test_load_is_counted_in_sequences_at_once_here_and_elsewhere_when_reported():
    fleet = Fleet()
    many = await fleet.send(request(schema="s", n=64), via=0)
    home = many.replica
    assert await fleet.ask(request(schema="s"), via=0) is not home
    assert await fleet.ask(request(schema="s"), via=1) is home
    home.routing_stats = {EXTRA_SEQUENCES: 63}
    fleet.broadcast()
    assert await fleet.ask(request(schema="s"), via=1) is not home


@in_a_loop
async def test_a_home_that_others_crowded_is_passed_over_and_later_tried_again():
    fleet = Fleet(replicas=2, routers=1)
    home, other = fleet.replicas
    schema = SCHEMAS[(await homes_of(fleet)).index(home)]
    home.calls += [None] * 40
    asked = [await fleet.ask(request(schema=schema)) for _ in range(2)]
    home.calls.clear()
    fleet.now += QUEUE_LEN_TTL_S + 1
    assert [*asked, await fleet.ask(request(schema=schema))] == [home, other, home]


@in_a_loop
async def test_a_new_replica_takes_its_share_and_moves_nothing_else():
    fleet = Fleet()
    before = await homes_of(fleet)
    fleet.add()
    moved = [new for old, new in zip(before, await homes_of(fleet), strict=True) if new is not old]
    assert set(moved) == {fleet.replicas[-1]} and len(moved) < len(SCHEMAS) / 2


@pytest.mark.parametrize("fate", ["is_dead", "is_leaving"])
@in_a_loop
async def test_a_replica_that_goes_unannounced_loses_no_request_and_moves_only_its_own(fate):
    fleet = Fleet()
    before, gone = await homes_of(fleet), fleet.replicas[0]
    setattr(gone, fate, True)
    after = await homes_of(fleet)
    assert gone in before and gone not in after
    assert all(old in (new, gone) for old, new in zip(before, after, strict=True))
    assert all(map(is_idle, fleet.routers))


@in_a_loop
async def test_a_resent_call_goes_to_the_replica_that_asked():
    fleet = Fleet(routers=1)
    crowd = [await fleet.send(request(schema="s")) for _ in range(2 * SLACK_SEQUENCES)]
    asker = await fleet.ask(request(schema="s"), request_id="mine")
    for call in crowd:
        call.finish()
    await settle()
    resent = request(schema="s", inline_grammars=("the grammar",))
    assert await fleet.ask(resent, request_id="mine") is asker is not crowd[0].replica
    assert await fleet.ask(resent, request_id="another") is crowd[0].replica


@in_a_loop
async def test_other_methods_are_routed_even_several_for_one_http_request():
    fleet = Fleet(routers=1)
    arguments = [(), ([1, 2],), (PromptRequest(request().generation), True)] * 4
    asked = await asyncio.gather(*(fleet.ask(*each, request_id="one") for each in arguments))
    assert len(set(asked)) > 1 and is_idle(fleet.routers[0])


@in_a_loop
async def test_requests_wait_for_a_first_replica_and_for_room_and_may_leave():
    fleet = Fleet(replicas=0, routers=2, room=2)
    waiting = [asyncio.create_task(fleet.send(request(schema="s", n=2))) for _ in range(30)]
    await settle()
    fleet.add(2)
    for task in waiting[::3]:
        await asyncio.sleep(0)
        task.cancel()
    while not all(task.done() for task in waiting) or any(each.calls for each in fleet.replicas):
        await asyncio.sleep(0.002)
        for replica in fleet.replicas:
            for call in replica.calls[:1]:
                call.finish()
    await settle()
    assert sum(not task.cancelled() and bool(task.result()) for task in waiting) >= 20
    assert all(map(is_idle, fleet.routers))


@pytest.mark.parametrize(("given", "used"), [({}, 1), ({"route_by_cache": False}, 4)])
@in_a_loop
async def test_the_router_arrives_through_serves_config_where_it_can_be_turned_off(given, used):
    settings = Settings(models=[{"model": "m"} | given])
    options = replica_options(settings.models[0], settings)["request_router_config"]
    sent = DeploymentConfig(request_router_config=options).to_proto_bytes()
    config = DeploymentConfig.from_proto_bytes(sent).request_router_config
    fleet = Fleet(kind=config.get_request_router_class(), **config.request_router_kwargs)
    assert len({await fleet.ask(request(schema="s")) for _ in range(30)}) == used


@pytest.mark.parametrize(
    ("kind", "share"), [(PowerOfTwoChoicesRequestRouter, 0), (IngressRouter, 10)]
)
@in_a_loop
async def test_a_proxy_sends_an_ingress_replica_on_another_node_its_share(kind, share):
    fleet = Fleet(replicas=1, routers=1, kind=kind)
    fleet.add(node="another")
    await asyncio.sleep(0.01)
    for _ in range(20):
        await fleet.send(request())
    assert len(fleet.replicas[1].calls) == share
