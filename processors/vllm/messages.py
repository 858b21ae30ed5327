"""The fields that we add to the messages between vLLM's processes.

| from | to | what | carried in |
|---|---|---|---|
| scheduler | workers | forced runs | an attribute of `SchedulerOutput` |
| scheduler | workers | `StepMasks` | the argument that would hold vLLM's `GrammarOutput` |
| workers | scheduler | what the masks removed | `RunnerOutputWithMeasurements` |
| scheduler | replica | a `ReplyUpdate` for each reply | `CoreOutputsWithUpdates` |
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

# The name of our attribute of `SchedulerOutput`, which holds a list of `ForcedRun`.
FORCED_RUNS_ATTRIBUTE = "strictserve_forced_runs"


class ForcedRun(NamedTuple):
    """Tokens that replace a request's own from index `start` on. The index counts the prompt."""

    request_id: str
    start: int
    tokens: list[int]


@dataclass
class RunnerOutputWithMeasurements(ModelRunnerOutput):
    """A model runner's output, with the measurements of what the masks removed."""

    measurements: Measurements = field(default_factory=dict)


class CoreOutputsWithUpdates(EngineCoreOutputs):
    """The engine core's outputs for a step, with the scheduler's updates for the replica."""

    reply_updates: dict[str, ReplyUpdate] = msgspec.field(default_factory=dict)  # by reply name


def batch_shape(config: VllmConfig) -> BatchShape:
    """Returns the sizes that the scheduler and the workers must agree on to exchange mask ids."""
    return BatchShape(
        config.scheduler_config.max_num_seqs,
        1 + config.num_speculative_tokens,
        config.model_config.get_vocab_size(),
    )
