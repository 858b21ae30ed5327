import asyncio
import json
from typing import Any, NamedTuple

import pytest

from tests.engine import tiny
from tests.engine.asking import SCHEMAS
from tests.engine.tiny import Variant

NGRAM = {"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_max": 2}
NGRAM |= {"prompt_lookup_min": 1}
USUAL = {
    "as on a CPU": Variant(),
    "as on a GPU": Variant(is_v2=True, is_async=True),
    "with drafts": Variant(is_v2=True, is_async=True, engine={"speculative_config": NGRAM}),
}
RECURRENT = {"num_gpu_blocks_override": 10, "max_num_batched_tokens": 32}
OTHERS = {
    "V1, async": Variant(is_async=True),
    "V2, sync": Variant(is_v2=True),
    "sync drafts": Variant(is_v2=True, engine={"speculative_config": NGRAM}),
    "sliding window": Variant(True, True, "Mistral"),
    "Mamba, V1": Variant(False, False, "GraniteMoeHybrid", RECURRENT),
    "Mamba, V2": Variant(True, True, "GraniteMoeHybrid", RECURRENT),
    "tensor parallel": Variant(True, True, "Llama", {"tensor_parallel_size": 2}),
    "pipeline": Variant(True, True, "Mistral", {"pipeline_parallel_size": 2}),
}


class Rig(NamedTuple):
    variant: Variant
    model: Any  # ours, on vLLM
    reference: Any  # the same weights, in transformers
    run: Any


def pytest_generate_tests(metafunc):
    if "rig" in metafunc.fixturenames:
        variants = OTHERS if metafunc.config.getoption("other_engines") else USUAL
        metafunc.parametrize(
            "rig", variants.values(), indirect=True, ids=list(variants), scope="module"
        )


@pytest.fixture(scope="module")
def rig(request, tokenizer, tmp_path_factory):
    from deployments.replica.self_check import start_checked

    variant, folder = request.param, tmp_path_factory.mktemp("model")
    texts = [json.dumps(schema) for schema in SCHEMAS] + [tiny.__doc__]
    reference = tiny.save_model(folder, variant.architecture, tokenizer, texts)
    with asyncio.Runner() as runner, tiny.environment_of(variant):
        settings = tiny.settings_of(folder, variant, grammar_cache_mb=0.1, tool_syntax="lfm2")
        model = runner.run(start_checked(settings))
        yield Rig(variant, model, reference, runner.run)
        model.engine.shutdown()
