"""Puts our processor and scheduler into an engine's config, and says what they cannot do there."""

from functools import partial
from importlib import metadata

import vllm
from packaging.requirements import Requirement
from packaging.version import Version
from vllm.config import VllmConfig

from processors.vllm.scheduler import build_scheduler

V1_PROCESSOR = "processors.vllm.v1:JsonLogitsProcessor"
V2_PROCESSOR = "processors.vllm.v2:JsonLogitsProcessor"
WORKER_EXTENSION = "processors.vllm.loading.WorkerExtension"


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
    config.scheduler_config.scheduler_cls = partial(build_scheduler, base, log_crashed_batch)


def obstacle_to_jumps(config: VllmConfig) -> str | None:
    """A jump hands the runner a request anew, so all of its state must be in its cache blocks."""
    model, cache = config.model_config, config.cache_config
    is_recurrent = model.is_hybrid or model.is_attention_free or model.has_inner_state
    if is_recurrent and (config.speculative_config or cache.use_replayssm):
        return "under speculation or ReplaySSM, a recurrent state lives partly in the runner"
    if config.kv_transfer_config and config.kv_transfer_config.kv_connector:
        return "a KV connector would not be told of a jump"
    return None
