"""Real engines around tiny models, whose random weights are large enough for context to matter."""

import json
from contextlib import contextmanager
from typing import NamedTuple

import pytest
import torch
import transformers
from vllm import AsyncEngineArgs

from benchmarks.asynchronous import make_asynchronous
from benchmarks.servers import CPU_ENGINE, QUICK_START, ROOT, cpu_model
from deployments.config import ModelSettings

WIDTH, BLOCK = 448, 32
END_TOKENS = [2, 0]
CRAMPED = CPU_ENGINE | {  # so that it chunks prefills, reuses slots and preempts
    "max_model_len": 4 * BLOCK,
    "block_size": BLOCK,
    "num_gpu_blocks_override": 7,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 24,
}
ATTENTION = {
    "vocab_size": WIDTH,
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.3,
    "eos_token_id": END_TOKENS,
    "tie_word_embeddings": False,
}
TWO_LAYERS = ATTENTION | {"num_hidden_layers": 2}
ARCHITECTURES = {
    "Llama": ATTENTION,
    "Mistral": TWO_LAYERS | {"sliding_window": 40},
    "GraniteMoeHybrid": TWO_LAYERS
    | {
        "layer_types": ["mamba", "attention"],
        "num_local_experts": 0,
        "shared_intermediate_size": 64,
    }
    | {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_chunk_size": 32},
}


class Variant(NamedTuple):
    is_v2: bool = False
    is_async: bool = False
    architecture: str = "Llama"
    engine: dict = {}  # noqa: RUF012


def save_model(folder, architecture, tokenizer, texts):
    """With a tiny vocabulary, or Triton's interpreter would take seconds a step.

    Its logits are wider than its tokenizer, and it has two end tokens. Returns it, for reference.
    """
    tokenizer.train_new_from_iterator(texts, WIDTH - 64).save_pretrained(folder)
    torch.manual_seed(0)
    config = getattr(transformers, f"{architecture}Config")(**ARCHITECTURES[architecture])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": END_TOKENS}))
    return model


def settings_of(folder, variant, **more):
    return ModelSettings(**cpu_model("m", CRAMPED | variant.engine, model=str(folder), **more))


@contextmanager
def environment_of(variant):
    """A CPU gets a GPU's runner through Triton's interpreter, and its scheduler by insisting."""
    env = QUICK_START | {"TORCH_COMPILE_DISABLE": "1", "VLLM_CPU_KVCACHE_SPACE": "1"}
    env |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind"}  # or each rank would need a NUMA node
    create = AsyncEngineArgs.create_engine_config
    with pytest.MonkeyPatch.context() as patch:
        if variant.is_v2:
            env |= {"VLLM_USE_V2_MODEL_RUNNER": "1", "TRITON_INTERPRET": "1"}
            env |= {"PYTHONPATH": str(ROOT / "tests/engine/triton_on_cpu")}
            patch.setattr("vllm.config.vllm.HAS_TRITON", True)  # as the engine's process will find
        if variant.is_async:
            patch.setattr(
                AsyncEngineArgs,
                "create_engine_config",
                lambda args: make_asynchronous(create(args)),
            )
        for name, value in env.items():
            patch.setenv(name, value)
        yield
