"""A request with many choices takes its share of an engine, and no more."""

import pytest

from processors.vllm.fairness import sequence_id
from tests.processors.vllm.simulation import Engine, Job

pytestmark = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
SLOTS = 16
SHORTAGES = {"slots": {"blocks": 1000}, "blocks": {"blocks": 100}}


def add(engine, request, choices, tokens):
    wish = list(range(100, 100 + tokens))
    return [
        engine.add(Job(sequence_id(request, index), [5] * 6, wish, max_tokens=tokens))
        for index in range(choices)
    ]


def steps_for_a_small_request(engine):
    for _ in range(30):
        engine.step()
    arrived, (small,) = engine.clock, add(engine, "small", 1, 8)
    engine.run()
    return small.finished_at - arrived


@pytest.mark.parametrize("shortage", SHORTAGES)
def test_a_small_request_keeps_its_turn(shortage, is_async):
    ordinary = Engine(is_async, slots=SLOTS)
    for number in range(SLOTS - 1):
        add(ordinary, f"other{number}", 1, 60)
    crowded = Engine(is_async, slots=SLOTS, **SHORTAGES[shortage])
    large = add(crowded, "large", 2 * SLOTS, 60)
    assert steps_for_a_small_request(crowded) <= steps_for_a_small_request(ordinary) + 2
    assert all(job.output == job.wish for job in large) and crowded.held_blocks == 0


def test_two_large_requests_get_half_each_and_one_alone_gets_all(is_async):
    engine = Engine(is_async, slots=SLOTS)

    def running_after_a_while():
        for _ in range(10):
            engine.step()
        return sorted(each.request_id.split("-")[0] for each in engine.scheduler.running)

    add(engine, "a", 2 * SLOTS, 60)
    assert running_after_a_while() == ["a"] * SLOTS
    add(engine, "b", 2 * SLOTS, 60)
    assert running_after_a_while() == ["a"] * (SLOTS // 2) + ["b"] * (SLOTS // 2)
    engine.run()
    assert engine.runner.preemptions == SLOTS // 2


def test_ordinary_requests_preempt_none_of_their_kind(is_async):
    engine = Engine(is_async, slots=SLOTS)
    jobs = [job for number in range(2 * SLOTS) for job in add(engine, f"r{number}", 1, 10)]
    add(engine, "pair", 2, 10)
    engine.run()
    assert engine.runner.preemptions == 0
    assert sorted(jobs, key=lambda job: job.finished_at) == jobs


def add_for_key(engine, share, requests, choices=1, tokens=60, priority=0):
    wish = list(range(100, 100 + tokens))
    names = (
        sequence_id(f"k{share}p{abs(priority)}r{request}", index, share)
        for request in range(requests)
        for index in range(choices)
    )
    return [
        engine.add(Job(name, [5] * 6, wish, max_tokens=tokens, priority=priority)) for name in names
    ]


def step(engine, times):
    for _ in range(times):
        engine.step()


@pytest.mark.parametrize("shortage", SHORTAGES)
@pytest.mark.parametrize(("policy", "priority"), [("fcfs", 0), ("priority", -(2**63))])
def test_a_flood_of_one_key_does_not_hold_up_another(shortage, policy, priority, is_async):
    engine = Engine(is_async, slots=SLOTS, policy=policy, **SHORTAGES[shortage])
    flood = add_for_key(engine, 1, 2 * SLOTS, priority=priority)
    step(engine, 30)
    arrived, (quiet,) = engine.clock, add_for_key(engine, 2, 1, tokens=8)
    engine.run()
    assert quiet.finished_at - arrived <= 8 + 4
    assert all(job.output == job.wish for job in flood) and engine.held_blocks == 0


def test_two_keys_get_half_each_however_they_split_their_work(is_async):
    engine = Engine(is_async, slots=SLOTS)
    add_for_key(engine, 1, requests=2 * SLOTS)
    step(engine, 5)
    add_for_key(engine, 2, requests=1, choices=2 * SLOTS)
    step(engine, 10)
    keys = sorted(each.request_id[:2] for each in engine.scheduler.running)
    assert keys == ["k1"] * (SLOTS // 2) + ["k2"] * (SLOTS // 2)
    engine.run()
    assert engine.runner.preemptions == SLOTS // 2


def test_a_priority_still_orders_its_own_key_and_gives_way_to_others(is_async):
    engine = Engine(is_async, slots=2, policy="priority")
    patient = add_for_key(engine, 1, 3, tokens=5, priority=7)
    usual = add_for_key(engine, 2, 3, tokens=5)
    urgent = add_for_key(engine, 2, 2, tokens=5, priority=-1)
    engine.run()
    assert max(job.finished_at for job in urgent) < min(job.finished_at for job in usual)
    assert max(job.finished_at for job in usual) <= min(job.finished_at for job in patient)
