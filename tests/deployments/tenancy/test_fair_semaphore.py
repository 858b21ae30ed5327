import asyncio

from deployments.protocol.tenant import Tenant
from deployments.tenancy.fair_semaphore import FairSemaphore
from deployments.tenancy.request_context import REQUEST_CONTEXT, RequestContext


def line_up(semaphore, served, names):
    async def take(name):
        REQUEST_CONTEXT.set(RequestContext(Tenant(name, ord(name))))
        async with semaphore.take():
            await asyncio.sleep(0)
            served.append(name)

    return [asyncio.create_task(take(name)) for name in names]


def test_keys_alternate_however_long_their_lines():
    async def scenario():
        served = []
        await asyncio.gather(*line_up(FairSemaphore(1), served, "aaaaaabbc"))
        return "".join(served)

    assert asyncio.run(scenario()) == "aabcabaaa"


def test_no_turn_is_lost_with_one_who_leaves_before_it_or_as_it_comes():
    async def scenario():
        semaphore, served = FairSemaphore(1), []
        async with semaphore.take():
            early, just_then, last = line_up(semaphore, served, "abc")
            await asyncio.sleep(0)
            early.cancel()
        just_then.cancel()
        await asyncio.wait_for(last, 5)
        await asyncio.wait_for(*line_up(semaphore, served, "d"), 5)
        return served

    assert asyncio.run(scenario()) == ["c", "d"]


def test_a_key_at_its_own_limit_leaves_a_place_for_others():
    async def scenario():
        semaphore, served = FairSemaphore(2, per_tenant=1), []
        REQUEST_CONTEXT.set(RequestContext(Tenant("a", ord("a"))))
        async with semaphore.take():
            leaving, waiting, other = line_up(semaphore, served, "aab")
            await other
            leaving.cancel()
            await asyncio.wait([leaving])
            assert (served, semaphore.tenant_queue_len) == (["b"], 1)
        await waiting
        return served

    assert asyncio.run(scenario()) == ["b", "a"]
