"""The work that one request causes in a replica and its scheduler is bounded, and done once."""

import asyncio
import json
import logging
import pickle
import subprocess
import sys
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from benchmarks.neighbours import AMBIGUOUS
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.errors import ApiError
from deployments.protocol.requests import Chat, Format, GrammarSpec, ReplicaRequest, Tool
from deployments.protocol.tenant import ANONYMOUS
from deployments.replica import model as model_module
from deployments.replica.decoding import LONG_STARTS_AT_ONCE
from deployments.replica.deployment import Replica
from processors.backends import metering
from processors.backends.llguidance_backend import LlguidanceBackend
from processors.budget.truncation_repair import TruncationRepair
from processors.notation import lowering
from processors.reply.params import ReplyParams
from processors.reply.request_state import RequestGrammarState
from processors.reply.structure import document_structure
from processors.vllm.grammar_store import GrammarStore
from tests.deployments.replica.in_process import (
    complete,
    parts,
    request_for,
)
from tests.deployments.replica.rendering import generation_of, say, tool
from tests.driving import BOOLEAN, STRING, array, is_valid, record
from tests.processors.vllm import simulation


def counting(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or method(*given))
    return calls


def test_a_budget_too_small_to_close_is_refused_before_generating(model_with, run, monkeypatch):
    model, plans = model_with(), counting(monkeypatch, TruncationRepair, "follow")
    schema = array(STRING, uniqueItems=True, minItems=400)
    with pytest.raises(ApiError, match="the budget is 200 tokens, but the shortest valid reply"):
        run(complete(model, request_for(schema, budget=200, on_length="close")))
    assert not model.engine.replies and not plans


@pytest.mark.parametrize("on_length", ["error", "close"])
def test_more_choices_add_no_work_on_a_forced_opening(model_with, run, monkeypatch, on_length):
    schema = record(text={"const": "some words " * 300}, ok=BOOLEAN)
    consumed = counting(monkeypatch, LlguidanceBackend, "status")
    planned = counting(monkeypatch, TruncationRepair, "follow")
    work = []
    for n in (1, 16):
        request = request_for(schema, budget=1000, n=n, on_length=on_length)
        choices = run(complete(model_with(), request))
        assert all(is_valid(schema, choice.text) for choice in choices)
        work.append(len(consumed) + len(planned))
        consumed.clear(), planned.clear()
    assert work[1] - work[0] < 16 * 20 < choices[0].finish.tokens


def test_a_long_forced_opening_stays_in_the_table(model_with, run, monkeypatch):
    model, request = model_with(), request_for({"const": "zq xj " * 900}, budget=4000)
    (choice,) = run(complete(model, request))
    consumed = counting(monkeypatch, LlguidanceBackend, "consume")
    assert run(complete(model, request))[0].text == choice.text
    assert choice.finish.tokens > 3000 and not consumed


def test_choices_with_a_long_opening_reach_the_engine_a_few_at_a_time(model_with, run):
    model, schema = model_with(), record(text={"const": "some words " * 300}, ok=BOOLEAN)
    sample, waiting, stepping = model.engine.llm.generate, [], asyncio.Event()

    async def held(*arguments, **options):
        waiting.append(arguments)
        await stepping.wait()
        async for output in sample(*arguments, **options):
            yield output

    async def count_waiting():
        task = asyncio.create_task(complete(model, request_for(schema, budget=1000, n=20)))
        while not waiting:
            await asyncio.sleep(0)
        for _ in range(100):
            await asyncio.sleep(0)
        before_first_step = len(waiting)
        stepping.set()
        return before_first_step, len(await task)

    model.engine.llm.generate = held
    assert run(count_waiting()) == (LONG_STARTS_AT_ONCE, 20)


def test_the_loop_serves_others_between_two_choices(model_with, run, monkeypatch):
    started, seen = counting(monkeypatch, model_module, "output_processor_for"), set()

    async def watch():
        task = asyncio.create_task(complete(model_with(), request_for({"const": 1}, n=16)))
        while not task.done():
            seen.add(len(started))
            await asyncio.sleep(0)

    run(watch())
    assert seen >= set(range(16))


def test_bans_are_sent_and_built_once_for_all_choices(model_with, run):
    model = model_with()
    words = (*(f"word number {at}" for at in range(1000)), "a b")
    a, b = (model.engine.vocabulary.encode(text)[0] for text in ("a", " b"))
    choices = run(complete(model, request_for(n=8, bad_words=words, allowed_token_ids=(a, b))))
    text = "|".join(choice.text for choice in choices)
    assert set(text) == set("a b|") and "a b" not in text
    assert len(model.engine.loads) == 1 and len(model.engine.replies) == 8
    assert all(len(pickle.dumps(reply)) < 1000 for reply in model.engine.replies)


def test_an_ambiguous_grammar_ends_all_choices_and_names_the_limit(model_with, run):
    model, request = model_with(), request_for(Format("gbnf", AMBIGUOUS, ""), budget=100, n=2)
    with pytest.raises(ApiError, match="limit of 100,000 parser items") as caught:
        run(complete(model, request))
    run(asyncio.sleep(0))
    assert caught.value.code == "schema_too_complex" and not model.engine._updates


def test_the_schedulers_choices_share_one_limit_on_parser_time(monkeypatch):
    clock = count(step=0.125)  # Each call of the parser seems to take so many seconds.
    monkeypatch.setattr(metering, "thread_time", lambda: next(clock))
    spec = GrammarSpec(Format("gbnf", 'root ::= "a" | "(" root+ ")"', ""), "spaced", False)
    assert simulation.store().load("own", compile_spec("own", spec).grammar).result(60)
    engine, wish = simulation.Engine(is_async=False), simulation.store().vocabulary.encode("(") * 50
    replies = [
        ReplyParams(f"job{at}", document_structure("own"), request="heavy", choices=4)
        for at in range(4)
    ]
    states = []
    for reply in replies:
        engine.add(simulation.Job(reply.name, [5, 6], wish, reply))
        states.append(engine.scheduler._replies[reply.name].state)
    engine.run()
    assert all("after a burst of 1 s" in state.exceeded_limit for state in states)
    assert next(clock) < 3


def test_a_choice_that_meets_the_item_limit_spares_its_siblings_the_work(monkeypatch):
    _, vocabulary = parts()
    grammar = request_for(Format("gbnf", AMBIGUOUS, "")).inline_grammars[0].grammar
    store, meter, random = GrammarStore(vocabulary), metering.BackendMeter(2), Random(0)
    assert store.load("own", grammar).result(60)
    monkeypatch.setattr(metering, "thread_time", lambda: 0)
    reply = ReplyParams("", document_structure("own"))
    first, second = (RequestGrammarState(reply, store.lookup, vocabulary, meter) for _ in "12")
    while not first.is_over:
        (mask,) = first.masks(len(first.tokens))
        allowed = [token for token in range(vocabulary.size) if mask.allows(token)]
        first.follow(len(first.tokens), [random.choice(allowed)])
    consumed = counting(monkeypatch, LlguidanceBackend, "consume")
    second.follow(0, vocabulary.encode("other"))
    assert "parser items" in second.exceeded_limit and not consumed


VERBATIM = STRING | {"x-verbatim": True}


def test_verbatim_rules_times_text_have_a_limit(model_with, run):
    schema = record(**{f"f{at}": VERBATIM | {"maxLength": 5 + at} for at in range(100)})
    with pytest.raises(ApiError, match=r"times 100 .* exceed the limit of 10,000,000"):
        run(complete(model_with(), request_for(schema, "word " * 100_000)))


def test_binding_is_held_to_the_sandboxs_limit_and_harms_no_other(model_with, run):
    model, rule = model_with(grammar_cpu_s=0.3), VERBATIM | {"pattern": "^[a-z ]+$"}
    heavy = request_for(record(**{f"f{at}": rule | {"maxLength": 5 + at} for at in range(20)}))
    generation = generation_of("word " * 90_000, 8, truncate_prompt_tokens=10)
    with pytest.raises(ApiError, match=r"against the prompt: it needs more than 0\.3 s"):
        run(complete(model, heavy._replace(generation=generation)))
    small = request_for(VERBATIM, "Oslo", budget=20)
    small = small._replace(
        document_key="small", inline_grammars=(small.inline_grammars[0]._replace(key="small"),)
    )
    assert json.loads(run(complete(model, small))[0].text) in "Oslo"


def calling(parameters):
    spec = GrammarSpec((Tool("find", json.dumps(parameters), "", True),), "spaced", False)
    chat = Chat([say("user", "Oslo")], [tool()], "required")
    enclosed = (compile_spec("key", spec),)
    return ReplicaRequest(generation_of(chat, 60), "close", False, None, "key", enclosed)


TREE = record(name=VERBATIM | {"pattern": "^O"}, children=array({"$ref": "#"}))


def test_tools_are_lowered_only_in_the_sandbox(model_with, run, monkeypatch):
    monkeypatch.delattr(lowering, "lower")
    (choice,) = run(complete(model_with(tool_syntax="lfm2"), calling(TREE)))
    assert is_valid(TREE, choice.calls[0].arguments)


def test_a_load_is_cancelled_when_its_last_request_leaves(model_with, run):
    model, request = model_with(tool_syntax="lfm2"), calling(TREE)

    async def leave():
        task = asyncio.create_task(complete(model, request))
        await asyncio.sleep(0)
        load = model._grammars._entries.get("key")
        task.cancel()
        await asyncio.wait([task, load])
        return load.cancelled()

    assert run(leave()) and not model.engine.loads
    assert model._grammars.lacks(request._replace(inline_grammars=()))


@pytest.mark.parametrize("method", ["generate", "detokenize"])
def test_a_fault_is_a_500_that_is_logged_without_its_message(method, run, caplog, monkeypatch):
    secret = "a client's text"

    async def detokenize(ids):
        raise KeyError(secret)

    async def generate(request):
        yield await detokenize([])

    replica = SimpleNamespace(_model=SimpleNamespace(generate=generate, detokenize=detokenize))
    arguments = (request_for(),) if method == "generate" else ([1], ANONYMOUS)

    async def ask():
        return [batch async for batch in getattr(Replica, method)(replica, *arguments)]

    monkeypatch.setattr(logging.getLogger("ray.serve"), "propagate", True)
    ((error,),) = run(ask())
    assert error.status == 500 and "KeyError" in caplog.text and "in detokenize" in caplog.text
    assert secret not in caplog.text + error.message


def test_a_stuck_loop_ends_its_process_and_a_running_one_does_not():
    code = """if True:
        import asyncio, re
        from deployments.replica.watchdog import watch_loop

        async def stick():
            watch_loop(1)
            await asyncio.sleep(1.5)
            print("alive", flush=True)
            re.match("(a+)+b", "a" * 60)  # This holds the interpreter's lock.

        asyncio.run(stick())
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "alive\n") and "in stick" in done.stderr
