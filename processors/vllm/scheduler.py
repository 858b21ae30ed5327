"""Our scheduler: the one that vLLM would use, synchronous or not, with jumps and fair shares."""

import logging
from typing import Any

from vllm.logging_utils import dump_input
from vllm.v1.engine.core import EngineCore

from processors.vllm.fairness import FairShares
from processors.vllm.jump_forward import Jumps
from processors.vllm.loading import load_grammar


def build_scheduler(base: type, log_crashed_batch: bool, **arguments: Any) -> Any:
    """vLLM calls this as its `scheduler_cls`. It is our only way into the engine core's process."""
    EngineCore.load_grammar = load_grammar
    # The dump has each request's sampling parameters, its reply so far and its draft tokens.
    logging.getLogger(dump_input.__name__).disabled = not log_crashed_batch
    return type(f"Strict{base.__name__}", (FairShares, Jumps, base), {})(**arguments)
