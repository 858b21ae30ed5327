"""Times the host's work in an engine step, ours beside stock's, and simulates a GPU behind it."""

import argparse
import gc
import os
import tempfile
from itertools import product
from pathlib import Path
from statistics import mean
from typing import get_args

from benchmarks.common import print_table
from benchmarks.host_time.simulation import Kind, Step, tokens_per_second
from deployments.local import local_environment

DEVICE_MS = (5, 10, 20)
DRAFTS = 3
STEPS_A_TURN = 10  # the engines take turns, so that they meet the same noise


def microseconds_a_token(steps: list[Step]) -> float:
    seconds = sum(step.loop_seconds + step.pool_seconds for step in steps)
    return 1e6 * seconds / sum(step.tokens for step in steps)


def cells(ours: list[Step], stock: list[Step], unconstrained: list[Step]) -> list[str]:
    both = ours, stock
    times = [microseconds_a_token(steps) for steps in (*both, unconstrained)]

    def share(*graphs: str) -> str:
        return " / ".join(f"{mean(s.graph in graphs for s in steps):.0%}" for steps in both)

    speeds = (tokens_per_second(ours, ms) / tokens_per_second(stock, ms) for ms in DEVICE_MS)
    return [
        " / ".join(f"{time:.0f}" for time in times),
        f"{times[0] / times[1]:.2f}",
        " / ".join(f"{mean(step.bytes_sent for step in steps) / 1000:,.0f}" for steps in both),
        share("full"),
        share("full", "piecewise"),
        ", ".join(f"{speed:.2f}" for speed in speeds),
    ]


def measure(arguments: argparse.Namespace) -> None:
    import torch
    from vllm.tokenizers import cached_tokenizer_from_config

    from benchmarks.host_time.documents import Documents
    from benchmarks.host_time.engine import TimedEngine, base_config, vocabulary
    from benchmarks.host_time.runner import leave_out_the_device

    torch.set_num_threads(1)
    tokenizer = cached_tokenizer_from_config(base_config().model_config)
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "1"  # only now, or the config would ask for Triton
    leave_out_the_device()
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
        documents, drafts = workloads[name](), DRAFTS if name == "drafts" else 0
        for rows, prompt in product(arguments.rows, arguments.prompts):
            engines = [
                TimedEngine(kind, documents, rows, prompt, drafts) for kind in get_args(Kind)
            ]
            gc.collect()
            gc.freeze()  # as vLLM's engine core does
            steps: list[list[Step]] = [[] for _ in engines]
            for _ in range((arguments.warm_up + arguments.steps) // STEPS_A_TURN):
                for engine, own in zip(engines, steps, strict=True):
                    own += [engine.step() for _ in range(STEPS_A_TURN)]
            row = [name, rows, f"{prompt:,}", *cells(*(own[arguments.warm_up :] for own in steps))]
            print("| " + " | ".join(map(str, row)) + " |", flush=True)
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
