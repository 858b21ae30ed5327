"""Jumps and drafts, under both of vLLM's schedulers and each layout of its cache."""

import json
from dataclasses import replace
from functools import cache
from random import Random

import pytest

from processors.vllm.messages import FORCED_RUNS_ATTRIBUTE
from tests.driving import BOOLEAN, INTEGER, STRING, array, record
from tests.processors.vllm.simulation import BLOCK, NEVER_ALLOWED, Engine, Job, document_job, store

both_schedulers = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
LAYOUTS = {
    "full": {"kinds": ("full",), "blocks": 30},
    "sliding window": {"kinds": ("window",), "blocks": 14},
    "full and sliding window": {"kinds": ("full", "window"), "blocks": 42},
    "full and Mamba": {"kinds": ("full", "mamba"), "blocks": 36},
}
ITEM = record(name=STRING, quantity=INTEGER, price=INTEGER, in_stock=BOOLEAN)
ITEMS = [
    {"name": name, "quantity": count, "price": 6 + count, "in_stock": count > 2}
    for count, name in enumerate(["kettle", "lamp", "chair"], 2)
]
COLOURS = ["red", "green", "blue", "dark green", "light blue"]
DOCUMENTS = {
    "a name and an age": (record(name=STRING, age=INTEGER), {"name": "Ann Lee", "age": 31}),
    "three four-field items": (array(ITEM), ITEMS),
    "five enum values": (array({"enum": COLOURS}), COLOURS),
    "unique items": (array({"enum": COLOURS}, uniqueItems=True, minItems=5), COLOURS),
    "a forced ending": (record(n=INTEGER, kind={"const": "a long one"}), {"n": 5, "kind": ""}),
    "a long string": (record(text=STRING), {"text": "one two three " * 14}),
    "free keys": ({"type": "object"}, {"a": [1, {"b": None}], "c": "d"}),
}


@cache
def _template(document, may_jump):
    schema, value = DOCUMENTS[document]
    return document_job("", [], schema, json.dumps(value), may_jump)


def job_of(document, name="job", prompt=(5, 6, 7), may_jump=True):
    job = _template(document, may_jump)
    reply = job.reply._replace(name=name)
    return replace(job, name=name, prompt=list(prompt), reply=reply, output=[], reported=[])


def alone(job, is_async, **options):
    engine = Engine(is_async, **options)
    engine.add(job)
    engine.run()
    assert job.output == job.wish and job.last.finish_reason.name == "STOP"
    return job


@both_schedulers
@pytest.mark.parametrize("document", DOCUMENTS)
def test_a_jumping_request_takes_no_more_steps_and_reports_those_it_saved(document, is_async):
    jumped, plain = (alone(job_of(document, may_jump=each), is_async) for each in (True, False))
    assert plain.steps == len(plain.wish) + is_async and plain.skipped_steps == 0
    assert jumped.steps == plain.steps - len(jumped.reply.output) - jumped.skipped_steps
    assert jumped.steps < plain.steps or document in ("free keys", "five enum values")


def test_a_list_of_79_tokens_takes_at_most_50_asynchronous_steps():
    job = alone(job_of("three four-field items"), is_async=True)
    assert len(job.wish) == 79 and job.steps <= 50


@both_schedulers
@pytest.mark.parametrize("document", ["a name and an age", "a forced ending"])
def test_a_run_stops_at_the_budget(document, is_async):
    whole = job_of(document)
    for budget in range(len(whole.reply.output) + 1, len(whole.wish)):
        engine = Engine(is_async)
        job = engine.add(replace(whole, max_tokens=budget, output=[]))
        engine.run()
        assert job.output == job.wish[:budget] and job.last.finish_reason.name == "LENGTH"


@both_schedulers
@pytest.mark.parametrize("may_jump", [True, False])
@pytest.mark.parametrize("document", DOCUMENTS)
def test_a_document_that_just_fits_its_budget_is_complete(document, may_jump, is_async):
    job = job_of(document, may_jump=may_jump)
    alone(replace(job, max_tokens=len(job.wish)), is_async)


@both_schedulers
def test_a_cache_hit_may_reach_into_the_opening(is_async):
    engine, prompt = Engine(is_async), [5] * (3 * BLOCK - 1)
    for name in ("first", "second"):
        job = engine.add(job_of("a name and an age", name, prompt))
        while not job.last:
            engine.step()
        stats = job.last.prefill_stats
        engine.run()
        assert job.output == job.wish and stats.num_prompt_tokens == len(prompt)
    assert stats.num_cached_tokens == len(prompt)


@both_schedulers
def test_a_jump_sends_the_workers_only_its_run_however_long_the_prompt(is_async):
    def sent(prompt_length):
        engine = Engine(is_async, chunk=512)
        engine.add(job_of("three four-field items", prompt=[5] * prompt_length))
        engine.run()
        first, *later = engine.runner.steps
        assert first.scheduled_new_reqs and not any(step.scheduled_new_reqs for step in later)
        return [run.tokens for step in later for run in getattr(step, FORCED_RUNS_ATTRIBUTE, ())]

    assert sent(3) == sent(300) and len(sent(3)) > 5


@both_schedulers
@pytest.mark.parametrize("drafts", [0, 3])
def test_each_token_after_the_opening_is_reported_once_with_its_text(is_async, drafts):
    job = job_of("three four-field items")
    job.reply = job.reply._replace(wants_reports=True, wants_mask_effects=True)
    alone(job, is_async, drafts=drafts)
    rest = job.wish[len(job.reply.output) :]
    assert [step.token for step in job.reported] == rest
    text = b"".join(text for step in job.reported for _, text in step.report.pieces)
    assert text == store().vocabulary.join(rest)
    assert job.reported[-1].report.progress.completeness == "over"
    assert sum(not step.took_step for step in job.reported) == job.skipped_steps > 0
    effects = {step.mask_effect[:2] for step in job.reported if step.mask_effect}
    assert effects == {(NEVER_ALLOWED, True)}


def crowd(engine, seed):
    """Requests that share prefixes come at random, and some leave at random."""
    random, jobs, aborted = Random(seed), [], set()
    for number in range(36):
        name, prompt = f"job{number}", [random.randrange(5, 7)] * random.randrange(1, 30)
        if number % 6:
            document = random.choice(list(DOCUMENTS))
            jobs.append(engine.add(job_of(document, name, prompt, number % 5 > 0)))
        else:
            jobs.append(engine.add(Job(name, prompt, list(range(100, 130)), max_tokens=30)))
        for _ in range(random.randrange(8)):
            engine.step()
        leaving = random.choice(jobs)
        if number % 3 == 0 and not leaving.finished_at:
            engine.abort(leaving)
            aborted.add(leaving.name)
    engine.run()
    for job in jobs:
        if job.name in aborted:
            assert job.output == job.wish[: len(job.output)]
        else:
            assert job.finished_at and job.output[: len(job.wish)] == job.wish
    assert aborted and engine.runner.preemptions > 2
    assert engine.held_blocks == 0 and not engine.scheduler._replies


@both_schedulers
@pytest.mark.parametrize("is_cached", [True, False], ids=["prefix cache", "no prefix cache"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_under_pressure_nothing_is_lost_fed_twice_or_leaked(layout, is_cached, is_async):
    engine = Engine(is_async, **LAYOUTS[layout], chunk=10, is_cached=is_cached)
    crowd(engine, seed=layout)
    assert engine.runner.fed_twice == 0


@both_schedulers
@pytest.mark.parametrize("layout", ["full", "full and sliding window"])
def test_drafts_change_no_token(layout, is_async):
    engine = Engine(is_async, **LAYOUTS[layout], chunk=24, drafts=3)
    crowd(engine, seed=layout)
    assert engine.runner.accepted_drafts > 50 < engine.runner.rejected_drafts


@pytest.mark.parametrize("drafts", [0, 3])
def test_runs_that_are_not_jumped_under_load_change_no_token(drafts):
    engine = Engine(True, **LAYOUTS["full"], chunk=24, drafts=drafts, graph_tokens=64)
    engine.scheduler._jump_policy = engine.scheduler._jump_policy._replace(mixed_step_cost=2)
    crowd(engine, seed=drafts)
