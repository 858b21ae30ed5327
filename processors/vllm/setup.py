"""Puts our processor and scheduler into an engine's config, and says what they cannot do there."""

import logging
from functools import partial
from importlib import metadata
from typing import Any

import vllm
from packaging.requirements import Requirement
from packaging.version import Version
from vllm.config import VllmConfig
from vllm.logging_utils import dump_input

from processors.vllm import patches
from processors.vllm.fairness import FairShares
from processors.vllm.grammar_store import GrammarStore, vocabulary_of
from processors.vllm.jump_forward import JumpForward
from processors.vllm.jump_policy import is_recurrent

V1_PROCESSOR = "processors.vllm.logits_processor_v1:JsonLogitsProcessor"
V2_PROCESSOR = "processors.vllm.logits_processor_v2:JsonLogitsProcessor"
WORKER_EXTENSION = "processors.vllm.patches.WorkerExtension"


def check_version(installed: str = vllm.__version__) -> None:
    """We build on parts of vLLM that are not public, so the `gpu` extra's range is a hard limit."""
    requirements = map(Requirement, metadata.requires("strictserve") or ())
    supported = next(each.specifier for each in requirements if each.name == "vllm")
    if Version(installed).base_version not in supported:
        raise ValueError(f"strictserve needs vLLM {supported}, and {installed} is installed")


def uses_v2_runner(config: VllmConfig) -> bool:
    return getattr(config, "use_v2_model_runner", True)  # later releases have no other


def attach(config: VllmConfig, *, log_crashed_batch: bool = False) -> None:
    """Raises ValueError for an engine whose tokens the masks could not hold."""
    is_v2 = uses_v2_runner(config)
    if kind := _unservable_kind(config):
        raise ValueError(
            f"{config.model_config.model} is {kind}. strictserve's masks need a model that "
            "generates text from left to right"
        )
    if speculation := config.speculative_config:
        if not is_v2:
            raise ValueError(
                f"speculative decoding by {speculation.method!r} needs vLLM's V2 model runner, and "
                "vLLM chose V1, as it does on a CPU and for some methods"
            )
        if speculation.rejection_sample_method == "synthetic":
            raise ValueError("synthetic rejection sampling would accept drafts that are masked")
    config.model_config.logits_processors = [V2_PROCESSOR if is_v2 else V1_PROCESSOR]
    config.parallel_config.worker_extension_cls = WORKER_EXTENSION
    base = config.scheduler_config.get_scheduler_cls()
    config.scheduler_config.scheduler_cls = partial(_build_scheduler, base, log_crashed_batch)


def _unservable_kind(config: VllmConfig) -> str | None:
    model = config.model_config
    if model.is_diffusion:
        return "a diffusion model, which writes many places at once"
    if model.runner_type != "generate":
        return f"a {model.runner_type} model, which samples no tokens"
    return None


def _build_scheduler(base: type, log_crashed_batch: bool, **arguments: Any) -> Any:
    """vLLM calls this as its `scheduler_cls`. It is our only way into the engine core's process."""
    patches.patch_engine_core()
    # The dump has each request's sampling parameters, its forced tokens and its draft tokens.
    logging.getLogger(dump_input.__name__).disabled = not log_crashed_batch
    grammars = GrammarStore(vocabulary_of(arguments["vllm_config"].model_config))
    return with_our_mixins(base)(grammars=grammars, **arguments)


def with_our_mixins(scheduler: type) -> type:
    return type(f"Strict{scheduler.__name__}", (FairShares, JumpForward, scheduler), {})


def obstacle_to_jumps(config: VllmConfig) -> str | None:
    """A jump goes back to the last sampled token, so all state must be in the cache's blocks."""
    if is_recurrent(config) and (config.speculative_config or config.cache_config.use_replayssm):
        return "under speculation or ReplaySSM, a recurrent state lives partly in the runner"
    if config.kv_transfer_config and config.kv_transfer_config.kv_connector:
        return "a KV connector would not be told of a jump"
    return None
