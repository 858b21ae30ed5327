"""A real engine, cramped so that it chunks prefills, reuses slots and preempts.

Its weights are meaningless, its logits are wider than its tokenizer, and it has two end tokens.
The last test runs the others again under the V2 runner.
"""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest
from transformers import LlamaConfig

from benchmarks.servers import DUMMY_ENGINE, ONE_LAYER, QUICK_START, ROOT, cpu_model
from deployments.config import ModelSettings
from deployments.ingress.sandbox.jobs import compile_spec
from deployments.protocol.events import Resend, Transcript
from deployments.protocol.requests import (
    CallForm,
    Format,
    Generation,
    GrammarSpec,
    ReplicaRequest,
    Sampling,
)
from tests.driving import BOOLEAN, INTEGER, STRING, array, is_valid, record

IS_V2 = os.environ.get("VLLM_USE_V2_MODEL_RUNNER") == "1"
WIDTH, BLOCK = 448, 32
CRAMPED = DUMMY_ENGINE | {
    "max_model_len": 4 * BLOCK,
    "block_size": BLOCK,
    "num_gpu_blocks_override": 7,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 24,
}
SCHEMAS = [
    record(a=STRING | {"maxLength": 12}, ok=BOOLEAN),
    record(b=array({"enum": ["one", "other"]}, uniqueItems=True, minItems=2), n=INTEGER),
    {"type": "object"},
]


@pytest.fixture(scope="module")
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def model(runner, tokenizer, tmp_path_factory):
    """With a tiny vocabulary, or Triton's interpreter would take seconds a step."""
    folder = tmp_path_factory.mktemp("model")
    texts = [json.dumps(schema) for schema in SCHEMAS] + [__doc__]
    tokenizer.train_new_from_iterator(texts, WIDTH - 64).save_pretrained(folder)
    LlamaConfig(vocab_size=WIDTH, architectures=["LlamaForCausalLM"], **ONE_LAYER).save_pretrained(
        folder
    )
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 0]}')
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (
            QUICK_START | {"TORCH_COMPILE_DISABLE": "1", "VLLM_CPU_KVCACHE_SPACE": "1"}
        ).items():
            patch.setenv(name, value)
        from deployments.replica.model import Model

        async def start():
            return Model(
                ModelSettings(**cpu_model("m", CRAMPED, model=str(folder), grammar_cache_mb=0.1))
            )

        model = runner.run(start())
    yield model
    model.engine.llm.shutdown()


def work(schema, prompt, budget, on_length="close", n=1, **sampling):
    generation = Generation([prompt], Sampling(**sampling), n, budget, True, "prompt", "max_tokens")
    if schema is None:
        return ReplicaRequest(generation, on_length, False, None, None, CallForm())
    text = json.dumps(schema)
    format = (
        Format("object", "", "") if schema == {"type": "object"} else Format("schema", text, "")
    )
    return ReplicaRequest(
        generation,
        on_length,
        False,
        text,
        None,
        CallForm(),
        (compile_spec(text, GrammarSpec(format, "spaced", False)),),
    )


async def complete(model, work):
    transcript = Transcript(work.generation.n)
    async for events in model.generate(work):
        for event in events:
            transcript.add(event)
    return transcript.choices


def together(runner, model, works):
    async def run():
        return await asyncio.gather(*(complete(model, each) for each in works))

    return [choice for choices in runner.run(run()) for choice in choices]


def preemptions():
    from prometheus_client import REGISTRY

    return REGISTRY.get_sample_value(
        "vllm:num_preemptions_total", {"model_name": "m", "engine": "0"}
    )


def test_the_engine_is_as_described(model):
    assert model.engine.llm.vllm_config.use_v2_model_runner == IS_V2
    assert (model.engine.vocabulary.size, model.engine.vocabulary.end_tokens) == (WIDTH, (2, 0))


@pytest.mark.parametrize("penalty", [0, 0.1], ids=["with jumps", "plainly"])
def test_mixed_rows_stay_valid_through_preemption(runner, model, penalty):
    before = preemptions()
    schemas = [SCHEMAS[0], None, SCHEMAS[1], None, SCHEMAS[2], SCHEMAS[1]]
    works = [
        work(
            schema,
            [100 + index] * 57,
            26,
            seed=index,
            frequency_penalty=penalty,
            ignore_eos=not schema,
        )
        for index, schema in enumerate(schemas)
    ]
    for schema, choice in zip(schemas, together(runner, model, works), strict=True):
        if schema:
            assert choice.finish.reason == "stop" and choice.finish.tokens <= 26
            assert is_valid(schema, choice.text)
            assert bool(choice.finish.forced_tokens) == (not penalty and schema != SCHEMAS[2])
        else:
            assert (choice.finish.reason, choice.finish.tokens) == ("length", 26)
    assert preemptions() > before


def test_requests_that_pause_cannot_fill_the_cache(runner, model):
    schema = record(**{f"key_{letter}": BOOLEAN for letter in "abcd"})
    works = [work(schema, [200 + index] * 40, 60, "error", seed=index) for index in range(3)]
    assert all(is_valid(schema, choice.text) for choice in together(runner, model, works))


def test_no_bias_lifts_a_mask(runner, model):
    biases = {0: 100, 1: 100, 2: 100}
    greedy = {"temperature": 0} if IS_V2 else {"top_k": 1}  # the interpreter cannot run top-k
    (choice,) = together(runner, model, [work(SCHEMAS[0], [7], 24, logit_bias=biases, **greedy)])
    assert is_valid(SCHEMAS[0], choice.text)


def test_seeds_repeat_and_choices_differ(runner, model):
    seeded = work(SCHEMAS[0], [7], 24, n=2, seed=5)
    first, again = ([choice.text for choice in together(runner, model, [seeded])] for _ in range(2))
    assert first == again and first[0] != first[1]


def test_greedy_output_is_the_same_with_and_without_jumps(runner, model):
    schema = record(a=BOOLEAN, shade={"enum": ["crimson red", "emerald green"]}, b=BOOLEAN)
    jumped, plain = together(
        runner,
        model,
        [work(schema, [7], 70, "error", temperature=0, logprobs=each) for each in (None, 0)],
    )
    assert (jumped.text, jumped.finish.tokens) == (plain.text, plain.finish.tokens)
    assert jumped.finish.forced_tokens > 0 == plain.finish.forced_tokens


def test_an_evicted_grammar_is_asked_for_again(runner, model):
    works = [work(record(n={"const": number}), [7], 20) for number in range(5)]
    for each in works:
        together(runner, model, [each])

    async def first_event(each):
        async with aclosing(model.generate(each._replace(enclosed=()))) as batches:
            return (await anext(batches))[0]

    assert isinstance(runner.run(first_event(works[0])), Resend)
    assert not isinstance(runner.run(first_event(works[-1])), Resend)


def test_a_row_whose_grammar_is_gone_ends_alone(runner, model):
    doomed = work(record(lost=STRING), [7], 20)
    together(runner, model, [doomed])
    runner.run(
        model.engine.ask_workers(
            "load_grammar", "other", doomed.enclosed[0].grammar, [doomed.document_key]
        )
    )
    ended, healthy = together(runner, model, [doomed, work(SCHEMAS[0], [8], 24)])
    assert ended.text in ('{"lost":', '{"lost": "') and is_valid(SCHEMAS[0], healthy.text)


def test_leaving_aborts_the_request(runner, model):
    async def leave():
        async with aclosing(
            model.generate(work(record(text=STRING | {"minLength": 400}), [7], 100, "error"))
        ) as batches:
            for _ in range(2):
                await anext(batches)
            assert model.engine.llm.get_num_unfinished_requests() == 1
        await asyncio.sleep(0.1)
        assert model.engine.llm.get_num_unfinished_requests() == 0

    runner.run(leave())


@pytest.mark.skipif(IS_V2, reason="this is that run")
def test_all_of_it_under_the_v2_runner():
    here = Path(__file__)
    env = {
        "VLLM_USE_V2_MODEL_RUNNER": "1",
        "TRITON_INTERPRET": "1",
        "PYTHONPATH": str(here.with_name("triton_on_cpu")),
    }
    command = [sys.executable, "-m", "pytest", "--tb=short", "--durations=5", str(here)]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:]
