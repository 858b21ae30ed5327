"""Chooses the jumps that a step takes, so that it does not lose its CUDA graph for a small gain.

A step in which every row feeds one token replays a full graph. One jump makes the step mixed, and
then attention runs outside the graph. A step with more tokens than the largest captured graph runs
with no graph. A jump saves steps for its own row alone, while the whole batch pays for a slow step.

Take 128 rows, of which three could each save four steps. Those twelve are a tenth of one step of
the batch, which is less than the full graph is worth. So the three go on with one forced token a
step. Once more rows have runs, or a new prompt makes a step mixed anyway, they all jump together.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from vllm.config import VllmConfig

T = TypeVar("T")

# The time that a step loses, as a fraction of a usual step. No GPU has checked these estimates.
MIXED_STEP_COST = 0.2
PREFILL_KERNELS_COST = 0.5  # Recurrent and MLA layers run their prefill kernels for a jump.
NO_GRAPH_COST = 1.0

CAPTURED_TOKENS_PER_REQUEST = 8
MAX_CAPTURED_TOKENS = 1024  # This is the largest of vLLM's own defaults.
CAPTURE_STRIDE_TOKENS = 64


class JumpCandidate(NamedTuple):
    """The gain and the cost of one row's jump."""

    saved_steps: int
    extra_tokens: int  # how many more tokens the next step would feed


class JumpPolicy(NamedTuple):
    max_graph_tokens: int  # the size of the largest CUDA graph, or 0 if the engine has none
    tokens_per_row: int  # what a row feeds in a step without jumps: one token, and its drafts
    mixed_step_cost: float

    @classmethod
    def from_config(cls, config: VllmConfig) -> "JumpPolicy":
        runs_prefill_kernels = is_recurrent(config) or config.model_config.use_mla
        return cls(
            max_graph_tokens=max(config.compilation_config.cudagraph_capture_sizes or [0]),
            tokens_per_row=1 + config.num_speculative_tokens,
            mixed_step_cost=PREFILL_KERNELS_COST if runs_prefill_kernels else MIXED_STEP_COST,
        )

    def choose(
        self, candidates: Mapping[T, JumpCandidate], rows: int, has_prefill: bool
    ) -> list[T]:
        """Returns the keys of the candidates that should jump in a step of `rows` requests.

        The largest graph is filled with the jumps that save most. If those left out would save
        more than the graph is worth, all jump. Otherwise the ones that fit jump, provided that the
        step is mixed anyway or that they save more than a mixed step costs.
        """
        spare_tokens = self.max_graph_tokens - rows * self.tokens_per_row
        if spare_tokens < 0:  # The step has no graph to lose.
            return list(candidates)
        fitting, saved_steps, forgone_steps = [], 0, 0
        for key, candidate in sorted(candidates.items(), key=lambda item: item[1], reverse=True):
            if candidate.extra_tokens <= spare_tokens:
                fitting.append(key)
                spare_tokens -= candidate.extra_tokens
                saved_steps += candidate.saved_steps
            else:
                forgone_steps += candidate.saved_steps
        if forgone_steps >= NO_GRAPH_COST * rows:
            return list(candidates)
        return fitting if has_prefill or saved_steps >= self.mixed_step_cost * rows else []


def is_recurrent(config: VllmConfig) -> bool:
    """Returns whether the model has layers with a recurrent state, such as Mamba's."""
    model = config.model_config
    return model.is_hybrid or model.is_attention_free or model.has_inner_state


def add_graph_sizes_for_jumps(config: VllmConfig) -> None:
    """Adds larger CUDA graphs to the config. vLLM's own hold at most two tokens a request."""
    compilation, limits = config.compilation_config, config.scheduler_config
    if sizes := compilation.cudagraph_capture_sizes:
        wanted = min(CAPTURED_TOKENS_PER_REQUEST * limits.max_num_seqs, MAX_CAPTURED_TOKENS)
        largest = min(wanted, limits.max_num_batched_tokens)
        sizes += [size for size in range(0, largest + 1, CAPTURE_STRIDE_TOKENS) if size > sizes[-1]]
        compilation.max_cudagraph_capture_size = sizes[-1]
