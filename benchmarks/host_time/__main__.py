"""Times the host's work in an engine step, ours and stock vLLM's, and simulates a GPU."""

import argparse
import gc
import os
import tempfile
from itertools import product
from pathlib import Path
from statistics import mean
from typing import get_args

from benchmarks.common import print_row, print_table
from benchmarks.host_time.simulation import EngineKind, StepCost, tokens_per_second
from deployments.local import local_environment

DEVICE_MS = (5, 10, 20)
DRAFT_TOKENS = 3
STEPS_PER_TURN = 10  # The engines take turns, so that they meet the same noise.


def microseconds_per_token(steps: list[StepCost]) -> float:
    seconds = sum(step.loop_seconds + step.pool_seconds for step in steps)
    return 1e6 * seconds / sum(step.tokens for step in steps)


def cells(ours: list[StepCost], stock: list[StepCost], unconstrained: list[StepCost]) -> list[str]:
    both = ours, stock
    times = [microseconds_per_token(steps) for steps in (*both, unconstrained)]

    def graph_share(*graphs: str) -> str:
        return " / ".join(f"{mean(s.graph in graphs for s in steps):.0%}" for steps in both)

    speeds = (tokens_per_second(ours, ms) / tokens_per_second(stock, ms) for ms in DEVICE_MS)
    return [
        " / ".join(f"{time:.0f}" for time in times),
        f"{times[0] / times[1]:.2f}",
        " / ".join(f"{mean(step.bytes_sent for step in steps) / 1000:,.0f}" for steps in both),
        graph_share("full"),
        graph_share("full", "piecewise"),
        ", ".join(f"{speed:.2f}" for speed in speeds),
    ]


def measure(arguments: argparse.Namespace) -> None:
    import torch
    from vllm.tokenizers import cached_tokenizer_from_config

    from benchmarks.host_time.documents import Documents
    from benchmarks.host_time.engine import TimedEngine, base_config, vocabulary
    from benchmarks.host_time.runner import stub_out_the_device

    torch.set_num_threads(1)
    tokenizer = cached_tokenizer_from_config(base_config().model_config)
    # If this were set earlier, building the config would need Triton.
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "1"
    stub_out_the_device()
    workloads = Documents(vocabulary(), tokenizer).workloads
    header = [
        "ours / stock",
        "rows",
        "prompt",
        "µs a token, and unconstrained",
        "ratio",
        "kB a step",
        "full graph",
    ]
    print_table([*header, "any graph", "simulated tokens/s over stock's: 5, 10, 20 ms"], [])
    for name in arguments.workloads or workloads:
        documents, drafts = workloads[name](), DRAFT_TOKENS if name == "drafts" else 0
        for rows, prompt in product(arguments.rows, arguments.prompts):
            engines = [
                TimedEngine(kind, documents, rows, prompt, drafts) for kind in get_args(EngineKind)
            ]
            gc.collect()
            gc.freeze()  # vLLM's engine core does this too.
            steps: list[list[StepCost]] = [[] for _ in engines]
            for _ in range((arguments.warm_up + arguments.steps) // STEPS_PER_TURN):
                for engine, engine_steps in zip(engines, steps, strict=True):
                    engine_steps += [engine.step() for _ in range(STEPS_PER_TURN)]
            counted = [engine_steps[arguments.warm_up :] for engine_steps in steps]
            print_row([name, rows, f"{prompt:,}", *cells(*counted)])
            gc.unfreeze()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", help="by default, all")
    parser.add_argument("--rows", type=int, nargs="+", default=[32, 128, 256])
    parser.add_argument("--prompts", type=int, nargs="+", default=[512, 16_384], help="in tokens")
    parser.add_argument("--warm-up", type=int, default=120, help="steps that are not counted")
    parser.add_argument("--steps", type=int, default=80)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(local_environment(Path(home)), VLLM_LOGGING_LEVEL="ERROR")
        measure(arguments)


if __name__ == "__main__":
    main()
