"""Which of the possible jumps a step takes, so that they do not cost it its CUDA graph for nothing.

A step in which every row feeds one token replays a full graph. One jump makes the step mixed, and
then attention runs outside the graph. A step with more tokens than the largest captured graph runs
with none. A jump saves steps for its own row alone, while the whole batch pays for a slower step.

Take 128 rows, of which three could each save four steps. Twelve saved is a tenth of a step of the
batch, which is less than the full graph is worth. So they go on with one forced token a step. Once
more rows have runs, or a new prompt makes a step mixed anyway, they all jump together.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from vllm.config import VllmConfig

T = TypeVar("T")

# What a step loses, as a share of its time. These are estimates, which no GPU has checked.
MIXED_STEP_COST = 0.2
PREFILL_KERNELS_COST = 0.5  # where recurrent or MLA layers run other kernels for a jump
NO_GRAPH_COST = 1.0

CAPTURED_TOKENS_PER_REQUEST = 8
MAX_CAPTURED_TOKENS = 1024  # vLLM's own largest default
CAPTURE_STRIDE = 64


class Candidate(NamedTuple):
    saved_steps: int
    extra_tokens: int  # that the step would feed


class JumpPolicy(NamedTuple):
    max_graph_tokens: int  # 0 if the engine has no CUDA graphs
    tokens_per_row: int  # in a step without jumps
    mixed_step_cost: float

    @classmethod
    def of(cls, config: VllmConfig) -> "JumpPolicy":
        runs_prefill_kernels = is_recurrent(config) or config.model_config.use_mla
        return cls(
            max(config.compilation_config.cudagraph_capture_sizes or [0]),
            1 + config.num_speculative_tokens,
            PREFILL_KERNELS_COST if runs_prefill_kernels else MIXED_STEP_COST,
        )

    def choose(self, candidates: Mapping[T, Candidate], rows: int, has_prefill: bool) -> list[T]:
        room = self.max_graph_tokens - rows * self.tokens_per_row
        if room < 0:  # the step has no graph to lose
            return list(candidates)
        fitting, saved, forgone = [], 0, 0
        for key, candidate in sorted(candidates.items(), key=lambda each: each[1], reverse=True):
            if candidate.extra_tokens <= room:
                fitting.append(key)
                room -= candidate.extra_tokens
                saved += candidate.saved_steps
            else:
                forgone += candidate.saved_steps
        if forgone >= NO_GRAPH_COST * rows:
            return list(candidates)
        return fitting if has_prefill or saved >= self.mixed_step_cost * rows else []


def is_recurrent(config: VllmConfig) -> bool:
    model = config.model_config
    return model.is_hybrid or model.is_attention_free or model.has_inner_state


def capture_room_for_jumps(config: VllmConfig) -> None:
    """vLLM captures graphs for up to two tokens a request. This adds a few larger ones."""
    compilation, limits = config.compilation_config, config.scheduler_config
    if sizes := compilation.cudagraph_capture_sizes:
        wanted = min(CAPTURED_TOKENS_PER_REQUEST * limits.max_num_seqs, MAX_CAPTURED_TOKENS)
        largest = min(wanted, limits.max_num_batched_tokens)
        sizes += [size for size in range(0, largest + 1, CAPTURE_STRIDE) if size > sizes[-1]]
        compilation.max_cudagraph_capture_size = sizes[-1]
