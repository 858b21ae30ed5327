"""Puts our logits processor and scheduler into an engine's config, and checks that they fit it."""

from functools import partial
from importlib import metadata
from typing import Any

import vllm
from packaging.requirements import Requirement
from packaging.version import Version
from vllm.config import VllmConfig

from processors.vllm import patches
from processors.vllm.fairness import FairShareScheduler
from processors.vllm.grammar_store import GrammarStore, load_vocabulary
from processors.vllm.jump_forward import JumpForwardScheduler
from processors.vllm.jump_policy import is_recurrent

V1_PROCESSOR = "processors.vllm.logits_processor_v1:MaskLogitsProcessorV1"
V2_PROCESSOR = "processors.vllm.logits_processor_v2:MaskLogitsProcessorV2"
WORKER_EXTENSION = "processors.vllm.patches.WorkerExtension"


def check_version(installed: str = vllm.__version__) -> None:
    """Raises ValueError if vLLM's version is outside the range that the `gpu` extra requires.

    The range is a hard limit, because we build on parts of vLLM that are not public.
    """
    requirements = map(Requirement, metadata.requires("strictserve") or ())
    supported = next(each.specifier for each in requirements if each.name == "vllm")
    if Version(installed).base_version not in supported:
        raise ValueError(f"strictserve needs vLLM {supported}, and {installed} is installed")


def uses_v2_runner(config: VllmConfig) -> bool:
    return getattr(config, "use_v2_model_runner", True)  # Later releases have no V1 runner.


def attach(config: VllmConfig, *, log_crashed_batch: bool = False) -> None:
    """Sets our logits processor, worker extension and scheduler in an engine's config.

    Raises ValueError for an engine in which the masks could not constrain every token.
    """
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
    """Describes the model for an error message, if it does not generate from left to right."""
    model = config.model_config
    if model.is_diffusion:
        return "a diffusion model, which writes many places at once"
    if model.runner_type != "generate":
        return f"a {model.runner_type} model, which samples no tokens"
    return None


def _build_scheduler(base: type, log_crashed_batch: bool, **arguments: Any) -> Any:
    """Patches the engine core, and builds our scheduler on top of the class `base`.

    vLLM calls this as its `scheduler_cls`. No other hook runs our code in the core's process.
    """
    patches.patch_engine_core()
    patches.set_crash_dump_logging(log_crashed_batch)
    grammars = GrammarStore(load_vocabulary(arguments["vllm_config"].model_config))
    return with_our_mixins(base)(grammars=grammars, **arguments)


def with_our_mixins(scheduler: type) -> type:
    """Returns a subclass of one of vLLM's schedulers, with fair shares, jumps and masks."""
    return type(
        f"Strict{scheduler.__name__}", (FairShareScheduler, JumpForwardScheduler, scheduler), {}
    )


def obstacle_to_jumps(config: VllmConfig) -> str | None:
    """Returns the reason why this engine cannot jump forward, or None if it can.

    A jump rewinds a request to its last sampled token, so all its state must be in cache blocks.
    """
    if is_recurrent(config) and (config.speculative_config or config.cache_config.use_replayssm):
        return "under speculation or ReplaySSM, a recurrent state lives partly in the runner"
    if config.kv_transfer_config and config.kv_transfer_config.kv_connector:
        return "a KV connector would not be told of a jump"
    return None
