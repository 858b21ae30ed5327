"""Measures servers in interleaved rounds, so that all meet the same noise."""

from collections.abc import Callable, Sequence
from random import Random
from statistics import median
from typing import TypeVar

from tqdm import tqdm

from benchmarks.load import Target

T = TypeVar("T")


def interleave(
    targets: Sequence[Target], rounds: int, measure: Callable[[Target, Random], T]
) -> list[list[T]]:
    """Returns each target's results by round. A round has one seed, and the order rotates."""
    results: list[list[T]] = [[] for _ in targets]
    for run in tqdm(range(rounds * len(targets)), leave=False, mininterval=10):
        seed, offset = divmod(run, len(targets))
        index = (seed + offset) % len(targets)
        results[index].append(measure(targets[index], Random(seed)))
    return results


def median_and_range(values: Sequence[float], digits: int = 2) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [a / b if b else float("inf") for a, b in zip(ours, theirs, strict=True)]
