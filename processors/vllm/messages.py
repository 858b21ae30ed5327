"""The fields that we add to the messages between vLLM's processes.

| from | to | what | in |
|---|---|---|---|
| scheduler | workers | forced runs | an attribute of `SchedulerOutput` |
| scheduler | workers | `StepMasks` | the place of vLLM's `GrammarOutput` |
| workers | scheduler | what the masks removed | `MeasuredOutput` |
| scheduler | replica | a `ReplyUpdate` for each reply | `OutputsWithUpdates` |
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from vllm.config import VllmConfig
from vllm.v1.engine import EngineCoreOutputs
from vllm.v1.outputs import ModelRunnerOutput

from processors.masking.device import Measurements
from processors.masking.step_masks import BatchShape
from processors.reply.tokens import ReplyUpdate

FORCED_RUNS = "strictserve_forced_runs"  # the attribute, which holds a list of `ForcedRun`


class ForcedRun(NamedTuple):
    """It replaces a request's tokens from `start` on. Places count the prompt too."""

    request_id: str
    start: int
    tokens: list[int]


@dataclass
class MeasuredOutput(ModelRunnerOutput):
    measurements: Measurements = field(default_factory=dict)


class OutputsWithUpdates(EngineCoreOutputs):
    reply_updates: dict[str, ReplyUpdate] = msgspec.field(default_factory=dict)  # by reply name


def batch_shape(config: VllmConfig) -> BatchShape:
    return BatchShape(
        config.scheduler_config.max_num_seqs,
        1 + config.num_speculative_tokens,
        config.model_config.get_vocab_size(),
    )
