"""LoRA on a real engine, judged by transformers with the adapter merged into the weights."""

import asyncio
import json
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from deployments.protocol.errors import ApiError
from deployments.protocol.events import Transcript
from deployments.replica.engine.adapters import Adapters
from deployments.replica.self_check import start_checked
from tests.engine import tiny
from tests.engine.asking import SCHEMAS, complete, greedy_reference, request_for, together
from tests.engine.conftest import USUAL, Rig

RANK = 8
TARGETS = ["q_proj", "v_proj", "down_proj"]


def save_adapter(folder, base, seed, rank=RANK):
    """In PEFT's format. Returns the model with the adapter merged in."""
    torch.manual_seed(seed)
    merged, tensors = deepcopy(base), {}
    for name, layer in merged.named_modules():
        if name.rpartition(".")[2] in TARGETS:
            down, up = torch.randn(rank, layer.in_features), torch.randn(layer.out_features, rank)
            tensors[f"base_model.model.{name}.lora_A.weight"] = down * 0.3
            tensors[f"base_model.model.{name}.lora_B.weight"] = up * 0.3
            layer.weight.data += (up * 0.3) @ (down * 0.3)
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": TARGETS}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return merged


@pytest.fixture(scope="module", params=["as on a CPU", "as on a GPU"])
def served(request, tokenizer, tmp_path_factory):
    """Its `reference` has a model for each adapter's name, and the base for None."""
    variant, folder = USUAL[request.param], tmp_path_factory.mktemp("model")
    variant = variant._replace(engine={"scheduling_policy": "priority"})
    base = tiny.save_model(folder, "Llama", tokenizer, list(map(json.dumps, SCHEMAS)))
    adapters = {name: tmp_path_factory.mktemp("adapters") / name for name in ("one", "two")}
    references = {None: base} | {
        name: save_adapter(path, base, seed) for seed, (name, path) in enumerate(adapters.items())
    }
    with asyncio.Runner() as runner, tiny.environment_of(variant):
        paths = {name: str(path) for name, path in adapters.items()}
        model = runner.run(start_checked(tiny.settings_of(folder, variant, adapters=paths)))
        yield Rig(variant, model, references, runner.run)
        model.engine.shutdown()


def test_a_batch_mixes_adapters_and_the_base_with_masks_jumps_and_one_grammar(served):
    schema, names = SCHEMAS[0], list(served.reference)
    first = request_for(schema, list(range(100, 140)), 26, temperature=0)
    together(served, first)  # it loads the grammar, and caches the base's prefix
    requests = [first._replace(adapter=name, inline_grammars=()) for name in names]
    choices = together(served, *requests)
    for name, request, choice in zip(names, requests, choices, strict=True):
        judge = served._replace(reference=served.reference[name])
        assert (choice.text, choice.finish.tokens) == greedy_reference(judge, schema, request)
        assert choice.finish.forced_tokens and bool(choice.finish.cached_tokens) == (name is None)
    assert len({choice.text for choice in choices}) == len(names)


def test_an_adapter_that_cannot_be_loaded_is_named_and_leaves_the_engine_running(served, tmp_path):
    save_adapter(tmp_path / "wide", served.reference[None], 0, rank=32)
    settings = served.model.settings
    more = settings.model_copy(
        update={"adapters": settings.adapters | {"wide": f"{tmp_path}/wide"}}
    )
    with pytest.raises(ValueError, match=r"'wide' cannot be loaded.*max_lora_rank"):
        served.run(Adapters(more).load(served.model.engine.llm))
    request = request_for(None, [7], 2, ignore_eos=True)
    with pytest.raises(ApiError, match="yet to load"):
        together(served, request._replace(adapter="wide"))
    assert together(served, request._replace(adapter="one"))[0].finish.tokens == 2


def test_an_urgent_request_overtakes_those_that_wait(served):
    finished = []

    async def ask(name, **fields):
        request = request_for(None, [7], 12, ignore_eos=True)
        await complete(
            served.model, request._replace(generation=replace(request.generation, **fields))
        )
        finished.append(name)

    async def race():
        await asyncio.gather(*(ask(at, priority=5) for at in range(12)), ask("urgent", priority=-1))

    served.run(race())
    assert finished.index("urgent") < 8  # four run at a time


def test_each_choice_echoes_its_own_prompt(served):
    request = request_for(None, "one", 1, n=2, logit_bias={2: 100})  # it ends at once
    tokens = served.model.engine.vocabulary.encode("other")
    generation = replace(request.generation, prompts=["one", tokens], echo=True)

    async def texts():
        transcript = Transcript(4)
        async for events in served.model.generate(request._replace(generation=generation)):
            for event in events:
                transcript.add(event)
        return [choice.text for choice in transcript.choices]

    assert served.run(texts()) == ["one", "one", "other", "other"]
